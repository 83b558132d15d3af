"""Joining a cluster, looking at its nodes, placing work on them and getting results back."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayTaskError

from .. import _native
from .._errors import BadInputError, Error


class LostShardError(Error, ConnectionError):
    """A shard's node or files are gone."""


class Node(NamedTuple):
    id: str
    cores: int
    memory: int
    free_memory: float
    free_disk: float
    load: float
    # What the caller asked to have looked up there.
    found: Any


def connect() -> None:
    if ray.is_initialized():
        return
    try:
        ray.init(address=os.environ.get("RAY_ADDRESS", "auto"))
    except ConnectionError:
        if "RAY_ADDRESS" in os.environ:
            raise
        ray.init(address="local", _node_ip_address="127.0.0.1", include_dashboard=False)


def get(results: Any) -> Any:
    """`ray.get`, which raises what the other side raised."""
    try:
        return ray.get(results)
    except RayTaskError as error:
        if isinstance(error.cause, Error | OSError | TypeError):
            raise error.cause from None
        raise


def on_node(node: str) -> dict[str, Any]:
    """The options that keep an actor or task on a node."""
    strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    return {"scheduling_strategy": strategy}


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


_task: Any = ray.remote(_call)


def run(node: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Starts `function` on a node. It claims no core, as trainers may have claimed them all."""
    return _task.options(num_cpus=0, **on_node(node), **options).remote(function, *arguments)


def _look(node: str, path: Path, find: Callable[[], Any]) -> Node:
    cores, (memory, free) = os.cpu_count() or 1, _native.memory()
    disk = shutil.disk_usage(next(place for place in [path, *path.parents] if place.exists()))
    return Node(node, cores, memory, free, disk.free, os.getloadavg()[0] / cores, find())


def survey(path: Path, find: Callable[[], Any]) -> list[Node]:
    """Each live node, with its room at `path` and what `find` returns there."""
    connect()
    alive = [node["NodeID"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    nodes: list[Node] = get([run(node, _look, node, path, find) for node in alive])
    return nodes


def place(nodes: Sequence[Node], candidates: Sequence[Sequence[int]]) -> list[Node]:
    """One of its candidates for each task, by free memory, free disk and load."""
    memory = max(node.free_memory for node in nodes) or 1
    disk = max(node.free_disk for node in nodes) or 1
    rooms = [min(n.free_memory / memory, n.free_disk / disk) / (1 + n.load) for n in nodes]
    chosen = _native.place(candidates, rooms)
    if (chosen < 0).any():
        raise BadInputError("no node that could take the work has any free memory and disk")
    return [nodes[at] for at in chosen]
