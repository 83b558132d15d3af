"""What is done to a store that is not open."""

import json
from pathlib import Path
from typing import Any

from . import _native
from ._arguments import StrPath


def check(path: StrPath) -> dict[str, Any]:
    """Reads all of a store, and changes nothing. `damage` in the result lists the damaged files."""
    report: dict[str, Any] = json.loads(_native.check(Path(path).expanduser()))
    return report


def repair(path: StrPath, *, to: StrPath) -> dict[str, Any]:
    """Rebuilds a store in a new directory. `losses` and `lost_tags` in the result say what is gone."""
    report: dict[str, Any] = json.loads(
        _native.repair(Path(path).expanduser(), Path(to).expanduser())
    )
    for loss in report["losses"]:
        loss["lost_keys"] = [bytes(key) for key in loss["lost_keys"]]
        loss["lost_ranges"] = [
            (bytes(start), end and bytes(end)) for start, end in loss["lost_ranges"]
        ]
    return report


def drain(path: StrPath, data_dir: StrPath) -> int:
    """Moves a store's files off one of its data directories. Returns the bytes moved."""
    return _native.drain(Path(path).expanduser(), Path(data_dir).expanduser())
