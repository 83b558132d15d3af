"""Memoized functions."""

import contextvars
import functools
import inspect
import pickle
import sys
import time
import urllib.parse
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from . import _native, _results

if TYPE_CHECKING:
    from ._cache import Cache

P = ParamSpec("P")
R = TypeVar("R")

_CALLS_COMPARED = 200


# The memoized functions whose keys are being worked out as part of another's.
_nested: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar("nested", default=())


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        return []


def _names(parts: Iterable[str]) -> list[str]:
    """Such as `argument x`, for parts of a key."""
    return sorted({urllib.parse.unquote(" ".join(part.split("°")[1:-1])) for part in parts})


class Memoized(Generic[P, R]):
    """A function whose results are cached; see :meth:`Cache.memoize`."""

    __wrapped__: Callable[P, R]

    def __init__(
        self,
        cache: "Cache",
        function: Callable[P, R],
        version: object,
        depends_on: object,
        ignore: str | Iterable[str] | None,
        may_change_inputs: bool = False,
    ) -> None:
        lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
        if not callable(function) or any(is_lazy(function) for is_lazy in lazy):
            raise TypeError(
                f"only a function that returns its result can be memoized: {function!r}"
            )
        functools.update_wrapper(self, function, updated=())
        named = function if hasattr(function, "__qualname__") else type(function)
        module = str(named.__module__).replace("__mp_main__", "__main__")
        names = frozenset([ignore] if isinstance(ignore, str) else ignore or ())
        parameters = _parameters(function)
        positional = tuple(
            each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD
        )
        ignored = names, names - {each.name for each in parameters}
        self._cache = cache
        # Pickle finds a function by its name, which is about to be this wrapper's. It can still find
        # this, which cloudpickle in turn copies along with the function.
        self._unwrap = lambda: function
        self._unwrap.__module__ = named.__module__
        self._unwrap.__qualname__ = f"{named.__qualname__}._unwrap"
        self._name = f"{module}.{named.__qualname__}"
        self._spec = (
            self._name,
            function,
            inspect.unwrap(function),
            positional,
            ignored,
            version,
            depends_on,
        )
        self._options = version, depends_on, names, may_change_inputs

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        call = _native.fingerprint(self._spec, args, kwargs)
        result: R
        while type(found := self._cache._native.look_up(call)) is not _native.Claim:
            try:
                if type(found) is bytes:
                    result = pickle.loads(found)
                else:
                    result = _results.load(found, self._cache, call)
            except MemoryError:
                raise
            except _results.OutputGoneError:
                self._cache._native.forget(call, False)
            except Exception:  # noqa: BLE001
                # For one, its class may have been renamed.
                self._cache._native.forget(call, True)
            else:
                return result
        try:
            start = time.perf_counter()
            result = self.__wrapped__(*args, **kwargs)
            self._keep(found, call, (args, kwargs), result, start)
        finally:
            found.release()
        return result

    def _keep(
        self, claim: _native.Claim, call: _native.Call, given: Any, result: R, start: float
    ) -> None:
        seconds = time.perf_counter() - start
        try:
            self._check_unchanged(call, given, result)
            pieces, outputs = _results.dump(result, call)
        except Exception as error:  # noqa: BLE001
            claim.skip()
            warnings.warn(f"the result of {self._name} is not cached: {error}", stacklevel=3)
            return
        if outputs:
            self._cache._native.keep_outputs(call, outputs, seconds)
            seconds = time.perf_counter() - start
        claim.fill(call, pieces, seconds)
        self._cache._after_write()

    def _check_unchanged(self, call: _native.Call, given: Any, result: object) -> None:
        """A hit would skip a change to an input, such as a random generator's next step."""
        if (
            self._options[-1]
            or (after := _native.fingerprint(self._spec, *given)).digest() == call.digest()
        ):
            return
        changed = _names(set(call.parts()) ^ set(after.parts()))
        returned = {id(each) for each in (result if type(result) is tuple else [result])}
        # The caller is expected to go on with what comes back, as from `model.fit(…)`.
        is_handed_back = any(id(each) in returned for each in (*given[0], *given[1].values()))
        if not (is_handed_back and len(changed) == 1 and changed[0].startswith("argument ")):
            raise ValueError(
                f"the call changed the {', '.join(changed)}; if that does not matter, use ignore="
            )

    def refresh(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Drops the result of this call, and computes it again."""
        self._cache._native.forget(_native.fingerprint(self._spec, args, kwargs), False)
        return self(*args, **kwargs)

    def clear(self) -> None:
        """Drops the results of every call of a function of this name, in any version."""
        self._cache._native.clear(self._name)

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Says whether this call would hit, or how it differs from the nearest stored one."""
        call = _native.fingerprint(self._spec, args, kwargs)
        if self._cache._native.contains(call):
            return "hit: the result is cached"
        now = set(call.parts())
        earlier = [set(parts) ^ now for parts in self._cache._native.earlier(call, _CALLS_COMPARED)]
        if not earlier:
            return f"miss: no call of {self._name} is stored"
        nearest = min(earlier, key=len)
        listed = ", ".join(_names(nearest)) or "the order of its parts"
        return f"miss: it differs from the nearest stored call in {listed}"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        unbound: Any = self
        method: Any = functools.partial(unbound, instance)
        method.refresh = functools.partial(unbound.refresh, instance)
        method.explain = functools.partial(unbound.explain, instance)
        method.clear = self.clear
        return method

    def __emberkv_key__(self) -> object:
        if self in (outer := _nested.get()):
            return outer.index(self)
        token = _nested.set((*outer, self))
        try:
            return _native.fingerprint(self._spec, (), {}).digest()
        finally:
            _nested.reset(token)

    def __getstate__(self) -> tuple[Any, ...]:
        found: object = sys.modules.get(self.__module__)
        for name in self._unwrap.__qualname__.split("."):
            found = getattr(found, name, None)
        unwrap = self._unwrap if found is self._unwrap else None
        return unwrap, None if unwrap else self.__wrapped__, self._cache, *self._options

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        unwrap, function, cache, *options = state
        Memoized.__init__(self, cache, unwrap() if unwrap else function, *options)

    def __repr__(self) -> str:
        return f"<memoized {self._name}>"
