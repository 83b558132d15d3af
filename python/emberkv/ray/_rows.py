"""The trainer's side of a sharded table: what `_native.Rows` does, by one call to each shard."""

import functools
import itertools
import json
import operator
import os
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from ray.exceptions import ActorUnschedulableError, RayActorError

from .. import _native
from .._arguments import Floats, Keys
from .._errors import BadInputError, ClosedError, NotFoundError
from .._jobs import Job
from . import _passes
from ._cluster import LostShardError, get

_trainer = threading.local()


def _ticket() -> tuple[str, int]:
    """A name for this thread, and a number that rises. A thread has one push under way at a time."""
    if getattr(_trainer, "process", None) != os.getpid():
        _trainer.process, _trainer.name = os.getpid(), uuid.uuid4().hex
        _trainer.numbers = itertools.count()
    return _trainer.name, next(_trainer.numbers)


class Shards:
    """The actors of a table.

    The arbiter is the one with the lowest mark when the table was opened. It alone refuses marks.
    """

    def __init__(self, path: Path, actors: list[Any]) -> None:
        self.path, self.actors, self.count = path, actors, len(actors)
        self.arbiter, self.identity = 0, ""

    def start(self, number: int, name: str, *arguments: Any) -> Any:
        if not self.actors:
            raise ClosedError(f"the table {self.path} is closed")
        return self.actors[number].call.remote(name, *arguments)

    def wait(self, calls: Any) -> Any:
        try:
            return get(calls)
        except (RayActorError, ActorUnschedulableError) as error:
            if "ray.kill" in str(error) or "owner has died" in str(error):
                raise ClosedError(f"the table {self.path} was closed by its opener") from None
            raise LostShardError(
                f"a shard of {self.path} has lost its node; bring the node back and open the table "
                "again, or import a save into a new table"
            ) from error

    def one(self, number: int, name: str, *arguments: Any) -> Any:
        return self.wait(self.start(number, name, *arguments))

    def each(self, name: str, arguments: Iterable[Sequence[Any]]) -> list[Any]:
        """Calls each shard with arguments of its own."""
        calls = [self.start(number, name, *own) for number, own in enumerate(arguments)]
        answers: list[Any] = self.wait(calls)
        return answers

    def all(self, name: str, *arguments: Any) -> list[Any]:
        return self.each(name, [arguments] * self.count)

    def marks(self) -> list[int]:
        return [_rank(mark) for mark, *_ in self.all("read", "state")]

    def tags(self) -> dict[str, int]:
        """The table's stamp at each tag that every shard has."""
        found = self.all("tags")
        names = sorted(set.intersection(*map(set, found)))
        return {name: _combined(own[name] for own in found) for name in names}


def _rank(mark: int | None) -> int:
    return -1 if mark is None else mark


def _combined(stamps: Iterable[int]) -> int:
    return functools.reduce(operator.xor, stamps)


class _Scan:
    def __init__(self, shards: Shards) -> None:
        name = uuid.uuid4().hex
        self.take = functools.partial(next, self._pieces(shards, name), [])
        self._firsts = shards.all("read_on", name, "scan")

    def _pieces(self, shards: Shards, name: str) -> Iterator[list[Any]]:
        try:
            for number, rows in enumerate(self._firsts):
                while rows:
                    yield rows
                    rows = shards.one(number, "read_on", name, None)
        finally:
            for number in range(len(shards.actors)):
                shards.start(number, "end_reading", name)


class Rows:
    def __init__(self, shards: Shards, options: str) -> None:
        self._shards, self._options = shards, options
        self._router = _native.Router(options, shards.count)
        self.shape, self.merge_repeats = self._router.shape, self._router.merge_repeats

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self._shards, self._options)

    def _keyed(self, call: str, name: str, routes: _native.Routes) -> list[Any]:
        return self._shards.each(call, ([name, _keys(keys)] for keys in routes.keys()))  # noqa: SIM118

    def pull(self, keys: Keys, out: Floats, peek: bool) -> None:
        routes = self._router.routes(keys, True)
        answers = self._shards.each("pull", zip(routes.keys(), itertools.repeat(peek)))
        routes.join([np.frombuffer(answer, np.float32) for answer in answers], out)

    def push(
        self, keys: Keys, values: Floats, mark: int | None, rate: float | None, merge: bool
    ) -> None:
        shards, ticket = self._shards, _ticket()
        shares = self._router.split(keys, values, rate, merge)
        rate = None if rate is None else float(rate)
        records = [msgpack.packb([*share, ticket, mark, rate]) for share in shares]
        first = shards.start(shards.arbiter, "push", records[shards.arbiter], True)
        # Ray runs the others only once the arbiter has accepted the mark.
        accepted = None if mark is None else first
        others = [number for number in range(len(records)) if number != shards.arbiter]
        try:
            shards.wait(
                [first, *(shards.start(n, "push", records[n], False, accepted) for n in others)]
            )
        except BadInputError:
            # A trainer that died may have got this batch to the arbiter and not to all others.
            marks = shards.marks()
            if marks[shards.arbiter] != mark or min(marks) == mark:
                raise
            shards.wait([shards.start(n, "push", records[n], False) for n in others])

    def prefetch(self, keys: Keys) -> None:
        self._keyed("read", "prefetch", self._router.routes(keys, True))

    def delete(self, keys: Keys) -> int:
        return sum(self._keyed("write", "delete", self._router.routes(keys, True)))

    def get_rows(self, keys: Keys) -> list[Floats | None]:
        routes = self._router.routes(keys, False)
        found = self._keyed("read", "get_rows", routes)
        rows = (found[shard][at] for shard, at in routes.places())
        return [None if row is None else row.copy() for row in rows]

    def set_rows(self, keys: Keys, values: Floats, ends: Keys) -> None:
        self._router.check_rows(keys, values, ends)
        routes, lengths = self._router.routes(keys, False), np.diff(ends.astype(int), prepend=0)
        homes = np.array(routes.places(), int).reshape(-1, 2)[:, 0]
        shares = (
            (
                "set_rows",
                _keys(own),
                values[homes.repeat(lengths) == number],
                lengths[homes == number].cumsum(dtype=np.uint64),
            )
            for number, own in enumerate(routes.keys())
        )
        self._shards.each("write", shares)

    def scan(self) -> _Scan:
        return _Scan(self._shards)

    def run(self, job: Job) -> str:
        return json.dumps(_passes.run(self._shards, job))

    def survey(self) -> str:
        first, *others = map(json.loads, self._shards.all("read", "survey"))
        for other in others:
            for name, bins in other.pop("histograms").items():
                for total, own in zip(first["histograms"][name], bins, strict=True):
                    total["rows"] += own["rows"]
            first.update({name: first[name] + rows for name, rows in other.items()})
        return json.dumps(first)

    def train(self, _run: object) -> str:
        raise BadInputError("the built-in model trains a table of one store; see from_table")

    def len(self) -> int:
        return sum(self._shards.all("read", "len"))

    def state(self) -> tuple[int | None, int | None, int]:
        states = self._shards.all("read", "state")
        mark, day, _ = min(states, key=lambda state: _rank(state[0]))
        return mark, day, _combined(stamp for *_, stamp in states)

    def set_day(self, day: int, force: bool) -> None:
        self._shards.all("write", "set_day", day, force)

    def options(self) -> str:
        return str(self._shards.one(0, "read", "options"))

    def alter(self, chosen: str) -> None:
        self._shards.all("write", "alter", chosen)

    def restore(self, tag: str) -> None:
        if tag not in self._shards.tags():
            raise NotFoundError(f"{self._shards.path} has no tag `{tag}`")
        self._shards.all("write", "restore", tag)

    def tags_at(self, stamp: int) -> list[str]:
        return [name for name, own in self._shards.tags().items() if own == stamp]


def _keys(keys: bytes) -> Keys:
    return np.frombuffer(keys, np.uint64)
