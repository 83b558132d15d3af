"""The cache of results."""

import atexit
import functools
import json
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar, Unpack, overload

from . import _native
from ._arguments import StrPath, as_resources, as_size, whole_number
from ._jobs import Job, Progress, Report
from ._matrices import Layout, as_matrix, as_reading
from ._memoize import Memoized
from ._traced import Matrix

P = ParamSpec("P")
R = TypeVar("R")

_open_caches: "weakref.WeakSet[Cache]" = weakref.WeakSet()
_first_process = os.getpid()


@atexit.register
def _flush_all() -> None:
    for cache in list(_open_caches):
        if "_native" in vars(cache):
            cache._native.flush()


def _reopen_all() -> None:
    for cache in _open_caches:
        if cache._options is not None:
            vars(cache).pop("_native", None)


os.register_at_fork(after_in_child=_reopen_all)


def _unpickle(path: Path, options: dict[str, Any]) -> "Cache":
    """Copies in one process, as scikit-learn's `clone` makes them, share their memory."""
    same = (each for each in list(_open_caches) if (each.path, each._options) == (path, options))
    return next(same, None) or Cache(path, **options)


class Cache:
    """Results under a description of how they were computed, in a directory.

    Any number of threads and processes may use it at once, and only one of them computes a result.
    It pickles as its path and options, and works on in a forked child.

    Args:
        memory: This process's budget, such as `"4GiB"`. By default a quarter of what it may use.
        disk: The budget of all processes together. It is stored, and starts as 10 GiB.
        policy: What goes first: `"cost"`, `"lru"` or `"dag-height"`.
        threads: The most that work on one operation of traced matrices.
        reuse: For traced matrices: `"hybrid"`, `"full"` (no partial reuse) or `"none"`.
        wait: The most seconds to wait for another's result before computing it too.
    """

    _options: dict[str, Any] | None

    def __init__(
        self,
        path: StrPath,
        *,
        memory: int | str | None = None,
        disk: int | str | None = None,
        policy: str = "cost",
        threads: int | None = None,
        reuse: str = "hybrid",
        wait: float | None = None,
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        disk = None if disk is None else as_size(disk, "disk")
        self._options = as_resources(memory, threads, policy)
        self._options |= {"disk": disk, "reuse": reuse, "wait": wait}
        self._native.flush()
        _open_caches.add(self)

    @classmethod
    def _in_store(cls, path: Path, native: _native.Cache) -> Self:
        cache = cls.__new__(cls)
        cache.path, cache._options, cache._native = path, None, native
        return cache

    @functools.cached_property
    def _native(self) -> _native.Cache:
        assert self._options is not None
        return _native.Cache(self.path, self._options, self._options["disk"], self._options)

    def _after_write(self) -> None:
        """A worker of a pool may be ended at any time after it has answered, without `atexit`."""
        pools = sys.modules.get("multiprocessing")
        if os.getpid() != _first_process or (pools and pools.parent_process()):
            self._native.flush()

    @overload
    def memoize(
        self,
        function: Callable[P, R],
        *,
        version: object = None,
        depends_on: object = None,
        ignore: Iterable[str] | None = None,
    ) -> Memoized[P, R]: ...

    @overload
    def memoize(
        self,
        *,
        version: object = None,
        depends_on: object = None,
        ignore: Iterable[str] | None = None,
    ) -> Callable[[Callable[P, R]], Memoized[P, R]]: ...

    def memoize(
        self,
        function: Callable[P, R] | None = None,
        *,
        version: object = None,
        depends_on: object = None,
        ignore: Iterable[str] | None = None,
    ) -> Any:
        """A decorator that caches a function's results.

        The key covers the arguments and the files that they name, the function's code, and the
        variables, functions, classes and packages that it reaches. Each hit gives a fresh copy.

        Args:
            version: Any value. Change it to start afresh.
            depends_on: More values to cover at each call, such as the paths of files that it reads.
            ignore: Names of arguments, globals or enclosing variables to leave out of the key.
        """
        if function is None:
            return lambda function: Memoized(self, function, version, depends_on, ignore)
        return Memoized(self, function, version, depends_on, ignore)

    def cache(self, func: Any = None, ignore: Iterable[str] | None = None, verbose: int = 0) -> Any:
        """:meth:`memoize` as joblib has it, for scikit-learn's `memory=`: a call may change its inputs."""
        if func is None:
            return functools.partial(self.cache, ignore=ignore)
        return Memoized(self, func, None, None, ignore, may_change_inputs=True)

    def matrix(self, values: Any) -> Matrix:
        """Starts tracing from a copy of an array or SciPy sparse matrix. One dimension is a column."""
        if isinstance(values, Matrix):
            return Matrix(self, values._native)
        return Matrix(self, self._native.matrix(as_matrix(values)))

    def read_matrix(self, path: StrPath, **layout: Unpack[Layout]) -> Matrix:
        """Starts tracing from a file. It is parsed again only if it has changed."""
        return Matrix(self, self._native.read(path, as_reading(layout)))

    def full(self, shape: tuple[int, int], value: float) -> Matrix:
        """A traced matrix with `value` in every cell."""
        rows, cols = (whole_number(length, "a side of shape", 31) for length in shape)
        return Matrix(self, self._native.apply("rand", [], [rows, cols, value]))

    def clear(self) -> None:
        """Drops every result, for every process."""
        self._native.clear(None)

    def compact(
        self,
        *,
        shrink: bool = False,
        to: StrPath | None = None,
        format: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Drops what is least worth its bytes, and then saves the rest with their logs `to` a folder."""
        save = None if to is None else "checkpoint"
        job = Job("pass", to, format, progress, shrink=shrink, save=save, dry_run=dry_run)
        return Report(**json.loads(self._native.run(job)))

    def stats(self) -> dict[str, Any]:
        """This process's hits, misses, writes and times, and the bytes in each tier."""
        stats: dict[str, Any] = json.loads(self._native.stats())
        return stats

    def close(self) -> None:
        """Waits for writes, and frees this process's memory. The cache opens again if it is used."""
        self._native.flush()
        if self._options is not None:
            del self._native

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __emberkv_key__(self) -> object:
        return "a cache"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self._options is None:
            raise TypeError("a cache in a store has one owner; emberkv.Cache(path) can be shared")
        return _unpickle, (self.path, self._options)

    def __repr__(self) -> str:
        return f"<emberkv.Cache {str(self.path)!r}>"
