"""A curve model's prediction as a sum of terms, and the changes of the row that would alter it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from interp_core.attacks.api import attack
from interp_core.families.curves.architecture import Axis
from interp_core.families.curves.network import CurveNetwork
from interp_core.model import ConceptModel

REFINEMENT_POINT_COUNT = 1025


class WaterfallStep(BaseModel):
    name: str
    place: int
    """The concept's index."""
    cells: dict[str, str]
    """The row's value in each of the term's columns, in the column's own units."""
    contribution: float


class CellChange(BaseModel):
    column: str
    value: str
    new_value: str


class Alternative(BaseModel):
    """Changes of a row that together give it another label."""

    changes: list[CellChange]
    label: str

    def __str__(self) -> str:
        changes = (f"{cell.column} {cell.value} → {cell.new_value}" for cell in self.changes)
        return f"{', '.join(changes)} gives {self.label}"


class Waterfall(BaseModel):
    """`base` and the contributions add up to `total`."""

    quantity: str
    """What `total` measures."""
    base: float
    steps: list[WaterfallStep]
    """In descending order of concept score."""
    total: float
    smallest_change: Alternative | None = None
    """None for regression, and if no single column can alter the label."""


@torch.no_grad()
def compute_waterfall(model: CurveNetwork, x: Tensor, names: Sequence[Sequence[str]]) -> Waterfall:
    """Decompose the prediction for one row `x` [1, columns]. `names[0]` has the concept names."""
    output = model.forward_with_scores(x)
    label = output.logits.argmax(1)
    is_regression = model.preparation.is_numeric
    direction = torch.ones(1) if is_regression else model.compute_score_directions(label)[0]
    contributions = (model.compute_contributions(x)[0] @ direction).tolist()
    steps = [
        WaterfallStep(
            name=names[0][index],
            place=index,
            cells={
                model.columns[axis.column]: _format_cell(model, x[0], axis.column)
                for axis in model.architecture.terms[index]
            },
            contribution=contributions[index],
        )
        for index in output.scores[0].argsort(descending=True, stable=True).tolist()
    ]
    base = float(model.bias @ direction)
    quantity = model.classes[int(label)]
    if not is_regression:
        is_binary = len(model.classes) == 2
        rival = model.classes[1 - int(label)] if is_binary else "the average other class"
        quantity = f"log-odds of {quantity} against {rival}"
    return Waterfall(
        quantity=quantity,
        base=base,
        steps=steps,
        total=base + sum(contributions),
        smallest_change=None if is_regression else find_smallest_change(model, x[0]),
    )


@torch.no_grad()
def find_counterexample(model: ConceptModel, x: Tensor, eps: float) -> Alternative | None:
    """Return a row within `eps` of `x` [1, columns] with another label, or None if none exists.

    `model` is a classifier with exact bounds. Changes that the new label does not need are undone.
    """
    label = model(x).argmax(1)
    result = attack(model, x, label, method="exact", eps=eps)
    if not result.broken:
        return None
    row = result.inputs[0]
    for column in range(len(row)):
        restored = row.index_copy(0, torch.tensor([column]), x[0, [column]])
        row = restored if model(restored[None]).argmax(1) != label else row
    return _describe_alternative(model, x[0], row)


@torch.no_grad()
def find_smallest_change(model: CurveNetwork, row: Tensor) -> Alternative | None:
    """Return the change of one cell of `row` [columns] that alters its label and is smallest.

    A number's change is measured in spreads of its column. Another category counts as one spread.
    """
    # A column's own curve comes last, and has a superset of the knots of its pairs.
    terms = sorted(model.architecture.terms, key=len, reverse=True)
    axes = {axis.column: axis for term in terms for axis in term}
    changes = [
        (*change, column)
        for column, axis in axes.items()
        for change in _list_label_changes(model, row, axis)
    ]
    if not changes:
        return None
    _, value, column = min(changes)
    return _describe_alternative(model, row, _replace_cell(row, column, [value])[0])


def _list_label_changes(model: CurveNetwork, row: Tensor, axis: Axis) -> list[tuple[float, float]]:
    """Return (distance, value) for the nearest values of one column that alter the label."""
    label = model(row[None]).argmax(1)

    def find_first_change(values: Sequence[float]) -> int | None:
        rows = _replace_cell(row, axis.column, values)
        return next(iter((model(rows).argmax(1) != label).nonzero()[:, 0].tolist()), None)

    cell = float(row[axis.column])
    if not axis.knots or math.isnan(cell) or cell in axis.levels:
        values = axis.knots or axis.levels[1:]  # the first level is the "other" category
        index = find_first_change(values)
        return [] if index is None else [(1, values[index])]
    changes = []
    for sign in (-1, 1):
        # The logits are linear between knots, so a change inside a segment persists to its end.
        points = [cell, *(knot for knot in axis.knots[::sign] if sign * (knot - cell) > 0)]
        if index := find_first_change(points):
            start, end = points[index - 1 : index + 1]
            grid = np.linspace(start, end, REFINEMENT_POINT_COUNT) / axis.resolution
            grid = sign * np.ceil(sign * grid) * axis.resolution
            values = (*grid.clip(min(start, end), max(start, end)).tolist(), end)
            value = values[find_first_change(values) or 0]
            changes.append((abs(value - cell) / (axis.spread or 1), value))
    return changes


def _replace_cell(row: Tensor, column: int, values: Sequence[float]) -> Tensor:
    rows = row.repeat(len(values), 1)
    rows[:, column] = row.new_tensor(values)
    return rows


def _format_cell(model: ConceptModel, row: Tensor, column: int) -> str:
    """Format a number with all its float32 digits, since rounding could alter the label."""
    name, value = model.columns[column], np.float32(row[column].item())
    if name in model.preparation.categories or np.isnan(value):
        return model.preparation.format_cell(name, float(value))
    return np.format_float_positional(value, trim="-")


def _describe_alternative(model: ConceptModel, row: Tensor, new_row: Tensor) -> Alternative:
    is_changed = ~row.isclose(new_row, rtol=0, atol=0, equal_nan=True)
    changes = [
        CellChange(
            column=model.columns[column],
            value=_format_cell(model, row, column),
            new_value=_format_cell(model, new_row, column),
        )
        for column in is_changed.nonzero()[:, 0].tolist()
    ]
    return Alternative(changes=changes, label=model.classes[int(model(new_row[None]).argmax())])
