"""Matrices that know how they are computed."""

import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._arguments import as_span, whole_number
from ._errors import BadInputError
from ._matrices import to_numpy, to_scipy

if TYPE_CHECKING:
    from ._cache import Cache


class Matrix:
    """A matrix of float64 as an expression; see :meth:`Cache.matrix`.

    It has `@`, `+`, `-`, `*`, `/`, `**` and slices, with numbers and arrays too, and always two
    dimensions. Nothing is computed until :meth:`numpy`, and then only what the cache lacks.
    """

    __slots__ = ("_native", "cache")
    # With this, an array leaves `array @ matrix` to us.
    __array_ufunc__ = None

    def __init__(self, cache: "Cache", native: _native.Traced) -> None:
        self.cache = cache
        self._native = native

    def _apply(self, name: str, *others: "Matrix", numbers: tuple[float, ...] = ()) -> "Matrix":
        inputs = [each._native for each in (self, *others)]
        return Matrix(self.cache, self.cache._native.apply(name, inputs, numbers))

    def _operand(self, other: Any, *, as_row: bool = False) -> "Matrix":
        if isinstance(other, Matrix):
            return other
        if isinstance(other, int | float | np.integer | np.floating):
            return self.cache.full((1, 1), float(other))
        return self.cache.matrix(np.atleast_2d(other) if as_row and np.ndim(other) == 1 else other)

    def _evaluate(self) -> _native.Matrix:
        value = self.cache._native.evaluate(self._native)
        self.cache._after_write()
        return value

    def numpy(self) -> NDArray[np.float64]:
        """Its cells. The array is read-only, because it is the cache's own."""
        return to_numpy(self._evaluate())

    def scipy(self) -> Any:
        """Its cells as a `csr_array`."""
        return to_scipy(self._evaluate())

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self._native.shape

    @property
    def key(self) -> str:
        """The digest of its lineage, as `emberkv lineage` takes it."""
        return self._native.digest()

    @property
    def lineage(self) -> str:
        """How it is computed, as a SystemDS lineage log."""
        return self._native.log()

    @property
    def T(self) -> "Matrix":
        """Its transpose."""
        return self._apply("r'")

    def sum(self, axis: int | None = None) -> "Matrix":
        """The sum of all cells, a row of column sums (axis 0) or a column of row sums (axis 1)."""
        if axis not in (None, 0, 1):
            raise BadInputError(f"axis must be None, 0 or 1, not {axis!r}")
        return self._apply("uak+" if axis is None else "uark+" if axis else "uack+")

    def mean(self, axis: int | None = None) -> "Matrix":
        """The mean of all cells, or along an axis."""
        return self._apply("uamean") if axis is None else self.sum(axis) / self.shape[axis]

    def replace(self, old: float, new: float) -> "Matrix":
        """With `new` in each cell that has `old`, which may be NaN."""
        return self._apply("replace", numbers=(old, new))

    def grouped(self, groups: Any, aggregate: str = "sum", count: int | None = None) -> "Matrix":
        """A row for each group: its `"sum"`, `"count"`, `"mean"`, `"min"` or `"max"`.

        `groups` has each row's group, from 1 to `count`, which by default is the highest.
        """
        groups = self._operand(groups)
        count = int(groups.numpy().max(initial=0)) if count is None else count
        return self._apply(aggregate, groups, numbers=(whole_number(count, "count", 31),))

    def __getitem__(self, index: int | slice | tuple[int | slice, int | slice]) -> "Matrix":
        bounds: list[int] = []
        both = index if isinstance(index, tuple) else (index, slice(None))
        for part, length in zip(both, self.shape, strict=True):
            if isinstance(part, slice):
                span = range(length)[slice(*as_span(part, "an index"))]
                bounds += span.start, max(span.start, span.stop)
            else:
                at = range(length)[operator.index(part)]
                bounds += at, at + 1
        return self._apply("rightIndex", numbers=tuple(bounds))

    def __matmul__(self, other: Any) -> "Matrix":
        return self._apply("ba+*", self._operand(other))

    def __rmatmul__(self, other: Any) -> "Matrix":
        return self._operand(other, as_row=True) @ self

    def _cellwise(self, symbol: str, other: Any, is_reflected: bool = False) -> "Matrix":
        operand = self._operand(other, as_row=True)
        return operand._apply(symbol, self) if is_reflected else self._apply(symbol, operand)

    def __add__(self, other: Any) -> "Matrix":
        return self._cellwise("+", other)

    def __radd__(self, other: Any) -> "Matrix":
        return self._cellwise("+", other, True)

    def __sub__(self, other: Any) -> "Matrix":
        return self._cellwise("-", other)

    def __rsub__(self, other: Any) -> "Matrix":
        return self._cellwise("-", other, True)

    def __mul__(self, other: Any) -> "Matrix":
        return self._cellwise("*", other)

    def __rmul__(self, other: Any) -> "Matrix":
        return self._cellwise("*", other, True)

    def __truediv__(self, other: Any) -> "Matrix":
        return self._cellwise("/", other)

    def __rtruediv__(self, other: Any) -> "Matrix":
        return self._cellwise("/", other, True)

    def __pow__(self, other: Any) -> "Matrix":
        return self._cellwise("^", other)

    def __rpow__(self, other: Any) -> "Matrix":
        return self._cellwise("^", other, True)

    def __neg__(self) -> "Matrix":
        return self * -1

    def __float__(self) -> float:
        if self.shape != (1, 1):
            raise TypeError(f"only a 1 × 1 matrix is a number, and this has shape {self.shape}")
        return float(self.numpy()[0, 0])

    def __bool__(self) -> bool:
        return bool(float(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __emberkv_key__(self) -> object:
        return self._native

    def __reduce__(self) -> tuple[Any, ...]:
        value = self._evaluate()
        return self.cache.matrix, (to_scipy(value) if value.is_sparse else to_numpy(value),)

    def __repr__(self) -> str:
        return f"<emberkv.Matrix {self.shape[0]} × {self.shape[1]}, key {self.key}>"


def _traced(matrices: tuple[Any, ...], *, as_row: bool = False) -> list[Matrix]:
    known = next((each for each in matrices if isinstance(each, Matrix)), None)
    if known is None:
        raise TypeError("at least one argument must be a traced matrix, from cache.matrix()")
    return [known._operand(each, as_row=as_row) for each in matrices]


def solve(a: Any, b: Any) -> Matrix:
    """The `x` for which `a @ x` is `b`, by least squares if `a` is tall."""
    a, b = _traced((a, b))
    return Matrix._apply(a, "solve", b)


def cbind(*matrices: Any) -> Matrix:
    """Matrices side by side."""
    return functools.reduce(lambda left, right: left._apply("cbind", right), _traced(matrices))


def rbind(*matrices: Any) -> Matrix:
    """Matrices one below the other."""
    traced = _traced(matrices, as_row=True)
    return functools.reduce(lambda above, below: above._apply("rbind", below), traced)


def diag(matrix: Matrix) -> Matrix:
    """The diagonal matrix of a column, or the diagonal of a square matrix as a column."""
    return _traced((matrix,))[0]._apply("rdiag")
