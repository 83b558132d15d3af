"""PyTorch modules whose rows live in a store, and the optimizer that updates them there."""

from ._checkpoints import tag_of
from ._modules import Embedding, EmbeddingBag
from ._optimizer import Optimizer, dense_parameters

__all__ = ["Embedding", "EmbeddingBag", "Optimizer", "dense_parameters", "tag_of"]
