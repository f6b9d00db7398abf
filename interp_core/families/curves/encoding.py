"""Locating cells in the value tables of terms, for prediction, fitting and bounds alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn

from interp_core.families.curves.architecture import Axis, TermAxes, pad_axes

PADDING_VALUE = torch.finfo(torch.float32).max


@dataclass(frozen=True)
class Location:
    """A cell's value is (1 − fraction) · table[left] + fraction · table[right]."""

    left: Tensor
    right: Tensor
    fraction: Tensor


class AxisEncoder(nn.Module):
    """Locates cells on A axes at once."""

    columns: Tensor  # [A]
    knots: Tensor  # [A, K], padded
    levels: Tensor  # [A, L], padded
    last_knots: Tensor  # [A, 1]
    knot_counts: Tensor  # [A, 1]
    first_knot_slots: Tensor  # [A, 1]

    def __init__(self, axes: Sequence[Axis]) -> None:
        super().__init__()
        knots = [axis.knots or (0.0,) for axis in axes]
        buffers = {
            "columns": torch.tensor([axis.column for axis in axes]),
            "knots": _pad_rows(knots),
            "levels": _pad_rows([axis.levels for axis in axes]),
            "last_knots": torch.tensor([row[-1:] for row in knots]),
            "knot_counts": torch.tensor([[len(axis.knots)] for axis in axes]),
            "first_knot_slots": torch.tensor([[axis.first_knot_slot] for axis in axes]),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, cells: Tensor, axes: slice = slice(None)) -> Location:
        """Locate `cells` [A, M] on the axes that `axes` selects. The results are [A, M]."""
        knots, levels = self.knots[axes].to(cells), self.levels[axes].to(cells)
        knot_counts, first_slots = self.knot_counts[axes], self.first_knot_slots[axes]
        level_indices = _find_last_at_most(levels, cells)
        is_level = (levels.gather(1, level_indices) == cells) & (level_indices + 1 < first_slots)
        is_number = ~(is_level | cells.isnan()) & (knot_counts > 0)
        numbers = cells.where(is_number, 0).clamp(knots[:, :1], self.last_knots[axes].to(cells))
        indices = _find_last_at_most(knots, numbers)
        start, end = knots.gather(1, indices), knots.gather(1, indices + 1)
        left = (first_slots + indices).where(is_number, (level_indices + 1) * is_level.long())
        has_next = is_number & (indices + 1 < knot_counts)
        fraction = ((numbers - start) / (end - start)).where(has_next, 0)
        return Location(left, left + has_next.long(), fraction)


class TermEncoder(nn.Module):
    """Maps rows to bilinear weights over the concatenated value tables of T terms."""

    offsets: Tensor  # [T, 1]
    strides: Tensor  # [T, 1]

    def __init__(self, terms: Sequence[TermAxes]) -> None:
        super().__init__()
        pairs = [pad_axes(axes) for axes in terms]
        self.first = AxisEncoder([first for first, _ in pairs])
        self.second = AxisEncoder([second for _, second in pairs])
        self.shapes = [(first.slot_count, second.slot_count) for first, second in pairs]
        sizes = [height * width for height, width in self.shapes]
        starts = [0, *accumulate(sizes)]
        self.slices = list(map(slice, starts, starts[1:]))
        self.slot_count = starts[-1]
        self.register_buffer("offsets", torch.tensor(starts[:-1])[:, None], persistent=False)
        self.register_buffer("strides", torch.tensor(self.shapes)[:, 1:], persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slots and the weights, both [N, T, 4], of rows `x` [N, columns]."""
        first = self.first(x.T[self.first.columns])
        second = self.second(x.T[self.second.columns])
        slots, weights = [], []
        for row, row_weight in ((first.left, 1 - first.fraction), (first.right, first.fraction)):
            start = self.offsets + row * self.strides
            slots += [start + second.left, start + second.right]
            weights += [row_weight * (1 - second.fraction), row_weight * second.fraction]
        return torch.stack(slots, 2).transpose(0, 1), torch.stack(weights, 2).transpose(0, 1)


def _pad_rows(rows: Sequence[tuple[float, ...]]) -> Tensor:
    width = 1 + max(map(len, rows))
    return torch.tensor([[*row, *[PADDING_VALUE] * (width - len(row))] for row in rows])


def _find_last_at_most(points: Tensor, cells: Tensor) -> Tensor:
    """Return [A, M]: the index of the last of the sorted `points` [A, K] ≤ each cell, or 0."""
    if torch.compiler.is_exporting():  # ONNX has no binary search
        counts = (points[:, None] <= cells[..., None]).long().sum(2)
    else:
        counts = torch.searchsorted(points.contiguous(), cells.detach().contiguous(), right=True)
    return (counts - 1).clamp(min=0)
