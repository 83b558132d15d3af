"""Frames and matrices whose rectangles stay on their nodes.

The functions with a leading underscore run on a tile's node, and its cells are their first argument.
"""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from .. import _native
from .._arguments import StrPath
from .._errors import BadInputError
from .._frames import Frame, as_input
from .._matrices import as_matrix, handed_over, write_matrix
from ..frame import Encoder, Spec, _json, _metadata
from ._cluster import get, run
from ._parts import Part, Tile, bands, load, locate, overlap, shape_of

Cells = Part | Frame


def _slice(cells: Cells, rows: range, cols: range) -> Frame:
    return Frame._of(load(cells)._native.slice((rows.start, rows.stop), (cols.start, cols.stop)))


def _grid(widths: list[int], *pieces: Frame) -> Frame:
    left = iter(pieces)
    return Frame._of(_native.Frame.grid([[next(left)._native for _ in range(n)] for n in widths]))


def _summarise(cells: Cells, corner: tuple[int, int], spec: str, head: Frame) -> bytes:
    return load(cells)._native.summarise(spec, head._native, corner)


def _omitted(cells: Cells, corner: tuple[int, int], encoder: Encoder) -> list[int]:
    return encoder._native.omitted(load(cells)._native, corner)


def _apply(
    cells: Cells, corner: tuple[int, int], encoder: Encoder, omitted: list[int], sparse: bool
) -> Any:
    matrix = encoder._native.apply_part(load(cells)._native, corner, omitted, sparse)
    return handed_over(matrix, sparse)


def _decode(matrix: Any, encoder: Encoder, cols: range) -> Frame:
    return Frame._of(encoder._native.decode_part(as_matrix(matrix), cols.start, cols.stop))


def _compare(cells: Cells, comparison: str, widths: list[int], *pieces: Frame) -> Frame:
    return Frame._of(load(cells)._native.compare(comparison, _grid(widths, *pieces)._native, 1))


def _drop_invalid(cells: Cells, schema: list[str]) -> Frame:
    return Frame._of(load(cells)._native.drop_invalid(schema, 1))


def _write(cells: Any, path: Path, is_matrix: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_matrix:
        write_matrix(cells, path)
    else:
        load(cells)._native.write(path, None)


def _made(function: Callable[..., Any], *arguments: Any) -> tuple[Any, None]:
    return function(*arguments), None


def _corner(tile: Tile) -> tuple[int, int]:
    return tile.rows.start, tile.cols.start


class _Tiled:
    def __init__(self, tiles: list[Tile]) -> None:
        self._tiles = tiles

    @classmethod
    def _of(cls, tiles: list[Tile], calls: Sequence[Sequence[Any]]) -> Self:
        """Runs a function and its arguments for each tile, and leaves the result on the tile's node."""
        pairs = zip(tiles, calls, strict=True)
        started = [run(tile.node, _made, *call, num_returns=2) for tile, call in pairs]
        get([ended for _, ended in started])
        made = cls.__new__(cls)
        made._tiles = [
            dataclasses.replace(t, cells=s[0]) for t, s in zip(tiles, started, strict=True)
        ]
        return made

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return shape_of(self._tiles)

    def write(self, folder: StrPath, *, format: str = "bin") -> list[Part]:
        """Has each node write its rectangles to a folder of its own, as `ROW-COL.format`."""
        folder, is_matrix = Path(folder).expanduser().absolute(), isinstance(self, FederatedMatrix)
        tiles = [tile for tile in self._tiles if tile.rows]
        paths = [folder / f"{tile.rows.start}-{tile.cols.start}.{format}" for tile in tiles]
        pairs = list(zip(tiles, paths, strict=True))
        get([run(tile.node, _write, tile.cells, path, is_matrix) for tile, path in pairs])
        return [Part(path, tile.rows, tile.cols, node=tile.node) for tile, path in pairs]


class FederatedFrame(_Tiled):
    """A frame whose `parts` tile it. Each call gives what `emberkv.frame` would for the whole.

    Results stay in the memory of the nodes that made them, until they are written or collected.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__(locate(parts))

    def _on_each(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return get([run(t.node, function, t.cells, _corner(t), *arguments) for t in self._tiles])

    @functools.cached_property
    def _head(self) -> Frame:
        """Its names and types, in which all parts of a column have to agree."""
        tiles = self._tiles
        heads = get([run(t.node, _slice, t.cells, range(0), range(len(t.cols))) for t in tiles])
        # With every row omitted, all tiles are at the top.
        top = {t.cols.start: h for t, h in zip(tiles, heads, strict=True) if t.rows.start == 0}
        whole = _grid([len(top)], *(top[start] for start in sorted(top)))
        for tile, head in zip(tiles, heads, strict=True):
            above = _slice(whole, range(0), tile.cols)._native
            has_other_names = head._native.has_names() and head._native.names() != above.names()
            if head._native.types() != above.types() or has_other_names:
                raise BadInputError(
                    f"the part at rows {tile.rows} has columns {head._native.names()} of types "
                    f"{head._native.types()}, and the first rows have {above.names()} of {above.types()}"
                )
        return whole

    def encode(self, spec: Spec, *, sparse: bool = False) -> tuple["FederatedMatrix", Encoder]:
        """Learns what `spec` asks for from the summaries of the parts, and has each part apply it."""
        text, head = _json(spec), self._head
        encoder = Encoder(head._native.learn(text, self._on_each(_summarise, text, head)), text, "")
        return self._encoded(encoder, sparse), encoder

    def apply(self, spec: Spec, metadata: Any, *, sparse: bool = False) -> "FederatedMatrix":
        """The matrix by a metadata frame, file or encoder. The columns have to be in its order."""
        text, head = _json(spec), self._head._native
        encoder = Encoder(_native.Input(head).encoder(text, _metadata(metadata)), text, "")
        if (names := encoder._native.head().names()) != head.names():
            raise BadInputError(f"the frame has columns {head.names()}, and the metadata {names}")
        return self._encoded(encoder, sparse)

    def _encoded(self, encoder: Encoder, sparse: bool) -> "FederatedMatrix":
        found = self._on_each(_omitted, encoder) if encoder._native.omits() else []
        omitted, starts = sorted({row for rows in found for row in rows}), encoder._native.starts()
        tiles, calls = [], []
        for tile in self._tiles:
            first, last = (
                bisect.bisect_left(omitted, edge) for edge in (tile.rows.start, tile.rows.stop)
            )
            rows = range(tile.rows.start - first, tile.rows.stop - last)
            tiles.append(
                Tile(None, rows, range(starts[tile.cols.start], starts[tile.cols.stop]), tile.node)
            )
            calls.append((_apply, tile.cells, _corner(tile), encoder, omitted[first:last], sparse))
        return FederatedMatrix._of(tiles, calls)

    def _pieces(self, rows: range, cols: range) -> tuple[Any, ...]:
        """The arguments of `_grid` for a rectangle. Each piece is cut on the node that has it."""
        widths, pieces, _ = [], [], self._head
        tiles = [tile for tile in self._tiles if overlap(tile.cols, cols)]
        for band, inside in bands(tiles, rows):
            widths.append(len(inside))
            for tile in inside:
                spans = ((band, tile.rows.start), (overlap(tile.cols, cols), tile.cols.start))
                own = (range(span.start - first, span.stop - first) for span, first in spans)
                pieces.append(run(tile.node, _slice, tile.cells, *own))
        return widths, *pieces

    def compare(self, comparison: str, other: "FederatedFrame") -> "FederatedFrame":
        """A frame of booleans, tiled as this one. The cells of `other` travel to the tiles they meet."""
        if (other.shape, other._head.shape) != (self.shape, self._head.shape):
            raise BadInputError(f"the frames have shapes {self.shape} and {other.shape}")
        tiles = [tile for tile in self._tiles if tile.rows]
        calls = [(_compare, t.cells, comparison, *other._pieces(t.rows, t.cols)) for t in tiles]
        return self._of(tiles, calls) if tiles else self

    def drop_invalid(self, schema: Sequence[str] | Any) -> "FederatedFrame":
        """A copy in which cells that do not fit the names of types in `schema` are missing."""
        names = schema if isinstance(schema, list | tuple) else as_input(schema, {}).as_schema()
        if len(names) != self._head.shape[1]:
            raise BadInputError(
                f"the schema has {len(names)} types, and the frame has {self.shape[1]} columns"
            )
        calls = [(_drop_invalid, t.cells, names[t.cols.start : t.cols.stop]) for t in self._tiles]
        return self._of(self._tiles, calls)

    def collect(self) -> Frame:
        """Brings all of it to this process."""
        widths, *pieces = self._pieces(*map(range, self.shape))
        return _grid(widths, *get(pieces)) if pieces else self._head


class FederatedMatrix(_Tiled):
    """What encoding a federated frame gives."""

    def decode(self, encoder: Encoder) -> FederatedFrame:
        """The frame that it stands for, on the same nodes."""
        col_at = {start: col for col, start in enumerate(encoder._native.starts())}
        edges = {edge for tile in self._tiles for edge in (tile.cols.start, tile.cols.stop)}
        if not edges <= col_at.keys() or max(edges) != max(col_at):
            raise BadInputError("the matrix does not have the columns that this encoder gives")
        tiles = [
            dataclasses.replace(tile, cols=range(col_at[tile.cols.start], col_at[tile.cols.stop]))
            for tile in self._tiles
        ]
        return FederatedFrame._of(tiles, [(_decode, t.cells, encoder, t.cols) for t in tiles])

    def collect(self) -> Any:
        """Brings all of it to this process, as an array or a `csr_array`."""
        pieces = get([tile.cells for tile in self._tiles])
        pairs = list(zip(self._tiles, pieces, strict=True))
        if isinstance(pieces[0], np.ndarray):
            whole = np.empty(self.shape)
            for tile, piece in pairs:
                whole[tile.rows.start : tile.rows.stop, tile.cols.start : tile.cols.stop] = piece
            return whole
        import scipy.sparse

        cells = [(piece.tocoo(), *_corner(tile)) for tile, piece in pairs]
        moved = [(own.data, own.row + top, own.col + left) for own, top, left in cells]
        values, rows, cols = map(np.concatenate, zip(*moved, strict=True))
        return scipy.sparse.csr_array((values, (rows, cols)), shape=self.shape)
