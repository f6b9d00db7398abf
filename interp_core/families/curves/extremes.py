"""Exact minima of a sum of terms over a box.

A term is linear in each column between knots, so its minimum lies on the grid of the knots inside
the box and the box's ends. Terms that share a numeric column are minimised together. No such group
has more than two numeric columns, so its grid is small.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from interp_core.bounds.interval import Interval
from interp_core.families.curves.architecture import TermAxes, list_numeric_columns, pad_axes
from interp_core.families.curves.encoding import TermEncoder


@dataclass(frozen=True)
class Minimum:
    values: Tensor  # [N, directions]
    cells: dict[int, Tensor]  # by numeric column: where the minimum is attained, [N, directions]


def group_terms(terms: Sequence[TermAxes]) -> list[list[int]]:
    """Partition the indices of `terms` such that no two groups share a numeric column."""
    column_sets = [frozenset(list_numeric_columns(axes)) for axes in terms]
    groups: dict[frozenset[int], list[int]] = {}
    for index, columns in enumerate(column_sets):
        key = columns.union(*(other for other in column_sets if other & columns))
        groups.setdefault(key, []).append(index)
    return list(groups.values())


@dataclass(frozen=True)
class TermMinimiser:
    terms: Sequence[TermAxes]
    encoder: TermEncoder
    values: Tensor  # [slots, outputs]

    def minimise_terms(self, indices: Sequence[int], box: Interval, directions: Tensor) -> Minimum:
        """Minimise the projections of the summed terms at `indices` over `box` [N, columns].

        `directions` is [N, D, outputs]. The terms must have at most two numeric columns in all.
        """
        knots: dict[int, set[float]] = {}
        for axis in (axis for index in indices for axis in self.terms[index] if axis.knots):
            knots.setdefault(axis.column, set()).update(axis.knots)
        candidates = {
            column: _list_candidates(sorted(points), box.lower[:, column], box.upper[:, column])
            for column, points in knots.items()
        }
        grid_columns = [*candidates, None, None][:2]
        total = directions.new_zeros(*directions.shape[:2], 1, 1)
        for index in indices:
            columns = [axis.column if axis.knots else None for axis in pad_axes(self.terms[index])]
            first_cells, second_cells = (
                candidates[axis.column] if axis.knots else box.lower[:, axis.column, None]
                for axis in pad_axes(self.terms[index])
            )
            grid = self._evaluate_grid(index, first_cells, second_cells, directions)
            is_transposed = any(
                column is not None and column == other
                for column, other in zip(columns, reversed(grid_columns), strict=True)
            )
            total = total + (grid.mT if is_transposed else grid)
        values, flat_indices = total.flatten(2).min(2)
        grid_indices = (flat_indices // total.shape[3], flat_indices % total.shape[3])
        cells = {
            column: points.gather(1, point_indices)
            for (column, points), point_indices in zip(
                candidates.items(), grid_indices, strict=False
            )
        }
        return Minimum(values, cells)

    def _evaluate_grid(
        self, index: int, first_cells: Tensor, second_cells: Tensor, directions: Tensor
    ) -> Tensor:
        """Return one term's projections [N, D, A, B] on the grid of cells [N, A] and [N, B]."""
        shape = self.encoder.shapes[index]
        table = self.values[self.encoder.slices[index]].unflatten(0, shape).to(directions)
        first = self.encoder.first(first_cells.reshape(1, -1), slice(index, index + 1))
        rows = table[first.left[0]].lerp(table[first.right[0]], first.fraction[0, :, None, None])
        rows = torch.einsum("nasr,ndr->ndas", rows.unflatten(0, first_cells.shape), directions)
        if shape[1] == 1:
            return rows
        second = self.encoder.second(second_cells.reshape(1, -1), slice(index, index + 1))
        left, right = (
            one_hot(slots[0], shape[1]).to(rows) for slots in (second.left, second.right)
        )
        weights = left.lerp(right, second.fraction[0, :, None]).unflatten(0, second_cells.shape)
        return torch.einsum("ndas,nbs->ndab", rows, weights)


def _list_candidates(knots: Sequence[float], lower: Tensor, upper: Tensor) -> Tensor:
    """Return [N, W]: the ends of each interval and the `knots` inside it, with repetitions."""
    points = lower.new_tensor(knots)
    start, stop = (torch.searchsorted(points, end.contiguous()) for end in (lower, upper))
    width = int((stop - start).max()) if len(lower) else 0
    indices = (start[:, None] + torch.arange(width, device=lower.device)).clamp(max=len(knots) - 1)
    inside = points[indices].clamp(lower[:, None], upper[:, None])
    return torch.cat([lower[:, None], upper[:, None], inside], dim=1)
