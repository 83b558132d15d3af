"""For an object that the native module does not know, the plainer values that it amounts to."""

import copyreg
import functools
import io
import os
import pathlib
import random
import sys
import threading
import types
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from . import _code, _table_stand_ins

_Describe = Callable[[Any], object]


def _by_type_alone(value: object) -> object:
    return None


def _path(path: os.PathLike[str]) -> object:
    text = os.fsdecode(path)
    more = None if isinstance(path, pathlib.PurePath | os.DirEntry) else _reduced(path)
    return text if text.strip("./") else os.path.abspath(text) + os.sep, more


def _stream(stream: Any) -> object:
    is_standard = stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    return None if is_standard else _reduced(stream)


def _generator(generator: Any) -> object:
    """The global ones come along with `from random import …`, and count as a library's state."""
    shared: tuple[Any, ...] = random.random, np.random.random
    return None if any(generator is draw.__self__ for draw in shared) else _reduced(generator)


def _ufunc(ufunc: np.ufunc) -> object:
    if ufunc.__name__.endswith("(vectorized)"):
        raise TypeError("np.frompyfunc hides its function; use np.vectorize")
    return _reduced(ufunc)


def _tensor(tensor: Any) -> object:
    cells = tensor.detach().cpu().to_dense().resolve_conj().reshape(-1)
    cells = cells if cells.stride() == (1,) else cells.new_empty(cells.shape).copy_(cells)
    facts = str(tensor.dtype), str(tensor.layout), str(tensor.device), tensor.requires_grad
    gradient = tensor.grad if tensor.is_leaf else None
    return facts, gradient, tuple(tensor.shape), cells.view(sys.modules["torch"].uint8).numpy()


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
    make, arguments, state, *items = list(reduced) + [None] * (3 - len(reduced))
    if isinstance(state, dict):
        # scikit-learn's vectorizers keep an address.
        state = {name: each for name, each in state.items() if name != "_stop_words_id"}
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
    set: lambda members: (set(members), getattr(members, "__dict__", None)),
    np.ufunc: _ufunc,
    io.TextIOBase: _stream,
    random.Random: _generator,
    np.random.RandomState: _generator,
    Executor: _by_type_alone,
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
    **_table_stand_ins.KINDS,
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
