"""Encoding frames as matrices, and comparing and cleaning them, by Apache SystemDS's rules.

A frame is given as pandas, polars or pyarrow data, or as the path of a file. A result is in the same
library, or else a :class:`Frame`. For scikit-learn there is :class:`emberkv.sklearn.FrameEncoder`.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, Unpack

from . import _native
from ._arguments import StrPath, whole_number
from ._cache import Cache
from ._frames import Frame, as_frame, as_input, as_library, like
from ._matrices import Layout, as_matrix, as_reading, handed_over
from ._traced import Matrix

__all__ = [
    "Encoder",
    "Frame",
    "apply",
    "compare",
    "decode",
    "detect_schema",
    "drop_invalid",
    "encode",
    "read",
    "write",
]

Spec: TypeAlias = Mapping[str, Any] | StrPath


def _threads(threads: int | None) -> int:
    return (
        max(1, whole_number(threads, "threads", 10)) if threads is not None else os.cpu_count() or 1
    )


def _json(spec: Spec) -> str:
    if isinstance(spec, Mapping):
        return json.dumps(dict(spec), default=lambda value: value.tolist())
    is_text = isinstance(spec, str) and spec.lstrip().startswith("{")
    return str(spec) if is_text else Path(spec).read_text("utf-8-sig")


def _restore(spec: str, head: Frame, metadata: Frame, library: str) -> "Encoder":
    return Encoder(_native.Input(head._native).encoder(spec, metadata._native), spec, library)


class Encoder:
    """What :func:`encode` has learnt. It can be pickled."""

    def __init__(self, native: _native.Encoder, spec: str, library: str) -> None:
        self._native, self._spec, self._library = native, spec, library

    @property
    def metadata(self) -> Frame:
        """SystemDS's metadata frame."""
        return Frame._of(self._native.metadata())

    @property
    def names(self) -> list[str]:
        """A name for each column of the matrix."""
        return self._native.names()

    def apply(
        self,
        data: Any,
        *,
        sparse: bool = False,
        threads: int | None = None,
        **layout: Unpack[Layout],
    ) -> Any:
        """The matrix of more data. If both frames have names, its columns are found by name."""
        source = as_input(data, layout, has_header=self._native.has_names())
        return handed_over(self._native.apply(source, sparse, _threads(threads)), sparse)

    def decode(self, matrix: Any, *, threads: int | None = None) -> Any:
        """The frame that a matrix stands for, in the library that was encoded."""
        is_path = isinstance(matrix, str | os.PathLike)
        cells = _native.Matrix.read(matrix, as_reading({})) if is_path else as_matrix(matrix)
        return like(self._native.decode(cells, _threads(threads)), self._library)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._spec, Frame._of(self._native.head()), self.metadata, self._library)


def encode(
    data: Any,
    spec: Spec,
    *,
    sparse: bool = False,
    cache: Cache | None = None,
    threads: int | None = None,
    **layout: Unpack[Layout],
) -> tuple[Any, Encoder]:
    """Learns from `data` what `spec` asks for, and returns its matrix and the encoder.

    The matrix is an array, or with `sparse` a `csr_array`. With a `cache` it is a traced
    :class:`emberkv.Matrix`, and columns that were encoded alike before are reused.
    """
    source, text = as_input(data, layout), _json(spec)
    if cache is None:
        cells, encoder = source.encode(text, sparse, _threads(threads))
        return handed_over(cells, sparse), Encoder(encoder, text, as_library(data))
    traced, encoder = source.encode_in(cache._native, text, sparse)
    cache._after_write()
    return Matrix(cache, traced), Encoder(encoder, text, as_library(data))


def _metadata(metadata: Any) -> _native.Frame:
    if isinstance(metadata, Encoder):
        return metadata._native.metadata()
    return as_input(metadata, {}, has_header=True).read(1)


def apply(
    data: Any,
    spec: Spec,
    metadata: Any,
    *,
    sparse: bool = False,
    threads: int | None = None,
    **layout: Unpack[Layout],
) -> Any:
    """The matrix of `data`, by a metadata frame, file or encoder. Nothing is learnt."""
    source, text = as_input(data, layout), _json(spec)
    encoder = Encoder(source.encoder(text, _metadata(metadata)), text, as_library(data))
    return encoder.apply(data, sparse=sparse, threads=threads, **layout)


def decode(matrix: Any, spec: Spec, metadata: Any, *, threads: int | None = None) -> Any:
    """The frame that a matrix stands for: tokens, the middles of bins, buckets and numbers."""
    frame = Frame._of(_metadata(metadata))
    library = metadata._library if isinstance(metadata, Encoder) else as_library(metadata)
    return _restore(_json(spec), frame, frame, library).decode(matrix, threads=threads)


def compare(
    comparison: str, left: Any, right: Any, *, threads: int | None = None, **layout: Unpack[Layout]
) -> Any:
    """A frame of booleans, by `"eq"`, `"ne"`, `"lt"`, `"le"`, `"gt"`, `"ge"` or their signs."""
    a, b = (as_input(side, layout).read(_threads(threads)) for side in (left, right))
    return like(a.compare(comparison, b, _threads(threads)), as_library(left), left)


def detect_schema(data: Any, *, threads: int | None = None, **layout: Unpack[Layout]) -> list[str]:
    """The name of each column's type, with `·n` after it if cells are missing."""
    return as_input(data, layout).detect_schema(_threads(threads))


def drop_invalid(
    data: Any, schema: Sequence[str] | Any, *, threads: int | None = None, **layout: Unpack[Layout]
) -> Any:
    """A copy in which cells that do not fit the names of types in `schema` are missing."""
    names = schema if isinstance(schema, list | tuple) else as_input(schema, {}).as_schema()
    frame = as_input(data, layout).read(_threads(threads))
    return like(frame.drop_invalid(names, _threads(threads)), as_library(data), data)


def read(path: StrPath, *, threads: int | None = None, **layout: Unpack[Layout]) -> Frame:
    """A CSV, text cell, SystemDS binary, Parquet or Arrow file."""
    return Frame._of(as_input(path, layout).read(_threads(threads)))


def write(data: Any, path: StrPath, *, format: str | None = None) -> None:
    """Writes a file whole or not at all, in `format` or else as its extension says."""
    as_frame(data).write(path, format)
