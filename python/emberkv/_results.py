"""Pickling the result of a call. What the call itself reaches is referred to by number."""

import contextvars
import io
import pickle
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _code, _native
from ._keyed import Stored
from ._traced import Matrix

if TYPE_CHECKING:
    from ._cache import Cache

# A smaller buffer is as quickly copied by pickle.
_SMALLEST_APART = 1 << 16

_loading: contextvars.ContextVar["tuple[Cache, _native.Call]"] = contextvars.ContextVar("loading")


class OutputGoneError(Exception):
    """A traced matrix of the result has left the cache."""


def _output(number: int) -> Matrix:
    cache, call = _loading.get()
    found = cache._native.find_output(call, number)
    if found is None:
        raise OutputGoneError
    return Matrix(cache, found)


def _definition(number: int) -> object:
    return _loading.get()[1].definitions[number]


class _Pickler(pickle.Pickler):
    def __init__(self, call: _native.Call) -> None:
        self.file = io.BytesIO()
        self.buffers: list[Stored] = []
        self.outputs: list[_native.Traced] = []
        self.numbers = {id(each): number for number, each in enumerate(call.definitions)}
        self.needs_call = False
        buffers = self.buffers

        def is_inline(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _SMALLEST_APART:
                return True
            buffers.append(np.frombuffer(buffer.raw(), np.uint8))
            return False

        super().__init__(self.file, 5, buffer_callback=is_inline)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Matrix:
            self.outputs.append(value._native)
            self.needs_call = True
            return _output, (len(self.outputs) - 1,)
        if type(value).__name__ == "Tensor" and getattr(value, "grad_fn", None) is not None:
            raise ValueError("a hit would cut its tensors off from autograd; detach() them")
        # A name would not find a local class, nor a notebook's class in a worker.
        is_reached = id(value) in self.numbers and not isinstance(value, types.ModuleType)
        if is_reached and not _code.is_published(value):
            self.needs_call = True
            return _definition, (self.numbers[id(value)],)
        return NotImplemented


def dump(result: object, call: _native.Call) -> tuple[list[Stored], list[_native.Traced]]:
    """The pickle and then its large buffers, and the traced matrices."""
    pickler = _Pickler(call)
    pickler.dump(result)
    # A pickle that comes alone is loaded without `load`, so one that needs it gets an empty buffer.
    return [pickler.file.getvalue(), *pickler.buffers, *[b""] * pickler.needs_call], pickler.outputs


def load(pieces: Any, cache: "Cache", call: _native.Call) -> Any:
    token = _loading.set((cache, call))
    try:
        return pickle.loads(pieces[0], buffers=pieces[1])
    finally:
        _loading.reset(token)
