"""Ties a model's `state_dict()` to a tag of its store.

An entry holds the table's stamp and the number of the tag that was made for it. Any tag that has
the table at that stamp can restore it.
"""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from .._errors import BadInputError, NotFoundError
from .._rows import RowTable
from .._store import Store

ENTRY = "emberkv_tag"
_SAVED = "torch"
_RESCUED = "torch-unsaved"


def _name(series: str, number: int) -> str:
    return f"{series}-{number:06}"


def _numbers(series: str, names: list[str]) -> list[int]:
    found = (re.fullmatch(rf"{series}-(\d{{6}}|[1-9]\d{{6,17}})", name) for name in names)
    return sorted(int(match[1]) for match in found if match)


def _tag(store: Store, series: str) -> int:
    number = max(_numbers(series, store.tags()), default=0) + 1
    store.tag(_name(series, number))
    return number


def save(table: RowTable) -> torch.Tensor:
    store, stamp = table.store, table.stamp
    if store.opened_at is not None:
        number = max(_numbers(_SAVED, [store.opened_at]), default=0)
    else:
        numbers = _numbers(_SAVED, store.tags())
        # The modules of one model share a tag.
        if not numbers or _name(_SAVED, numbers[-1]) not in store.tags(current=True):
            numbers.append(_tag(store, _SAVED))
            for old in numbers[: -(store.keep_state_dicts or len(numbers))]:
                store.delete_tag(_name(_SAVED, old))
        number = numbers[-1]
    return torch.tensor([stamp - 2**64 * (stamp >= 2**63), number], dtype=torch.int64)


def load(table: RowTable, entry: torch.Tensor) -> None:
    if entry.dtype != torch.int64:
        raise BadInputError(f"{ENTRY} names a tag, and cannot be averaged or made {entry.dtype}")
    store, (stamp, number) = table.store, entry.tolist()
    if stamp % 2**64 == table.stamp:
        return
    wanted, holders = _name(_SAVED, number), table.tags_at(stamp % 2**64)
    if not holders:
        raise NotFoundError(
            f"no tag of {store.path} holds table {table.name!r} as this state_dict has it. "
            f"It was in {wanted!r}; either that was of another store or table, or it has been deleted "
            f"(keep_state_dicts is {store.keep_state_dicts})"
        )
    if store.opened_at is not None:
        raise BadInputError(
            f"the store is open at tag {store.opened_at!r}, and this state_dict is of {holders[0]!r}"
        )
    if not table.tags_at(table.stamp):
        rescued = _name(_RESCUED, _tag(store, _RESCUED))
        warnings.warn(
            f"table {table.name!r} had changes that no tag held. They are kept in the tag "
            f"{rescued!r}; delete_tag() frees its disk space",
            stacklevel=2,
        )
    table.restore(holders[0])


def tag_of(state_dict: Mapping[str, Any]) -> str:
    """The tag that a model's `state_dict()` made, for `emberkv.open(path, tag=…)`."""
    numbers = {int(entry[1]) for key, entry in state_dict.items() if key.endswith(ENTRY)}
    if len(numbers) != 1:
        raise BadInputError(f"the state_dict names {len(numbers)} tags of emberkv, not one")
    return _name(_SAVED, numbers.pop())
