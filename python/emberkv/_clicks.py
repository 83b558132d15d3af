"""Reading click logs."""

from collections.abc import Iterator, Sequence

import numpy as np

from ._arguments import Floats, Keys, StrPath, whole_number
from ._errors import BadInputError
from ._native import ClickLog


def read_clicks(
    path: StrPath,
    *,
    batch: int = 256,
    label: str | None = None,
    counts: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
) -> Iterator[tuple[Keys, Floats]]:
    """Batches of a Criteo- or Avazu-like log: keys of shape (batch, fields), and labels.

    The log is read as `emberkv train` reads it, and gives the same keys. `label`, `counts` and
    `ignore` name columns by header or by number from 1, where the defaults do not fit.
    """
    if whole_number(batch, "batch", 32) == 0:
        raise BadInputError("batch must be 1 or more")
    log = ClickLog(path, (label, counts, ignore))

    def batches() -> Iterator[tuple[Keys, Floats]]:
        while len((taken := log.take(batch))[1]):
            keys, clicks = taken
            yield keys.reshape(len(clicks), -1), clicks.astype(np.float32)

    return batches()
