"""`ShardedTable`, and moving rows between such tables and single stores."""

import json
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, cast

from .. import _native
from .._arguments import StrPath, as_json, whole_number
from .._errors import BadInputError, CorruptError, NotFoundError
from .._rows import CtrTable
from .._store import Store
from ._cluster import LostShardError
from ._layout import Layout, owned, stop, turn_to_open
from ._rows import Rows, Shards
from ._shard import send

_MOST_SHARDS = 4096


class Stores:
    """The stores of all shards, with the calls of a `Store` that make sense for them together."""

    opened_at = None

    def __init__(self, shards: Shards, keep_state_dicts: int | None) -> None:
        self._shards, self.path, self.keep_state_dicts = shards, shards.path, keep_state_dicts

    def commit(self) -> None:
        """Makes every finished call durable against a power cut."""
        self._shards.all("commit")

    def tag(self, name: str) -> None:
        """Keeps the table as it is now under `name`."""
        if name in self.tags():
            raise BadInputError(f"tag `{name}` exists already; delete it first")
        self._shards.all("tag", name, True)

    def delete_tag(self, name: str) -> None:
        """Deletes a tag."""
        if name not in self.tags():
            raise NotFoundError(f"{self.path} has no tag `{name}`")
        self._shards.all("tag", name, False)

    def tags(self, *, current: bool = False) -> list[str]:
        """The names of all tags, or of those that hold the table just as it is now."""
        found = self._shards.all("tag_names", current)
        return sorted(set.intersection(*map(set, found)))

    def stats(self) -> list[dict[str, Any]]:
        """The figures of each shard's store."""
        return self._shards.all("stats")


def _begin(layout: Layout, options: dict[str, Any], fill: Callable[[Shards], int] | None) -> None:
    shards = layout.shards
    if fill is not None and fill(shards) != sum(shards.all("read", "len")):
        raise LostShardError("a shard was restarted while it took rows in; try again")
    found, marks = shards.all("describe"), shards.marks()
    if len({own["identity"] for own in found}) > 1:
        raise CorruptError(f"the shards at {shards.path} are of different tables")
    if not layout.is_new and not any(own["is_whole"] for own in found):
        raise CorruptError(f"the making of {shards.path} was cut short; delete it on every node")
    shards.identity, shards.arbiter = found[0]["identity"], found[0]["arbiter"]
    if layout.is_ours:
        shards.arbiter = marks.index(min(marks))
        shards.all("begin", shards.arbiter)
    if options and not layout.is_new:
        shards.all("choose", options)


def _origin(shards: Shards) -> str:
    if len(set(shards.marks())) > 1:
        raise BadInputError(
            f"the shards of {shards.path} are at different marks; resume its job first"
        )
    return str(shards.one(0, "origin"))


class ShardedTable(CtrTable):
    """A CTR table in several stores, each with an actor of its own. Trainers share it by pickling.

    Args:
        path: A directory, which each node may have on a disk of its own.
        shards: By default the stored number, or one for each node.
        memory: The budget of each shard. By default a node's shards share a quarter of its memory.
        threads: Those of each shard. By default a node's shards share its cores.
        create: Whether a missing table is created.
        keep_state_dicts: As for `emberkv.open`.
        options: As for `Store.ctr`.
    """

    def __init__(
        self,
        path: StrPath,
        shards: int | None = None,
        *,
        memory: int | str | None = None,
        threads: int | None = None,
        create: bool = True,
        keep_state_dicts: int | None = 8,
        **options: Any,
    ) -> None:
        resources = {"memory": memory, "threads": threads}
        self._open(path, shards, options, resources, keep_state_dicts, may_create=create)

    def _open(
        self,
        path: StrPath,
        count: int | None,
        options: dict[str, Any],
        resources: dict[str, Any],
        keep_state_dicts: int | None = 8,
        *,
        may_create: bool = True,
        fill: Callable[[Shards], int] | None = None,
    ) -> None:
        if count is not None and not 1 <= whole_number(count, "shards", 32) <= _MOST_SHARDS:
            raise BadInputError(f"shards must be from 1 to {_MOST_SHARDS}, not {count}")
        path, chosen = Path(path).expanduser().absolute(), as_json(options)
        _native.Router(chosen, 1)
        with turn_to_open(path):
            layout = Layout(
                path, count, options, resources, may_create=may_create, may_exist=not fill
            )
            try:
                _begin(layout, options, fill)
            except BaseException:
                layout.abandon()
                raise
        rows = Rows(layout.shards, layout.shards.one(0, "read", "options"))
        self._attach(Stores(layout.shards, keep_state_dicts), rows)
        self._is_ours = path in owned

    def _attach(self, stores: Stores, rows: Rows) -> None:
        super().__init__(cast(Store, stores), stores.path.name, cast(_native.Rows, rows))
        self._shards, self._is_ours = stores._shards, False

    def __reduce__(self) -> Any:
        return _attached, (self.store, self._native)

    @property
    def shards(self) -> int:
        """How many there are."""
        return self._shards.count

    def cancel_pass(self) -> bool:
        """Stops the pass over this table, whoever began it. Returns whether there was one."""
        return any(self._shards.all("cancel"))

    def remove_policy(self, name: str) -> None:
        """A sharded table has no policies."""
        raise NotFoundError(f"{self.store.path} has no policy `{name}`")

    @classmethod
    def _filled(
        cls,
        path: StrPath,
        count: int | None,
        resources: dict[str, Any],
        origin: str,
        deliver: Callable[[list[Any]], int],
    ) -> Self:
        def fill(shards: Shards) -> int:
            shards.all("adopt", origin)
            return deliver(shards.actors)

        table = cls.__new__(cls)
        table._open(path, count, json.loads(origin)["options"], resources, fill=fill)
        return table

    @classmethod
    def from_table(
        cls,
        table: CtrTable,
        path: StrPath,
        shards: int | None = None,
        *,
        memory: int | str | None = None,
        threads: int | None = None,
    ) -> Self:
        """A new table at `path`, with the rows, day, mark and options of `table`, bit for bit.

        Nothing may write to `table` meanwhile. To those who follow its saves, the copy is another table.
        """
        resources = {"memory": memory, "threads": threads}
        if isinstance(table, ShardedTable):
            old = table._shards
            origin = _origin(old)
            return cls._filled(
                path, shards, resources, origin, lambda new: sum(old.all("send", new))
            )
        piece = _native.Piece(table._native)
        return cls._filled(path, shards, resources, piece.origin(), lambda new: send(piece, new))

    def reshard(self, path: StrPath, shards: int, **resources: Any) -> Self:
        """A copy with another number of shards; see :meth:`from_table`."""
        return self.from_table(self, path, shards, **resources)

    def to_table(self, store: Store, name: str) -> CtrTable:
        """A copy in the new table `name` of a single store; see :meth:`from_table`."""
        if any(table["name"] == name for table in store.stats()["tables"]):
            raise BadInputError(f"table `{name}` exists already")
        shards, reading = self._shards, uuid.uuid4().hex
        origin = _origin(shards)
        table = store.ctr(name, **json.loads(origin)["options"])
        try:
            piece = _native.Piece(table._native)
            piece.adopt(origin)
            for number, parcel in enumerate(shards.all("read_on", reading, "parcels")):
                while parcel:
                    piece.receive(parcel[1])
                    parcel = shards.one(number, "read_on", reading, None)
        except BaseException:
            store.drop_table(name)
            raise
        finally:
            shards.all("end_reading", reading)
        store.commit()
        return table

    def close(self) -> None:
        """Commits. In the process that opened it first, this also ends the actors."""
        if self._shards.actors and self._is_ours:
            try:
                self._shards.all("close")
            finally:
                stop(self._shards)
        elif self._shards.actors:
            self.store.commit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _attached(stores: Stores, rows: Rows) -> ShardedTable:
    table = ShardedTable.__new__(ShardedTable)
    table._attach(stores, rows)
    return table
