"""An embedded, tiered key-value store for embedding tables and cached results.

Start with :func:`open` or :class:`Cache`. The PyTorch modules are in :mod:`emberkv.torch`.
"""

from . import frame
from ._cache import Cache
from ._clicks import read_clicks
from ._errors import (
    BadInputError,
    CancelledError,
    ClosedError,
    CorruptError,
    Error,
    LockedError,
    NotFoundError,
    VersionError,
)
from ._frames import FrameTable
from ._jobs import Exported, Imported, Report, Trained
from ._keyed import Batch, Table
from ._keys import keys
from ._matrices import MatrixTable, read_matrix, write_matrix
from ._memoize import Memoized
from ._native import VERSION
from ._rescue import check, drain, repair
from ._rows import CtrTable, EmbeddingTable, RowTable
from ._store import Store, open, tags
from ._traced import Matrix, cbind, diag, rbind, solve

__version__ = VERSION

__all__ = [
    "BadInputError",
    "Batch",
    "Cache",
    "CancelledError",
    "ClosedError",
    "CorruptError",
    "CtrTable",
    "EmbeddingTable",
    "Error",
    "Exported",
    "FrameTable",
    "Imported",
    "LockedError",
    "Matrix",
    "MatrixTable",
    "Memoized",
    "NotFoundError",
    "Report",
    "RowTable",
    "Store",
    "Table",
    "Trained",
    "VersionError",
    "cbind",
    "check",
    "diag",
    "drain",
    "frame",
    "keys",
    "open",
    "rbind",
    "read_clicks",
    "read_matrix",
    "repair",
    "solve",
    "tags",
    "write_matrix",
]
