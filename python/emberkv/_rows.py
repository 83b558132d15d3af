"""Tables of fixed-width rows under 64-bit keys."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ._arguments import Day, Floats, Keys, StrPath, as_day, as_floats, as_keys, whole_number
from ._errors import BadInputError
from ._jobs import BaseTable, Progress, Trained
from ._native import Rows

if TYPE_CHECKING:
    from ._store import Store


class RowTable(BaseTable):
    """Rows that are pulled and pushed in batches. Any number of threads may use it at once.

    Keys are uint64 or int64, and a negative key is the unsigned one with the same bits. Values
    are float32. Lists work too, and a contiguous array is not copied.

    Attributes:
        pull_width: The floats in a pull, per key.
        push_width: The floats in a push, per key.
        fields: Where each field lies in a whole row.
    """

    _native: Rows

    def __init__(self, store: "Store", name: str, native: Rows) -> None:
        super().__init__(store, name)
        self._native = native
        self.pull_width, self.push_width, fields = native.shape()
        ends = itertools.accumulate(length for _, length in fields)
        self.fields = {
            field: slice(end - length, end)
            for (field, length), end in zip(fields, ends, strict=True)
        }

    def pull(self, keys: ArrayLike, *, out: Floats | None = None, create: bool = True) -> Floats:
        """The values of `keys`, with shape (n, pull_width), in `out` if that is given.

        With `create=False` it makes no row, even in a table that has `create_on_pull`.
        """
        keys = as_keys(keys)
        shape = (len(keys), self.pull_width)
        if out is None:
            out = np.empty(shape, np.float32)
        elif not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
        else:
            direct = as_floats(out, "out", shape)
            if not out.flags.writeable:
                raise BadInputError("out is read-only")
            if direct is not out:
                self._native.pull(keys, direct, not create)
                out[...] = direct
                return out
        self._native.pull(keys, out, not create)
        return out

    def push(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        mark: int | None = None,
        lr: float | None = None,
        merge: bool = False,
    ) -> None:
        """Updates `keys` by `gradients`, which have shape (n, push_width).

        Repeats of a key are applied one after another, or with `merge` added up first as
        PyTorch would. A batch with a bad value changes nothing. A `mark` must rise, and is committed
        with the rows. `lr` is the learning rate for this batch alone.
        """
        keys = as_keys(keys)
        gradients = as_floats(gradients, "gradients", (len(keys), self.push_width))
        mark = None if mark is None else whole_number(mark, "mark", 64)
        self._native.push(keys, gradients, mark, lr, merge)

    def merge_repeats(self, keys: ArrayLike, gradients: ArrayLike) -> tuple[Keys, Floats]:
        """Each key once, in order of first appearance, with the sum of its pushes."""
        keys = as_keys(keys)
        gradients = as_floats(gradients, "gradients", (len(keys), self.push_width))
        keys, gradients = self._native.merge_repeats(keys, gradients)
        return keys, gradients.reshape(-1, self.push_width)

    def prefetch(self, keys: ArrayLike) -> None:
        """Brings rows into memory. Call it from another thread, a batch ahead."""
        self._native.prefetch(as_keys(keys))

    def delete(self, keys: ArrayLike) -> int:
        """Deletes `keys`, and returns how many of them had a row."""
        return self._native.delete(as_keys(keys))

    def get_rows(self, keys: ArrayLike) -> list[Floats | None]:
        """For each key, its whole row in the order of `fields`, or None."""
        return self._native.get_rows(as_keys(keys))

    def set_rows(self, keys: ArrayLike, rows: Floats | Sequence[ArrayLike]) -> None:
        """Replaces whole rows. An embedding table also takes just the weights of each."""
        if hasattr(rows, "dtype"):
            values = as_floats(rows, "rows")  # type: ignore[arg-type]
            if values.ndim != 2:
                raise BadInputError(f"rows must have shape (n, width), not {values.shape}")
            lengths = np.full(len(values), values.shape[1])
        else:
            pieces = [as_floats(row, f"row {at}").ravel() for at, row in enumerate(rows)]
            values = np.concatenate([np.empty(0, np.float32), *pieces])
            lengths = np.array([len(piece) for piece in pieces], int)
        self._native.set_rows(as_keys(keys), values.ravel(), lengths.cumsum(dtype=np.uint64))

    def scan(self) -> Iterator[tuple[int, Floats]]:
        """Every key and whole row as of this call, in no particular order."""
        return itertools.chain.from_iterable(iter(self._native.scan().take, []))

    def survey(self) -> dict[str, Any]:
        """Histograms of the rows, and how many a shrink would drop. It reads the whole table."""
        survey: dict[str, Any] = json.loads(self._native.survey())
        return survey

    def __len__(self) -> int:
        return self._native.len()

    def __contains__(self, key: int) -> bool:
        return self.get_rows([key])[0] is not None

    @property
    def mark(self) -> int | None:
        """The mark of the last push that had one."""
        return self._native.state()[0]

    @property
    def day(self) -> int | None:
        """The day that was last set, counted from 1970."""
        return self._native.state()[1]

    def set_day(self, day: Day, *, force: bool = False) -> None:
        """Sets the day, which never goes back. A step that expires every row needs `force`."""
        self._native.set_day(as_day(day), force)

    @property
    def stamp(self) -> int:
        """Stands for the rows, day and options as they are now; see `tags_at`."""
        return self._native.state()[2]

    def tags_at(self, stamp: int) -> list[str]:
        """The tags that hold this table as it was at `stamp`."""
        return self._native.tags_at(whole_number(stamp, "stamp", 64))

    def restore(self, tag: str) -> None:
        """Returns this table alone to a tag, and commits."""
        self._native.restore(tag)


class EmbeddingTable(RowTable):
    """A vector for each key. A pull is the vector, and a push its gradient."""

    @property
    def dim(self) -> int:
        """The length of a vector."""
        return self.pull_width


class CtrTable(RowTable):
    """Click-through rows, as in PaddlePaddle.

    A pull is `show, click, embed_w, embedx_w[D]`, and a push is
    `slot, show, click, embed_g, embedx_g[D]`.
    """

    def train(
        self,
        *logs: StrPath,
        holdout: float = 0.0,
        batch: int = 32,
        again: bool = False,
        label: str | None = None,
        counts: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
        progress: Progress | None = None,
    ) -> Trained:
        """Trains the built-in factorisation machine on click logs, as `emberkv train` does.

        The same call resumes a run that was stopped.
        """
        run = {
            "logs": [os.fspath(log) for log in logs],
            "scratch": self.store.path.parent,
            "holdout": holdout,
            "batch": whole_number(batch, "batch", 32),
            "again": again,
            "columns": (label, counts, ignore),
            "progress": progress,
        }
        return Trained(**json.loads(self._native.train(run)))
