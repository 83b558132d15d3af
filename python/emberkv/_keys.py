"""Keys for features."""

import numpy as np
from numpy.typing import ArrayLike

from ._arguments import Keys, as_ids
from ._errors import BadInputError
from ._native import hash_ids, hash_objects


def keys(values: ArrayLike, field: ArrayLike = 0) -> Keys:
    """The key of each id or string in `values`, as a uint64 array of the same shape.

    Equal values in different fields get different keys. `field` is a number, or numbers that
    broadcast, such as `range(n)` for n columns.

    The hash never changes: it is XXH3-64 of the value, plus `field * 0x9E3779B97F4A7C15`, modulo
    2**64. An id is hashed as 8 little-endian bytes, and a str as its UTF-8.
    """
    array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, object)
    fields = as_ids(field, "field")
    if fields.max(initial=0) >= 2**32:
        raise BadInputError("field must be from 0 to 2**32 - 1")
    try:
        spread = np.broadcast_to(fields.astype(np.uint32), array.shape).flatten()
    except ValueError:
        raise BadInputError(
            f"field has shape {fields.shape}, which does not fit values of shape {array.shape}"
        ) from None
    if array.dtype.kind in "OSTU":
        return hash_objects(array.ravel().tolist(), spread).reshape(array.shape)
    return hash_ids(as_ids(array, "values").ravel(), spread).reshape(array.shape)
