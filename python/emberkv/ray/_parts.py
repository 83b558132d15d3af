"""The rectangles of a federated frame or matrix: where they lie, and that they tile the whole."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import _store
from .._arguments import StrPath
from .._errors import BadInputError, LockedError, NotFoundError
from .._frames import Frame, as_input
from .._matrices import Layout
from ._cluster import place, survey

# Parts may share a store, which one of them has open at a time.
_STORE_PATIENCE = 30


@dataclasses.dataclass(frozen=True)
class Part:
    """A rectangle of a frame, in a file or a store that some node can read.

    Attributes:
        path: The file, or the store.
        rows: Its rows of the whole, counted from 0.
        cols: Its columns of the whole.
        table: For a store, its table of frames.
        name: For a store, the frame's name there.
        node: The id of the node to read it on. By default one of those that have the path.
        layout: What to take the file for, as in `emberkv.frame.read`.
    """

    path: StrPath
    rows: range
    cols: range
    table: str | None = None
    name: str | None = None
    node: str | None = None
    layout: Layout = dataclasses.field(default_factory=Layout)


@dataclasses.dataclass(frozen=True)
class Tile:
    """A rectangle on a node. `cells` is a `Part`, or a result in that node's object store."""

    cells: Any
    rows: range
    cols: range
    node: str


def _exist(paths: list[Path]) -> list[bool]:
    return [path.exists() for path in paths]


def locate(parts: Sequence[Part]) -> list[Tile]:
    check_tiling(parts)
    paths = [Path(part.path).expanduser().absolute() for part in parts]
    nodes = survey(paths[0], functools.partial(_exist, paths))
    candidates = [
        [at for at, node in enumerate(nodes) if node.found[number] and part.node in (None, node.id)]
        for number, part in enumerate(parts)
    ]
    if not all(candidates):
        raise NotFoundError(f"no node that may read {paths[candidates.index([])]} has it")
    return [
        Tile(dataclasses.replace(part, path=path), part.rows, part.cols, home.id)
        for part, path, home in zip(parts, paths, place(nodes, candidates), strict=True)
    ]


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def bands(rectangles: Sequence[Any], rows: range) -> Iterator[tuple[range, list[Any]]]:
    """Cuts `rows` wherever a rectangle starts or ends. Gives those in each band, from left to right."""
    edges = {
        edge for each in rectangles for edge in (each.rows.start, each.rows.stop) if edge in rows
    }
    for top, bottom in itertools.pairwise(sorted({rows.start, rows.stop} | edges)):
        inside = (each for each in rectangles if top in each.rows)
        yield range(top, bottom), sorted(inside, key=lambda each: each.cols.start)


def shape_of(rectangles: Sequence[Any]) -> tuple[int, int]:
    return max(each.rows.stop for each in rectangles), max(each.cols.stop for each in rectangles)


def check_tiling(parts: Sequence[Part]) -> None:
    if not parts:
        raise BadInputError("a federated frame needs a part")
    for part in parts:
        for span in (part.rows, part.cols):
            if not isinstance(span, range) or span.step != 1 or span.start < 0 or not span:
                raise BadInputError(f"{part.path}: {span!r} is not a range such as range(0, 100)")
    rows, cols = shape_of(parts)
    for band, inside in bands(parts, range(rows)):
        starts = [*(part.cols.start for part in inside), cols]
        for at, (end, start) in enumerate(
            zip([0, *(p.cols.stop for p in inside)], starts, strict=True)
        ):
            if end < start:
                raise BadInputError(f"no part has rows {band} of columns {range(end, start)}")
            if end > start:
                raise BadInputError(
                    f"{inside[at - 1].path} and {inside[at].path} overlap in rows {band}"
                )


def _from_store(part: Part) -> Frame:
    deadline = time.monotonic() + _STORE_PATIENCE
    while True:
        may_wait = time.monotonic() < deadline
        waiting = contextlib.suppress(LockedError) if may_wait else contextlib.nullcontext()
        with waiting, _store.open(part.path, create=False, run_policies=False) as store:
            is_there = any(table["name"] == part.table for table in store.stats()["tables"])
            if not is_there or str(part.name) not in store.frames(str(part.table)):
                raise NotFoundError(f"{part.path} has no frame {part.name!r} in {part.table!r}")
            return store.frames(str(part.table))[str(part.name)]


def load(cells: Part | Frame) -> Frame:
    """The frame of a tile, on its node."""
    if isinstance(cells, Frame):
        return cells
    is_file = cells.table is None and cells.name is None
    frame = Frame._of(as_input(cells.path, cells.layout).read(1)) if is_file else _from_store(cells)
    if frame.shape != (len(cells.rows), len(cells.cols)):
        raise BadInputError(
            f"{cells.path} has {frame.shape[0]} × {frame.shape[1]} cells, and its ranges have "
            f"{len(cells.rows)} × {len(cells.cols)}"
        )
    return frame
