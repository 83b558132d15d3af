"""Opening a store, and what is done to it as a whole."""

import atexit
import contextlib
import datetime
import json
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from . import _native
from ._arguments import StrPath, as_json, as_resources, as_size, whole_number
from ._cache import Cache
from ._errors import BadInputError, ClosedError
from ._frames import FrameTable
from ._keyed import PackedTable, Table
from ._matrices import MatrixTable
from ._rows import CtrTable, EmbeddingTable

_open_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as stack:
        for store in list(_open_stores):
            stack.enter_context(contextlib.suppress(ClosedError))
            stack.callback(store.close)


class Store:
    """An open store; see :func:`open`.

    It commits and closes at the end of a `with` block, after an exception too. Otherwise it does
    so once it and its tables are garbage, or when the program ends.

    Attributes:
        path: Its directory.
        opened_at: The tag that it is a read-only view of, if any.
        keep_state_dicts: How many of the tags that `emberkv.torch` makes are kept.
    """

    def __init__(
        self, native: _native.Store, path: Path, opened_at: str | None, keep_state_dicts: int | None
    ) -> None:
        self._native = native
        self.path = path
        self.opened_at = opened_at
        self.keep_state_dicts = keep_state_dicts
        _open_stores.add(self)

    def embedding(self, name: str, **options: Any) -> EmbeddingTable:
        """Opens or creates a table of plain vectors.

        The main options are `dim`, `optimizer` (`"adagrad"`, `"rowwise_adagrad"`, `"adam"` or
        `"sgd"`), `lr` and `init_std`. One that is left out keeps its stored value.
        """
        return EmbeddingTable(self, name, self._native.rows("embedding", name, as_json(options)))

    def ctr(self, name: str, **options: Any) -> CtrTable:
        """Opens or creates a table of click-through rows.

        Options are Paddle's, as in `embedx_dim=8, embed_sgd={"rule": "adam"}`. One that is left
        out keeps its stored value.
        """
        return CtrTable(self, name, self._native.rows("ctr", name, as_json(options)))

    def table(self, name: str, *, ttl: float | datetime.timedelta | None = None) -> Table[bytes]:
        """Opens or creates a mapping of bytes. A value reads as absent `ttl` seconds after its put."""
        seconds = ttl.total_seconds() if isinstance(ttl, datetime.timedelta) else ttl
        return Table(self, name, self._native.keyed("bytes", name, as_json({"ttl": seconds})))

    def typed(self, name: str) -> Table[Any]:
        """Opens or creates a mapping of numbers, strings, bytes, lists and dicts, as MessagePack."""
        return PackedTable(self, name, self._native.keyed("serde", name, "{}"))

    def matrices(self, name: str) -> MatrixTable:
        """Opens or creates a mapping of names to matrices, of which a part can be read alone."""
        return MatrixTable(self, name, self._native.matrices(name))

    def frames(self, name: str) -> FrameTable:
        """Opens or creates a mapping of names to frames, of which a part can be read alone."""
        return FrameTable(self, name, self._native.frames(name))

    def cache(
        self,
        name: str,
        *,
        disk: int | str | None = None,
        reuse: str = "hybrid",
        wait: float | None = None,
    ) -> Cache:
        """Opens or creates a :class:`Cache` in this store, under its memory budget.

        Unlike one in a directory of its own, it is for this process alone.
        """
        disk = None if disk is None else as_size(disk, "disk")
        return Cache._in_store(
            self.path, self._native.cache(name, disk, {"reuse": reuse, "wait": wait})
        )

    def drop_table(self, name: str) -> None:
        """Deletes a table and commits."""
        self._native.drop_table(name)

    def commit(self) -> None:
        """Makes every finished call durable, against a kill or a power cut."""
        self._native.commit()

    def tag(self, name: str) -> None:
        """Commits, and keeps that commit of all row tables under `name`. This copies no rows."""
        self._native.tag(name)

    def snapshot(self, to: StrPath) -> None:
        """Commits, and copies the store to a new directory, by hard links where possible."""
        self._native.snapshot(Path(to).expanduser())

    def restore(self, name: str) -> None:
        """Returns every row table to a tag, drops those made since, and commits."""
        self._native.restore(name)

    def delete_tag(self, name: str) -> None:
        """Deletes a tag. Processes that have it open can go on reading it."""
        self._native.delete_tag(name)

    def tags(self, *, current: bool = False) -> list[str]:
        """The names of all tags, or of those that hold every row table just as it is now."""
        return self._native.current_tags() if current else tags(self.path)

    def stats(self) -> dict[str, Any]:
        """The memory and disks in use, and each table's size, hits, options, policies and passes."""
        stats: dict[str, Any] = json.loads(self._native.stats())
        return stats

    def close(self) -> None:
        """Commits and gives up the directory. Its tables then raise `ClosedError`."""
        _open_stores.discard(self)
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        at = "" if self.opened_at is None else f" at tag {self.opened_at!r}"
        return f"<emberkv.Store {str(self.path)!r}{at}>"

    def __reduce__(self) -> str:
        raise TypeError("a store has one owner; open a tag of it in another process")


def open(
    path: StrPath,
    *,
    memory: int | str | None = None,
    threads: int | None = None,
    policy: str = "cost",
    create: bool = True,
    tag: str | None = None,
    commit_every: float = 60.0,
    keep_state_dicts: int | None = 8,
    data_dirs: Sequence[StrPath] = (),
    run_policies: bool = True,
) -> Store:
    """Opens the store in the directory `path`.

    Args:
        memory: The budget, such as `"2GiB"`. By default a quarter of what the process may use.
        threads: The most that work on one batch or pass. By default one for each core.
            A small budget allows fewer.
        policy: What leaves memory first: `"cost"`, `"lru"` or `"dag-height"`.
        create: Whether a missing store is created.
        tag: Opens the store read-only, as it was at this tag. Any number of processes may.
        commit_every: The seconds between the commits that happen by themselves.
        keep_state_dicts: How many of the latest `state_dict()` tags stay. None keeps all.
        data_dirs: New directories, on other disks, to spread the data over. The store remembers them.
        run_policies: Whether this process runs the passes that are stored with the tables.
    """
    if keep_state_dicts is not None and whole_number(keep_state_dicts, "keep_state_dicts", 63) < 1:
        raise BadInputError("keep_state_dicts must be 1 or more, or None")
    if isinstance(data_dirs, str):
        raise TypeError("data_dirs must be a list of paths")
    how = {
        "create": create,
        "tag": tag,
        "commit_every": commit_every,
        "data_dirs": [Path(folder).expanduser() for folder in data_dirs],
        "run_policies": run_policies,
    }
    path = Path(path).expanduser().absolute()
    native = _native.Store(path, as_resources(memory, threads, policy), how)
    return Store(native, path, tag, keep_state_dicts)


def tags(path: StrPath) -> list[str]:
    """The names of the tags of the store at `path`, which may be open in another process."""
    return _native.tags_of(Path(path).expanduser())
