"""The batches that a shard has taken since it last cleared this file.

A record is its length, a checksum, a batch number and its bytes. The file is written over, which is
cheaper than new pages, so the checksum is seeded with a generation that tells old records from new.
It is never synced: it outlives a process, and a power cut only ends it early.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path

from .._native import checksum

_HEADER = struct.Struct("<QQQ")


class Journal:
    def __init__(self, path: Path, generation: int) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        self.generation = generation
        self.size = 0

    def replay(self) -> Iterator[tuple[int, bytes]]:
        """Each whole record, and the number of the table's next batch when it was written."""
        end = os.fstat(self._file).st_size
        with open(self._file, "rb", closefd=False) as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                length, expected, batch = _HEADER.unpack(header)
                record = file.read(min(length, end))
                if self._checksum(batch, record) != expected:
                    return
                yield batch, record

    def append(self, batch: int, record: bytes) -> None:
        header = _HEADER.pack(len(record), self._checksum(batch, record), batch)
        at = self.size
        for piece in (memoryview(header), memoryview(record)):
            while piece:
                written = os.pwrite(self._file, piece, at)
                piece, at = piece[written:], at + written
        self.size = at

    def _checksum(self, batch: int, record: bytes) -> int:
        return checksum(record, self.generation) ^ batch

    def restart(self) -> None:
        self.generation, self.size = self.generation + 1, 0

    def close(self) -> None:
        os.ftruncate(self._file, 0)
        os.close(self._file)
