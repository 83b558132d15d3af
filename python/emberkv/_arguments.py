"""Checks arguments, and puts them in the forms that the native module takes."""

import datetime
import json
import operator
import os
from collections.abc import Mapping
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import BadInputError

Keys: TypeAlias = NDArray[np.uint64]
Floats: TypeAlias = NDArray[np.float32]
StrPath: TypeAlias = str | os.PathLike[str]
Day: TypeAlias = int | datetime.date | str

_EPOCH = datetime.date(1970, 1, 1)
_UINT64, _INT64, _FLOAT32 = np.dtype(np.uint64), np.dtype(np.int64), np.dtype(np.float32)


def as_ids(ids: ArrayLike, name: str) -> Keys:
    """Integers of any shape as contiguous uint64. A negative one keeps its 64 bits."""
    array = np.asarray(ids)
    if array.dtype.kind in "fO" and not hasattr(ids, "dtype"):
        # NumPy has no one type for a list of both negative and very large integers.
        bits = [_bits(value, name) for value in np.array(ids, object).flat]
        return np.array(bits, _UINT64).reshape(array.shape)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be uint64 or int64, not {array.dtype}")
    if array.dtype.kind == "i":
        array = array.astype(_INT64, copy=False).view(_UINT64)
    return _plain(array.astype(_UINT64, copy=False))


def _bits(value: Any, name: str) -> int:
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be integers, and {value!r} is not one")
    if not -(2**63) <= int(value) < 2**64:
        raise BadInputError(f"{name} must fit in 64 bits, and {value} does not")
    return int(value) % 2**64


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def as_keys(keys: ArrayLike) -> Keys:
    if type(keys) is np.ndarray and keys.dtype is _UINT64:
        array: Keys = _plain(keys)
    else:
        array = as_ids(keys, "keys")
    if array.ndim != 1:
        raise BadInputError(f"keys must have shape (n,), not {array.shape}")
    return array


def as_floats(values: ArrayLike, name: str, shape: tuple[int, ...] | None = None) -> Floats:
    """A list of numbers is converted. An array has to be float32 already."""
    if hasattr(values, "dtype"):
        array = np.asarray(values)
        if array.dtype != _FLOAT32:
            raise TypeError(f"{name} must be float32, not {array.dtype}")
    else:
        try:
            array = np.asarray(values, _FLOAT32)
        except ValueError as error:
            raise BadInputError(f"{name}: {error}") from None
    if shape is not None and array.shape != shape:
        if array.size or shape[0]:
            raise BadInputError(f"{name} must have shape {shape}, not {array.shape}")
        return array.reshape(shape)
    return _plain(array)


def whole_number(value: SupportsIndex, name: str, bits: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not 0 <= number < 1 << bits:
        raise BadInputError(f"{name} must be from 0 to 2**{bits} - 1, not {number}")
    return number


def as_size(size: int | str, name: str) -> int | str:
    return size if isinstance(size, str) else whole_number(size, name, 63)


def as_day(day: Day) -> int:
    """The days since 1970."""
    if isinstance(day, str):
        try:
            day = datetime.date.fromisoformat(day)
        except ValueError:
            raise BadInputError(f"day is {day!r}, not a date such as '2027-01-04'") from None
    if isinstance(day, datetime.date):
        day = day.toordinal() - _EPOCH.toordinal()
    return whole_number(day, "day", 32)


def as_json(options: Mapping[str, object]) -> str:
    def plain(value: object) -> object:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise TypeError(f"{value!r} is not a number, string or list")

    fields = []
    for name, value in options.items():
        try:
            text = json.dumps(value, allow_nan=False, default=plain)
        except (TypeError, ValueError) as error:
            raise BadInputError(f"option {name}: {error}") from None
        fields.append(f"{json.dumps(name)}:{text}")
    return "{" + ",".join(fields) + "}"


def as_resources(memory: int | str | None, threads: int | None, policy: str) -> dict[str, object]:
    return {
        "memory": None if memory is None else as_size(memory, "memory"),
        "threads": None if threads is None else whole_number(threads, "threads", 32),
        "policy": policy,
    }


def as_span(index: slice, name: str) -> tuple[int, int | None]:
    if not isinstance(index, slice) or index.step not in (None, 1):
        raise TypeError(f"{name} must be a slice without a step, not {index!r}")
    stop = None if index.stop is None else operator.index(index.stop)
    return operator.index(index.start or 0), stop
