"""Stand-ins for pandas, polars and pyarrow data: their values and types, and not their layout."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ._native import arrow_digests


def _arrow_column(column: Any) -> object:
    pyarrow = sys.modules["pyarrow"]
    column = column if hasattr(column, "chunks") else pyarrow.chunked_array([column])
    is_coded = pyarrow.types.is_dictionary(column.type) and column.num_chunks
    order = _arrow_column(column.unify_dictionaries().chunk(0).dictionary) if is_coded else None
    return str(column.type), order, arrow_digests(pyarrow.table({"": column}))


def _arrow_table(table: Any) -> object:
    fields = [(field.name, field.nullable, field.metadata) for field in table.schema]
    return fields, table.schema.metadata, table.num_rows, list(map(_arrow_column, table.columns))


def _pandas_values(values: Any) -> object:
    """Of a Series or an Index."""
    pandas, dtype = sys.modules["pandas"], values.dtype
    if isinstance(dtype, np.dtype):
        return values.to_numpy()
    array = values.array
    if isinstance(dtype, pandas.CategoricalDtype):
        return _pandas_index(dtype.categories), dtype.ordered, array.codes
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return dtype.unit, repr(dtype.tz), array.asi8
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return repr(dtype), _arrow_column(array.__arrow_array__())
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return repr(dtype), array.isna(), array.to_numpy(dtype.numpy_dtype, na_value=0)
    return repr(dtype), np.asarray(array, object)


def _pandas_index(index: Any) -> object:
    pandas = sys.modules["pandas"]
    if isinstance(index, pandas.RangeIndex):
        values: object = index.start, index.stop, index.step
    elif isinstance(index, pandas.MultiIndex):
        values = list(map(_pandas_index, index.levels)), list(map(np.asarray, index.codes))
    else:
        values = _pandas_values(index)
    freq = getattr(index, "freq", None)
    return type(index), list(index.names), repr(freq), getattr(freq, "holidays", None), values


def _pandas_series(series: Any) -> object:
    own = [getattr(series, name, None) for name in series._metadata]
    return series.name, series.attrs, own, _pandas_index(series.index), _pandas_values(series)


def _pandas_frame(frame: Any) -> object:
    columns = [_pandas_values(column) for _, column in frame.items()]
    own = [getattr(frame, name, None) for name in frame._metadata]
    return frame.attrs, own, _pandas_index(frame.index), _pandas_index(frame.columns), columns


def _polars_series(series: Any) -> object:
    polars, dtype = sys.modules["polars"], series.dtype
    if dtype in (polars.Object, polars.Null, polars.Int128):
        values = np.fromiter(series, object, len(series))
    elif dtype in (polars.Float64, polars.Float32, polars.Int64) and not series.has_nulls():
        values = series.to_numpy()
    else:
        values = np.frombuffer(arrow_digests(series.to_frame()), np.uint8)
    order = dtype.categories.to_list() if dtype == polars.Enum else None
    return series.name, repr(dtype), order, len(series), values


def _lazy(_: object) -> object:
    raise TypeError("a LazyFrame may read files that have changed; collect it first")


# By module and name.
KINDS: dict[tuple[str, str], Callable[[Any], object]] = {
    ("pandas", "DataFrame"): _pandas_frame,
    ("pandas", "Series"): _pandas_series,
    ("pandas", "Index"): _pandas_index,
    ("polars", "DataFrame"): lambda frame: [
        frame.height,
        *map(_polars_series, frame.get_columns()),
    ],
    ("polars", "Series"): _polars_series,
    ("polars", "LazyFrame"): _lazy,
    ("pyarrow", "Table"): _arrow_table,
    ("pyarrow", "RecordBatch"): _arrow_table,
    ("pyarrow", "Array"): _arrow_column,
    ("pyarrow", "ChunkedArray"): _arrow_column,
}
