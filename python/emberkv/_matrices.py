"""Matrices in files and tables, as NumPy or SciPy has them."""

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import StrPath, as_json, as_span
from ._errors import BadInputError
from ._jobs import BaseTable
from ._keyed import as_key

if TYPE_CHECKING:
    from ._native import Blocks
    from ._store import Store

ALL = slice(None)


class Layout(TypedDict, total=False):
    """What to take a file for, where its `.mtd` file, name and contents leave that open."""

    format: str
    sep: str
    header: bool
    decimal: str
    skip: int
    totals: bool


def as_reading(layout: Layout) -> str:
    if unknown := layout.keys() - Layout.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return as_json(
        {"separator" if name == "sep" else name: value for name, value in layout.items()}
    )


def as_matrix(values: Any) -> _native.Matrix:
    """A copy of an array, list or SciPy sparse matrix. One dimension makes a column."""
    if hasattr(values, "_evaluate"):
        evaluated: _native.Matrix = values._evaluate()
        return evaluated
    is_sparse = hasattr(values, "tocoo")
    array: Any = values.tocoo() if is_sparse else np.asarray(values)
    if array.dtype.kind not in "biuf" or np.ma.is_masked(values):
        raise TypeError(f"a matrix must be of real numbers with no mask, not {array.dtype}")
    if array.ndim > 2:
        raise BadInputError(f"a matrix has at most 2 dimensions, not shape {array.shape}")
    array = array if array.ndim == 2 else array.reshape(-1, 1)
    if not is_sparse:
        return _native.Matrix.dense(np.require(array, np.float64, ["C", "A"]))
    if not getattr(values, "has_canonical_format", False):
        array = array.copy()
        array.sum_duplicates()
    rows, cols = array.row.astype(np.uint32), array.col.astype(np.uint32)
    return _native.Matrix.sparse(array.shape, rows, cols, np.require(array.data, float, ["C", "A"]))


def to_numpy(matrix: _native.Matrix) -> NDArray[np.float64]:
    return matrix.values(False).reshape(matrix.shape)


def to_scipy(matrix: _native.Matrix) -> Any:
    import scipy.sparse

    return scipy.sparse.csr_array(matrix.compressed_rows(), shape=matrix.shape)


def handed_over(matrix: _native.Matrix, sparse: bool) -> Any:
    """A writable array, of a matrix that has just been made and that nothing else holds."""
    return to_scipy(matrix) if sparse else matrix.values(True).reshape(matrix.shape)


def read_matrix(path: StrPath, *, sparse: bool = False, **layout: Unpack[Layout]) -> Any:
    """A CSV, text cell, Matrix Market, SystemDS binary or `.npy` file, as an array or a `csr_array`."""
    return handed_over(_native.Matrix.read(path, as_reading(layout)), sparse)


def write_matrix(matrix: Any, path: StrPath, *, format: str | None = None) -> None:
    """Writes a file whole or not at all, in `format` or else as its extension says."""
    as_matrix(matrix).write(path, format)


class BlockTable(BaseTable, MutableMapping[str, Any]):
    """What tables of matrices and of frames share."""

    _native: "Blocks[Any]"

    def __init__(self, store: "Store", name: str, native: "Blocks[Any]") -> None:
        super().__init__(store, name)
        self._native = native

    def _part(self, name: str, rows: slice, cols: slice) -> Any:
        found = self._native.get(as_key(name), as_span(rows, "rows"), as_span(cols, "cols"))
        if found is None:
            raise KeyError(name)
        return found

    def shape(self, name: str) -> tuple[int, int]:
        """The rows and columns of `name`, which is not read."""
        shape = self._native.shape(as_key(name))
        if shape is None:
            raise KeyError(name)
        return shape

    def __contains__(self, name: Any) -> bool:
        return self._native.shape(as_key(name)) is not None

    def __delitem__(self, name: str) -> None:
        if not self._native.delete(as_key(name)):
            raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._native.names())

    def __len__(self) -> int:
        return len(self._native.names())


class MatrixTable(BlockTable):
    """A mapping of names to matrices of float64. A get gives a NumPy array."""

    def read(self, name: str, rows: slice = ALL, cols: slice = ALL, *, sparse: bool = False) -> Any:
        """Some of a matrix, as an array or a `csr_array`. Only the blocks there are read."""
        return handed_over(self._part(name, rows, cols), sparse)

    def __getitem__(self, name: str) -> Any:
        return self.read(name)

    def __setitem__(self, name: str, matrix: Any) -> None:
        self._native.put(as_key(name), as_matrix(matrix))
