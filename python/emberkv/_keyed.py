"""Tables of values under keys of bytes, in order of key."""

import itertools
from collections.abc import Callable, ItemsView, Iterator, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

import msgpack
import numpy as np
from numpy.typing import NDArray

from ._errors import BadInputError
from ._jobs import BaseTable
from ._native import Keyed

if TYPE_CHECKING:
    from ._store import Store

V = TypeVar("V")
Key: TypeAlias = bytes | str
Stored: TypeAlias = bytes | NDArray[np.uint8]


def as_key(key: Key) -> bytes:
    if isinstance(key, bytes):
        return key
    if isinstance(key, str):
        return key.encode()
    if isinstance(key, bytearray | memoryview):
        return bytes(key)
    raise TypeError(f"a key must be bytes or str, not {type(key).__name__}")


class Table(BaseTable, MutableMapping[Key, V]):
    """A mapping that is kept in order of key. Any number of threads may use it at once.

    A key is up to 1 KiB of bytes, and a str stands for its UTF-8. A write is visible at once, and
    durable after the store's next commit. Iteration shows the table as it was when it began.
    """

    _native: Keyed

    def __init__(self, store: "Store", name: str, native: Keyed) -> None:
        super().__init__(store, name)
        self._native = native

    def _encode(self, value: Any) -> Stored:
        if isinstance(value, bytes):
            return value
        try:
            view = memoryview(value)
        except TypeError:
            raise TypeError(f"a value must be bytes-like, not {type(value).__name__}") from None
        return np.frombuffer(view, np.uint8) if view.c_contiguous else view.tobytes()

    def _decode(self, stored: bytes) -> Any:
        return stored

    def __getitem__(self, key: Key) -> V:
        stored = self._native.get(as_key(key))
        if stored is None:
            raise KeyError(key)
        value: V = self._decode(stored)
        return value

    def get(self, key: Key, default: Any = None) -> Any:
        """The value of `key`, or else `default`."""
        stored = self._native.get(as_key(key))
        return default if stored is None else self._decode(stored)

    def __contains__(self, key: Any) -> bool:
        return self._native.get(as_key(key)) is not None

    def __setitem__(self, key: Key, value: V) -> None:
        self._native.put(as_key(key), self._encode(value))

    def __delitem__(self, key: Key) -> None:
        if not self._native.delete(as_key(key)):
            raise KeyError(key)

    def __len__(self) -> int:
        """Unless the table has just been compacted, this reads every key."""
        return self._native.len()

    def __bool__(self) -> bool:
        return not self._native.is_empty()

    def __iter__(self) -> Iterator[bytes]:
        scan = self._native.scan(None, b"", None, False)
        return (key for key, _ in itertools.chain.from_iterable(iter(scan.take, [])))

    def _scan(
        self, prefix: bytes | None, start: bytes, stop: bytes | None
    ) -> Iterator[tuple[bytes, V]]:
        chunks = iter(self._native.scan(prefix, start, stop, True).take, [])
        return ((key, self._decode(stored)) for chunk in chunks for key, stored in chunk)

    def range(self, start: Key = b"", stop: Key | None = None) -> Iterator[tuple[bytes, V]]:
        """The keys from `start` up to but not including `stop`, with their values."""
        return self._scan(None, as_key(start), None if stop is None else as_key(stop))

    def prefix(self, prefix: Key) -> Iterator[tuple[bytes, V]]:
        """The keys that start with `prefix`, with their values."""
        return self._scan(as_key(prefix), b"", None)

    def items(self) -> ItemsView[Key, V]:
        """The keys and values."""
        return _Items(self)

    def values(self) -> ValuesView[V]:
        """The values."""
        return _Values(self)

    def batch(self) -> "Batch[V]":
        """Starts writes that take effect together, when its `with` block ends without an error."""
        return Batch(self)

    def update(self, other: Any = (), /, **named: V) -> None:
        """Sets many values in one batch."""
        with self.batch() as batch:
            pairs = other.items() if hasattr(other, "items") else other
            for key, value in itertools.chain(pairs, named.items()):
                batch[key] = value

    def clear(self) -> None:
        """Deletes every value in one batch."""
        self._native.apply([(key, None) for key in self])

    def modify(self, key: Key, change: Callable[[V | None], V | None]) -> None:
        """Replaces a value with `change(value)`, with no other write in between.

        None stands for no value, both ways. `change` must not use a store.
        """

        def on_stored(stored: bytes | None) -> Stored | None:
            value = change(None if stored is None else self._decode(stored))
            return None if value is None else self._encode(value)

        self._native.modify(as_key(key), on_stored)


class PackedTable(Table[Any]):
    """Plain Python data as MessagePack, which Rust reads through serde."""

    def _encode(self, value: Any) -> Stored:
        try:
            stored = msgpack.packb(value)
            # A tuple as a dict's key would be stored, and could then not be read.
            self._decode(stored)
        except (OverflowError, ValueError) as error:
            raise BadInputError(f"the value does not fit MessagePack: {error}") from None
        return stored

    def _decode(self, stored: bytes) -> Any:
        return msgpack.unpackb(stored, strict_map_key=False)


class _Items(ItemsView[Key, V]):
    _mapping: Table[V]

    def __iter__(self) -> Iterator[tuple[Key, V]]:
        return self._mapping.range()


class _Values(ValuesView[V]):
    _mapping: Table[V]

    def __iter__(self) -> Iterator[V]:
        return (value for _, value in self._mapping.range())


class Batch(Generic[V]):
    """Puts and deletes that readers, and a crash, see all or none of. A later one of a key wins."""

    def __init__(self, table: Table[V]) -> None:
        self._table = table
        self._writes: list[tuple[bytes, bytes | None]] = []

    def __setitem__(self, key: Key, value: V) -> None:
        # The caller may fill the same buffer again before the batch is applied.
        self._writes.append((as_key(key), bytes(self._table._encode(value))))

    def __delitem__(self, key: Key) -> None:
        self._writes.append((as_key(key), None))

    def apply(self) -> None:
        """Makes the writes so far take effect."""
        self._table._native.apply(self._writes)
        self._writes = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.apply()
