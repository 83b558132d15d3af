"""Finding a table's shards on the cluster, or making them, and starting their actors.

Shard i of n is the directory `shard-i-of-n` in the table's path, on one node's disk or on a shared one.
"""

import contextlib
import functools
import re
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray

from .._errors import BadInputError, NotFoundError
from . import _shard
from ._cluster import LostShardError, Node, connect, get, on_node, place, run, survey
from ._rows import Shards

_NAMESPACE = "emberkv"
_actor: Any = ray.remote(_shard.Shard)
# The actors that this process started, which live while it holds them.
owned: dict[Path, Shards] = {}


class _Turn:
    """Its name is a lock."""


_turn: Any = ray.remote(_Turn)


@contextlib.contextmanager
def turn_to_open(path: Path) -> Iterator[None]:
    connect()
    while True:
        with contextlib.suppress(ray.exceptions.ActorAlreadyExistsError):
            turn = _turn.options(name=f"opening {path}", namespace=_NAMESPACE, num_cpus=0).remote()
            break
        time.sleep(0.1)
    try:
        yield
    finally:
        ray.kill(turn)


def _names_in(path: Path) -> list[str]:
    return sorted(entry.name for entry in path.iterdir()) if path.is_dir() else []


def _folder(path: Path, number: int, count: int) -> Path:
    return path / f"shard-{number}-of-{count}"


def _stored_count(path: Path, nodes: list[Node]) -> int | None:
    names = {name for node in nodes for name in node.found if not name.startswith(".")}
    matches = [re.fullmatch(r"shard-\d+-of-(\d+)", name) for name in names]
    counts = {match and int(match[1]) for match in matches}
    if len(counts) > 1 or None in counts:
        raise BadInputError(f"{path} holds other files; name a new or empty directory")
    return counts.pop() if counts else None


class Layout:
    """The shards at a path. `is_new` says that they were just made, and `is_ours` that it started them."""

    def __init__(
        self,
        path: Path,
        count: int | None,
        options: dict[str, Any],
        resources: dict[str, Any],
        *,
        may_create: bool = True,
        may_exist: bool = True,
    ) -> None:
        nodes = survey(path, functools.partial(_names_in, path))
        stored = _stored_count(path, nodes)
        if stored is None and not may_create:
            raise NotFoundError(f"no node has a sharded table at {path}")
        if stored is not None and not may_exist:
            raise BadInputError(f"there is a table at {path} already")
        if stored is not None and count not in (None, stored):
            raise BadInputError(f"{path} has {stored} shards, not {count}; `reshard` changes that")
        count = stored or count or len(nodes)
        self.folders = [_folder(path, number, count) for number in range(count)]
        self.is_new, self.is_ours = stored is None, False
        candidates = [
            [at for at, node in enumerate(nodes) if self.is_new or folder.name in node.found]
            for folder in self.folders
        ]
        if lost := [
            folder for folder, own in zip(self.folders, candidates, strict=True) if not own
        ]:
            raise LostShardError(
                f"no node has {lost[0]}; bring its node back, or import a save into a new table"
            )
        self.homes = place(nodes, candidates)
        if self.is_new:
            self._on_homes(_shard.create, uuid.uuid4().hex, options)
        sharing = Counter(home.id for home in self.homes)
        actors = [
            self._actor(folder, home, sharing[home.id], resources)
            for folder, home in zip(self.folders, self.homes, strict=True)
        ]
        self.shards = Shards(path, actors)
        if self.is_ours:
            owned[path] = self.shards

    def _on_homes(self, function: Any, *arguments: Any) -> None:
        places = zip(self.homes, self.folders, strict=True)
        get([run(home.id, function, folder, *arguments) for home, folder in places])

    def _actor(self, folder: Path, home: Node, sharing: int, resources: dict[str, Any]) -> Any:
        try:
            return ray.get_actor(str(folder), _NAMESPACE)
        except ValueError:
            self.is_ours = True
        usual = {
            "memory": max(home.memory // 4 // sharing, 8 << 20),
            "threads": max(home.cores // sharing, 1),
        }
        chosen = usual | {name: value for name, value in resources.items() if value is not None}
        return _actor.options(
            name=str(folder),
            namespace=_NAMESPACE,
            num_cpus=0,
            max_restarts=-1,
            max_task_retries=-1,
            max_concurrency=8,
            **on_node(home.id),
        ).remote(folder, chosen)

    def abandon(self) -> None:
        """Undoes an open that has failed."""
        if self.is_ours:
            stop(self.shards)
        if self.is_new:
            self._on_homes(shutil.rmtree, True)


def stop(shards: Shards) -> None:
    actors, shards.actors = shards.actors, []
    owned.pop(shards.path, shards).actors = []
    for actor in actors:
        ray.kill(actor)
