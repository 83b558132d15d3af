"""`Embedding` and `EmbeddingBag`."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from .._arguments import Floats, Keys, as_ids, whole_number
from .._errors import BadInputError
from .._native import hash_ids
from .._rows import CtrTable, RowTable
from . import _checkpoints
from ._gradients import CTR_PUSH_COUNTS, Lookup, TouchedRows

Input: TypeAlias = torch.Tensor | ArrayLike
Fields: TypeAlias = NDArray[np.uint32]


def _array(values: Input) -> ArrayLike:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else values


class _Rows(torch.nn.Module):
    """What both modules do with a flat list of ids."""

    def __init__(self, table: RowTable, fields: int | None, padding_idx: int | None) -> None:
        super().__init__()
        if not isinstance(table, RowTable):
            raise TypeError(f"table must come from store.embedding() or store.ctr(), not {table!r}")
        if fields is not None and not 1 <= whole_number(fields, "fields", 32) <= 1_000_000:
            raise BadInputError(f"fields must be from 1 to 1000000, not {fields}")
        self.table = table
        self.fields = fields
        self.padding_idx = padding_idx
        self.touched = TouchedRows.of(table)
        self.embedding_dim = self.touched.row_width
        self._padding = None if padding_idx is None else as_ids(padding_idx, "padding_idx")
        self._columns = np.arange(fields or 1, dtype=np.uint32)
        self._anchor = torch.zeros((), device="cpu", requires_grad=True)
        self._anchor.register_post_accumulate_grad_hook(self.touched.settle)  # type: ignore[no-untyped-call]
        self._prefetcher = ThreadPoolExecutor(1, "emberkv-prefetch")
        self._prefetching: Future[None] | None = None

    def extra_repr(self) -> str:
        chosen = {"fields": self.fields, "padding_idx": self.padding_idx}
        shown = "".join(f", {name}={value}" for name, value in chosen.items() if value is not None)
        return f"{self.table.name!r}, {self.embedding_dim}{shown}"

    def _check_columns(self, ids: Keys) -> None:
        if self.fields is not None and ids.shape[-1:] != (self.fields,):
            raise BadInputError(
                f"with fields={self.fields}, input must have shape (…, {self.fields}), "
                f"not {ids.shape}"
            )

    def _keys(self, ids: Keys, fields: Fields) -> Keys:
        # The copy is for the backward pass, by when the caller may have reused the buffer.
        return ids.flatten() if self.fields is None else hash_ids(ids.ravel(), fields)

    def _clicks(self, clicks: Input | None, examples: int) -> Floats:
        if clicks is None:
            return np.zeros(examples, np.float32)
        if not isinstance(self.table, CtrTable):
            raise BadInputError(f"table {self.table.name!r} is not a ctr table, so takes no clicks")
        values = np.asarray(_array(clicks), np.float32)
        if values.shape not in [(examples,), (examples, 1)]:
            raise BadInputError(f"clicks must have shape ({examples},), not {values.shape}")
        if not (np.isfinite(values) & (values >= 0)).all():
            raise BadInputError("clicks must be finite and 0 or more")
        return values.ravel()

    def _look_up(
        self, ids: Keys, fields: Fields, clicks: Floats, ids_each: int | NDArray[np.int64]
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The rows of the ids that are not padding, and their places if any id is."""
        keys = self._keys(ids, fields)
        learns = self.training and torch.is_grad_enabled() and self.touched.requires_grad
        counts = None
        if learns and isinstance(self.table, CtrTable):
            counts = np.ones((len(keys), CTR_PUSH_COUNTS), np.float32)
            counts[:, 0], counts[:, 2] = np.resize(fields, len(keys)), clicks.repeat(ids_each)
        places = None
        if self._padding is not None:
            real = np.flatnonzero(ids != self._padding)
            keys, counts = keys[real], None if counts is None else counts[real]
            places = torch.from_numpy(real).to(self.touched.device)
        if not learns:
            return self.touched.pull(keys, create=False), places
        return Lookup.apply(self._anchor, (self.touched, keys, counts)), places  # type: ignore[no-untyped-call]

    def _prefetch(self, ids: Keys, fields: Fields) -> None:
        if self._prefetching is not None:
            self._prefetching.cancel()
        # Whatever fails here fails again, and is raised, when the ids are looked up.
        self._prefetching = self._prefetcher.submit(self.table.prefetch, self._keys(ids, fields))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[prefix + _checkpoints.ENTRY] = _checkpoints.save(self.table)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        entry = prefix + _checkpoints.ENTRY
        unexpected_keys.extend(key for key in state_dict if key.startswith(prefix) and key != entry)
        if entry not in state_dict:
            missing_keys.append(entry)
            return
        _checkpoints.load(self.table, state_dict[entry])
        self.touched.discard()


class Embedding(_Rows):
    """`torch.nn.Embedding` for any 64-bit ids, with its rows in `table`.

    Over a CTR table a vector is `embed_w` and then `embedx_w`. In `eval()` mode or under
    `no_grad()` it changes nothing. Vectors come out on the module's device, in its dtype.

    Args:
        table: From `store.embedding(…)` or `store.ctr(…)`.
        fields: The size of the input's last dimension, if each column is a feature of its own.
            The keys are then `emberkv.keys(input, field=range(fields))`.
        padding_idx: An id that reads as zeros and gets no row.
    """

    def __init__(
        self, table: RowTable, *, fields: int | None = None, padding_idx: int | None = None
    ) -> None:
        super().__init__(table, fields, padding_idx)

    def forward(self, input: Input, *, clicks: Input | None = None) -> torch.Tensor:
        """A vector for each id. A CTR table takes the label of each `input[i]` as `clicks[i]`."""
        ids = as_ids(_array(input), "input")
        self._check_columns(ids)
        examples = len(ids) if ids.ndim else 1
        labels = self._clicks(clicks, examples)
        rows, places = self._look_up(ids, self._columns, labels, ids.size // max(examples, 1))
        if places is not None:
            rows = rows.new_zeros(ids.size, self.embedding_dim).index_copy(0, places, rows)
        return rows.view(*ids.shape, self.embedding_dim)

    def prefetch(self, input: Input) -> None:
        """Starts bringing a later batch's rows into memory, and returns at once."""
        ids = as_ids(_array(input), "input")
        self._check_columns(ids)
        self._prefetch(ids, self._columns)


class EmbeddingBag(_Rows):
    """`torch.nn.EmbeddingBag` for any 64-bit ids; see :class:`Embedding`.

    With `fields=N`, each column of a 2-D input is a field. With offsets, bag `i` is of field
    `i % N`, so that N bags make an example.
    """

    def __init__(
        self,
        table: RowTable,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        fields: int | None = None,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__(table, fields, padding_idx)
        if mode not in ("sum", "mean"):
            raise BadInputError(f"mode must be 'sum' or 'mean', not {mode!r}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def _bags(self, ids: Keys, offsets: Input | None) -> tuple[NDArray[np.int64], Fields]:
        """The ids in each bag, and the fields of the ids."""
        if ids.ndim != (2 if offsets is None else 1):
            raise BadInputError(
                f"input must be 2-D without offsets, or 1-D with them; it has shape {ids.shape}"
            )
        if offsets is None:
            self._check_columns(ids)
            return np.full(len(ids), ids.shape[1]), self._columns
        bounds = as_ids(_array(offsets), "offsets").view(np.int64)
        if bounds.ndim != 1:
            raise BadInputError(f"offsets must have shape (bags,), not {bounds.shape}")
        if not self.include_last_offset:
            bounds = np.append(bounds, ids.size)
        lengths = np.diff(bounds)
        if not len(bounds) or bounds[0] != 0 or bounds[-1] != ids.size or (lengths < 0).any():
            raise BadInputError(f"offsets must rise from 0 to the {ids.size} ids of the input")
        if self.fields is None:
            return lengths, self._columns
        if len(lengths) % self.fields:
            raise BadInputError(f"{len(lengths)} bags are not a multiple of fields={self.fields}")
        return lengths, np.resize(self._columns, len(lengths)).repeat(lengths)

    def forward(
        self,
        input: Input,
        offsets: Input | None = None,
        per_sample_weights: torch.Tensor | None = None,
        *,
        clicks: Input | None = None,
    ) -> torch.Tensor:
        """A vector for each bag. A CTR table takes the label of each example as `clicks`."""
        ids = as_ids(_array(input), "input")
        lengths, fields = self._bags(ids, offsets)
        weights = per_sample_weights
        if weights is not None and (self.mode != "sum" or weights.shape != ids.shape):
            raise BadInputError(f"per_sample_weights need mode='sum' and shape {ids.shape}")
        bags_each = 1 if offsets is None else len(self._columns)
        labels = self._clicks(clicks, len(lengths) // bags_each).repeat(bags_each)
        rows, places = self._look_up(ids, fields, labels, lengths)
        if weights is not None:
            rows = (
                rows * (weights.flatten() if places is None else weights.flatten()[places])[:, None]
            )

        bag_of = torch.from_numpy(np.arange(len(lengths)).repeat(lengths)).to(rows.device)
        if places is not None:
            bag_of = bag_of[places]
        sums = rows.new_zeros(len(lengths), self.embedding_dim).index_add_(0, bag_of, rows)
        if self.mode == "sum":
            return sums
        return sums / bag_of.bincount(minlength=len(lengths)).clamp(min=1)[:, None]

    def prefetch(self, input: Input, offsets: Input | None = None) -> None:
        """Starts bringing a later batch's rows into memory, and returns at once."""
        ids = as_ids(_array(input), "input")
        self._prefetch(ids, self._bags(ids, offsets)[1])
