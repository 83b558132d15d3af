"""The optimizer, which pushes gradients to the tables that apply them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._errors import BadInputError
from .._rows import CtrTable, RowTable
from ._gradients import TouchedRows, merged


def dense_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """The parameters of `model` that are not in a store."""
    return (each for each in model.parameters() if not isinstance(each, TouchedRows))


def _usual_rate(table: RowTable) -> float:
    return float(table.options["embedx_sgd.learning_rate" if isinstance(table, CtrTable) else "lr"])


class Optimizer(torch.optim.Optimizer):
    """Steps the rows of a model's emberkv modules, by the rule that each table was made with.

    A step adds up the gradients of each id since the last one, and pushes them once. Each table
    is a parameter group, whose `"lr"` a scheduler can set.

    Args:
        model: A module, or parameters. Those that are not emberkv's are left to `dense`.
        dense: The optimizer of the other parameters, which may have been given all of
            `model.parameters()`. Its groups become the first of this one's, so that one step,
            scheduler, `GradScaler` and `state_dict()` cover both.
        lr: The rate for rows. By default each table's own.
    """

    def __init__(
        self,
        model: torch.nn.Module | Iterable[torch.Tensor],
        dense: torch.optim.Optimizer | None = None,
        *,
        lr: float | None = None,
    ) -> None:
        by_table: dict[tuple[int, str], list[TouchedRows]] = {}
        for rows in model.parameters() if isinstance(model, torch.nn.Module) else model:
            if isinstance(rows, TouchedRows):
                by_table.setdefault((id(rows.table.store), rows.table.name), []).append(rows)
        if not by_table:
            raise BadInputError("the model has no emberkv.torch.Embedding or EmbeddingBag")
        if dense is not None and not isinstance(dense, torch.optim.Optimizer):
            raise TypeError(f"dense must be an optimizer, not {dense!r}; name a rate as lr=")
        if isinstance(dense, torch.optim.LBFGS):
            raise BadInputError(
                "LBFGS evaluates a model many times in a step, so cannot be `dense`"
            )
        groups = [
            {"params": users, "lr": _usual_rate(users[0].table) if lr is None else lr}
            for users in by_table.values()
        ]
        # Some schedulers look for the dense optimizer's options in every group.
        super().__init__(groups, {} if dense is None else dense.defaults)
        for group in self.param_groups:
            group.update(dict.fromkeys(group.keys() & {"weight_decay", "momentum"}, 0))
        self.dense = dense
        if dense is not None:
            for group in dense.param_groups:
                _remove_rows(group, dense.state)
            self.param_groups[:0], self.state = dense.param_groups, dense.state

    def _table_groups(self) -> Iterator[dict[str, Any]]:
        return filter(_is_of_rows, self.param_groups)

    def _dense_groups(self) -> list[dict[str, Any]]:
        return [group for group in self.param_groups if not _is_of_rows(group)]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the rows and then the dense parameters. A non-finite gradient of a row is an
        error, and nothing is updated."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        due = []
        for group in self._table_groups():
            table = group["params"][0].table
            if pieces := [pushes for rows in group["params"] for pushes in rows.pending()]:
                due.append((table, pieces[0] if len(pieces) == 1 else merged(table, pieces), group))
        # The first table checks its own, before it changes anything.
        for table, pushes, _ in due[1:]:
            if not np.isfinite(pushes.values).all():
                raise BadInputError(f"a gradient for table {table.name!r} is not finite")
        for table, pushes, group in due:
            table.push(*pushes, lr=float(group["lr"]))
        self._discard()
        if self.dense is not None:
            self.dense.param_groups = self._dense_groups()
            self.dense.step()
        return loss

    def _discard(self) -> None:
        for group in self._table_groups():
            for rows in group["params"]:
                rows.discard()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forgets all gradients."""
        self._discard()
        super().zero_grad(set_to_none)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the rates, and the dense optimizer. The rows' state comes with the model's."""
        super().load_state_dict(state_dict)
        if self.dense is not None:
            self.dense.__setstate__({"state": self.state, "param_groups": self._dense_groups()})


def _is_of_rows(group: dict[str, Any]) -> bool:
    return bool(group["params"]) and isinstance(group["params"][0], TouchedRows)


def _remove_rows(group: dict[str, Any], state: dict[torch.Tensor, Any]) -> None:
    stays = [not isinstance(each, TouchedRows) for each in group["params"]]
    for rows in (each for each in group["params"] if isinstance(each, TouchedRows)):
        state.pop(rows, None)
    for key in {"params", "param_names"} & group.keys():
        group[key] = [each for each, kept in zip(group[key], stays, strict=True) if kept]


def _refuse_rows(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Another optimizer would seem to train the rows, and would not."""
    held = (each for group in optimizer.param_groups for each in group["params"])
    if not isinstance(optimizer, Optimizer) and any(isinstance(each, TouchedRows) for each in held):
        raise BadInputError(
            f"{type(optimizer).__name__} cannot step rows that are in a store. Wrap it, as in "
            "emberkv.torch.Optimizer(model, optimizer), or give it "
            "emberkv.torch.dense_parameters(model) and step an emberkv.torch.Optimizer(model) too"
        )


register_optimizer_step_pre_hook(_refuse_rows)
