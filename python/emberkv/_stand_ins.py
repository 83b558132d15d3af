"""For an object that the native module does not know, the plainer values that it amounts to."""

import copyreg
import functools
import os
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _code

_Describe = Callable[[Any], object]


def _by_type_alone(value: object) -> object:
    return None


def _path(path: os.PathLike[str]) -> object:
    text = os.fsdecode(path)
    return text if text.strip("./") else os.path.abspath(text) + os.sep


def _tensor(tensor: Any) -> object:
    cells = tensor.detach().cpu().to_dense().resolve_conj().reshape(-1).contiguous()
    facts = str(tensor.dtype), str(tensor.layout), str(tensor.device), tensor.requires_grad
    return facts, tuple(tensor.shape), cells.view(sys.modules["torch"].uint8).numpy()


def _sparse(matrix: Any) -> object:
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return matrix.shape, rows.data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)


def _reduced(value: Any) -> object:
    """What pickle would write."""
    reduce = copyreg.dispatch_table.get(type(value))
    reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        module = str(getattr(value, "__module__", None) or type(value).__module__)
        return reduced, module, _code.version_of(module), getattr(value, "__wrapped__", None)
    make, arguments, state, *items = [*reduced, None]
    # The usual way to make an instance adds nothing to its class.
    make = None if getattr(make, "__name__", None) == "__newobj__" else make
    return make, arguments, state, [list(each) for each in items[:2] if each is not None]


# The first that fits an object's class or one of its bases.
_KINDS: dict[type, _Describe] = {
    np.memmap: np.asarray,
    np.str_: str,
    np.number: np.asarray,
    np.dtype: lambda dtype: str(dtype),
    os.PathLike: _path,
    bytearray: bytes,
    memoryview: np.asarray,
    property: lambda value: (value.fget, value.fset, value.fdel),
    functools.cached_property: lambda value: value.func,
    staticmethod: lambda value: value.__func__,
    classmethod: lambda value: value.__func__,
    types.MethodType: lambda value: (value.__func__, value.__self__),
    types.MappingProxyType: dict,
    types.CodeType: lambda code: _code.plan(code).digest,
    type({}.keys()): list,
    type({}.values()): list,
    type({}.items()): list,
    type(threading.Lock()): _by_type_alone,
    type(threading.RLock()): _by_type_alone,
}
# The same for packages that may not be installed, by module and name.
_OPTIONAL: dict[tuple[str, str], _Describe] = {
    ("torch", "Tensor"): _tensor,
    ("scipy.sparse", "sparray"): _sparse,
    ("scipy.sparse", "spmatrix"): _sparse,
}


@functools.lru_cache(1024)
def _describer(cls: type) -> _Describe:
    if cls is np.ndarray:
        return lambda array: (str(array.dtype), array.shape, array.ravel().tolist())
    optional = {
        getattr(sys.modules[module], name): describe
        for (module, name), describe in _OPTIONAL.items()
        if module in sys.modules
    }
    return next(
        (how for kind, how in (_KINDS | optional).items() if issubclass(cls, kind)), _reduced
    )


def stand_in(value: Any) -> object:
    if own := getattr(type(value), "__emberkv_key__", None):
        return own(value)
    return type(value), _describer(type(value))(value)  # type: ignore[arg-type]
