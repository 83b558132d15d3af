"""How rows enter autograd, and where their gradients wait for the next step."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from .._arguments import Floats, Keys
from .._errors import BadInputError
from .._rows import CtrTable, RowTable

# A CTR pull starts with show and click, and a CTR push with slot, show and click.
CTR_PULL_COUNTS = 2
CTR_PUSH_COUNTS = 3


class Pushes(NamedTuple):
    keys: Keys
    values: Floats


def merged(table: RowTable, pieces: Sequence[Pushes]) -> Pushes:
    whole = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
    return Pushes(*table.merge_repeats(*whole))


def _with_counts(counts: Floats | None, gradient: torch.Tensor) -> Floats:
    values = gradient.detach().to("cpu", torch.float32).contiguous().numpy()
    return values if counts is None else np.concatenate([counts, values], axis=1)


def _refuse_gradient(_gradient: torch.Tensor) -> None:
    raise BadInputError(
        "a loss cannot use the parameter that stands for rows in a store; take "
        "emberkv.torch.dense_parameters(model), and penalise the vectors that the module returns"
    )


class TouchedRows(torch.nn.Parameter):
    """Stands for the rows that have been used since the last step.

    Its `grad` has one line for each of them, as the non-zero lines of a dense gradient would.
    Clipping, unscaling and zeroing act on that like any other. Its own values are not the rows'.
    """

    table: RowTable
    row_width: int
    arrivals: list[Pushes]
    _keys: Keys
    _counts: Floats | None
    _settled_version: int

    @classmethod
    def of(cls, table: RowTable) -> Self:
        width = table.pull_width - CTR_PULL_COUNTS * isinstance(table, CtrTable)
        rows = torch.Tensor._make_subclass(cls, torch.empty(0, width), True)
        rows.table, rows.row_width, rows.arrivals = table, width, []
        rows.register_hook(_refuse_gradient)  # type: ignore[no-untyped-call]
        return rows

    def pending(self) -> list[Pushes]:
        """What a step would push now, if anything."""
        gradient = self.grad
        # A gradient that was zeroed in place must not count as a use of its rows.
        if gradient is None or (gradient._version != self._settled_version and not gradient.any()):
            return []
        return [Pushes(self._keys, _with_counts(self._counts, gradient))]

    def settle(self, _anchor: torch.Tensor) -> None:
        """Folds all that one backward pass brought into `grad`."""
        arrivals, self.arrivals = self.arrivals, []
        self._keys, values = merged(self.table, self.pending() + arrivals)
        self._counts = None
        if isinstance(self.table, CtrTable):
            self._counts, values = values[:, :CTR_PUSH_COUNTS], values[:, CTR_PUSH_COUNTS:].copy()
        self.grad = None
        self.data = self.new_zeros(()).expand(values.shape)
        self.grad = gradient = torch.from_numpy(values).to(self.device, self.dtype)
        self._settled_version = gradient._version

    def discard(self) -> None:
        self.grad, self.arrivals = None, []
        self.data = self.new_empty(0, self.row_width)

    def pull(self, keys: Keys, create: bool) -> torch.Tensor:
        values = self.table.pull(keys, create=create)
        values = np.ascontiguousarray(values[:, -self.row_width :])
        return torch.from_numpy(values).to(self.device, self.dtype)


class Lookup(torch.autograd.Function):
    """`anchor` is a leaf whose hook runs once in each backward pass, after all of its lookups."""

    @staticmethod
    def forward(
        context: Any, anchor: torch.Tensor, uses: tuple[TouchedRows, Keys, Floats | None]
    ) -> torch.Tensor:
        context.uses = rows, keys, _ = uses
        return rows.pull(keys, create=True)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        rows, keys, counts = context.uses
        rows.arrivals.append(Pushes(keys, _with_counts(counts, gradients[0])))
        return torch.zeros((), device="cpu"), None
