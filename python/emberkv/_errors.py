"""The exceptions. A refusal by the operating system is a plain `OSError` with its `errno`."""


class Error(Exception):
    """The base of emberkv's own exceptions."""


class BadInputError(Error, ValueError):
    """The request or its input is wrong. Nothing was changed."""


class NotFoundError(Error, FileNotFoundError, KeyError):
    """The store, table or tag does not exist."""


class CorruptError(Error, OSError):
    """Stored bytes are not the ones that were written."""


class LockedError(Error, BlockingIOError):
    """Another owner has the store open."""


class VersionError(Error, ValueError):
    """The data is in a format that this release does not know."""


class CancelledError(Error, RuntimeError):
    """Someone else stopped the pass."""


class ClosedError(Error, ValueError):
    """The store was closed, had a failed write, or was opened before a fork."""
