"""Encoding frames in a scikit-learn pipeline."""

import json
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from . import frame
from ._errors import BadInputError


class FrameEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer that does :func:`emberkv.frame.encode`. It takes a frame, and not an array.

    Attributes:
        encoder_: What it has learnt.
    """

    def __init__(
        self, spec: frame.Spec, *, sparse_output: bool = False, threads: int | None = None
    ) -> None:
        self.spec = spec
        self.sparse_output = sparse_output
        self.threads = threads

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learns tokens, bins and values to impute."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The same, and returns the matrix."""
        if json.loads(frame._json(self.spec)).get("omit"):
            raise BadInputError("omit would leave X with fewer rows than y; drop those rows first")
        matrix, self.encoder_ = frame.encode(
            X, self.spec, sparse=self.sparse_output, threads=self.threads
        )
        self.n_features_in_ = self.encoder_._native.head().shape[1]
        return matrix

    def transform(self, X: Any) -> Any:
        """The matrix of `X`, whose columns are found by name."""
        check_is_fitted(self)
        return self.encoder_.apply(X, sparse=self.sparse_output, threads=self.threads)

    def inverse_transform(self, X: Any) -> Any:
        """The frame that a matrix stands for."""
        check_is_fitted(self)
        return self.encoder_.decode(X, threads=self.threads)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """A name for each column of the matrix."""
        check_is_fitted(self)
        return np.array(self.encoder_.names, object)
