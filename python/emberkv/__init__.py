"""An embedded, tiered key-value store for embedding tables larger than RAM.

Start with :func:`open`. The PyTorch modules are in :mod:`emberkv.torch`.
"""

from ._clicks import read_clicks
from ._errors import (
    BadInputError,
    ClosedError,
    CorruptError,
    Error,
    LockedError,
    NotFoundError,
    VersionError,
)
from ._jobs import Exported, Imported, Report, Trained
from ._keyed import Batch, Table
from ._keys import keys
from ._native import VERSION
from ._rows import CtrTable, EmbeddingTable, RowTable
from ._store import Store, open, tags

__version__ = VERSION

__all__ = [
    "BadInputError",
    "Batch",
    "ClosedError",
    "CorruptError",
    "CtrTable",
    "EmbeddingTable",
    "Error",
    "Exported",
    "Imported",
    "LockedError",
    "NotFoundError",
    "Report",
    "RowTable",
    "Store",
    "Table",
    "Trained",
    "VersionError",
    "keys",
    "open",
    "read_clicks",
    "tags",
]
