"""Frames to and from pandas, polars and pyarrow, and tables of them."""

import os
from typing import Any, Self

from . import _native
from ._errors import BadInputError
from ._keyed import as_key
from ._matrices import ALL, BlockTable, Layout, as_reading


class Frame:
    """Named columns of SystemDS's types. Any library that takes Arrow data takes it."""

    def __init__(self, data: Any) -> None:
        self._native = as_frame(data)

    @classmethod
    def _of(cls, native: _native.Frame) -> Self:
        frame = cls.__new__(cls)
        frame._native = native
        return frame

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self._native.shape

    def to_arrow(self) -> Any:
        """The same as a `pyarrow.Table`."""
        import pyarrow

        # Many of pyarrow's functions do not take string views.
        table, view = pyarrow.table(self._native), pyarrow.string_view()
        fields = [
            each.with_type(pyarrow.large_string()) if each.type == view else each
            for each in table.schema
        ]
        return table.cast(pyarrow.schema(fields))

    def to_pandas(self) -> Any:
        """The same as a `pandas.DataFrame`. Integers with missing cells stay integers."""
        import pandas
        import pyarrow

        table = self.to_arrow()
        frame = table.to_pandas()
        for at, column in enumerate(table.columns):
            if column.null_count and pyarrow.types.is_integer(column.type):
                frame.isetitem(
                    at,
                    pandas.array(
                        column.to_pylist(),
                        "UInt64" if pyarrow.types.is_unsigned_integer(column.type) else "Int64",
                    ),
                )
        return frame

    def to_polars(self) -> Any:
        """The same as a `polars.DataFrame`."""
        import polars

        return polars.DataFrame(self._native)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._native.__arrow_c_stream__(requested_schema)

    def __getstate__(self) -> bytes:
        return self._native.to_bytes()

    def __setstate__(self, state: bytes) -> None:
        self._native = _native.Frame.from_bytes(state)

    def __repr__(self) -> str:
        return f"<emberkv.frame.Frame {self.shape[0]} × {self.shape[1]}>"


def as_library(data: Any) -> str:
    modules = (cls.__module__.partition(".")[0] for cls in type(data).__mro__)
    return next((name for name in modules if name in ("pandas", "polars", "pyarrow")), "")


def _plain(column: Any) -> Any:
    """A pandas column without the types that Arrow would refuse, or store as something else."""
    import pandas

    if isinstance(column.dtype, pandas.SparseDtype):
        return column.sparse.to_dense()
    values = column.cat.categories if isinstance(column.dtype, pandas.CategoricalDtype) else column
    if isinstance(values.dtype, pandas.IntervalDtype | pandas.PeriodDtype):
        return column.astype(object).map(str, na_action="ignore").where(column.notna(), None)
    return column


def as_frame(data: Any) -> _native.Frame:
    if isinstance(data, Frame):
        return data._native
    if as_library(data) == "pandas" and data.ndim == 2:
        import pyarrow

        # Its own stream would have the index as a column.
        columns = []
        for name, column in data.items():
            try:
                columns.append(pyarrow.array(_plain(column), from_pandas=True))
            except (pyarrow.ArrowException, OverflowError) as error:
                raise BadInputError(f"column `{name}`: {error}") from None
        data = pyarrow.table(columns, [str(name) for name in data.columns])
    elif as_library(data) == "polars" and hasattr(data, "get_columns"):
        import polars

        data = data.cast({polars.Null: polars.String})
    if not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(
            f"a frame must be a path, or a table of pandas, polars or pyarrow, not {type(data).__name__}"
        )
    return _native.Frame(data)


def as_input(data: Any, layout: Layout, *, has_header: bool = False) -> _native.Input:
    how = as_reading(layout)
    if isinstance(data, str | os.PathLike):
        return _native.Input.file(data, how, has_header)
    return _native.Input(as_frame(data))


def like(native: _native.Frame, library: str, indexed: Any = None) -> Any:
    """`native` in a library. For pandas it gets the index of `indexed`."""
    frame = Frame._of(native)
    if library == "pandas":
        return frame.to_pandas() if indexed is None else frame.to_pandas().set_axis(indexed.index)
    return frame.to_polars() if library == "polars" else frame.to_arrow() if library else frame


class FrameTable(BlockTable):
    """A mapping of names to frames. A get gives an :class:`emberkv.frame.Frame`."""

    def read(self, name: str, rows: slice = ALL, cols: slice = ALL) -> Frame:
        """Some of a frame. Only the blocks with those rows are read."""
        return Frame._of(self._part(name, rows, cols))

    def __getitem__(self, name: str) -> Frame:
        return self.read(name)

    def __setitem__(self, name: str, data: Any) -> None:
        self._native.put(as_key(name), as_frame(data))
