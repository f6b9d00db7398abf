"""The text of a curve's card, in the words of a domain expert."""

from collections.abc import Collection

import numpy as np

from interp_core.data.schema import InputSchema, format_number
from interp_core.families.curves.architecture import Axis
from interp_core.families.curves.solver import FittedTerm
from review.names import MAX_NAME_LENGTH

MIN_SLOT_FRACTION = 0.01
"""The text ignores a slot with less than this fraction of the rows, or of an even share of them."""
MONOTONE_FRACTION = 0.8
"""A curve is described as rising if its net rise is this fraction of its total variation."""


def name_term(fitted: FittedTerm, schema: InputSchema) -> str:
    names = [" ".join(schema.columns[column].split()) for column in fitted.term.columns]
    return " × ".join(name[: MAX_NAME_LENGTH // 2 - 2] or "(unnamed)" for name in names)


def list_slot_labels(axis: Axis, schema: InputSchema) -> list[str]:
    name = schema.columns[axis.column]
    cells = (np.nan, *axis.levels, *axis.knots)
    return [schema.preparation.format_cell(name, cell) for cell in cells]


def describe_term(
    fitted: FittedTerm, schema: InputSchema, near_duplicates: Collection[int] = ()
) -> str:
    """Say which way the term's columns push the prediction, and where most.

    `near_duplicates` are the model's other columns that nearly repeat a curve's column.
    """
    axes, values = fitted.term.axes, fitted.term.values
    output = int(np.tensordot(fitted.counts, values**2).argmax())
    if schema.preparation.is_numeric:
        subject = f"the predicted “{schema.classes[0]}”"
    else:
        subject = f"the chance of “{schema.classes[output if values.shape[2] > 1 else 1]}”"
    is_common = fitted.counts >= MIN_SLOT_FRACTION * fitted.counts.mean()
    table = np.where(is_common, values[..., output], np.nan)

    def describe_slot(flat_index: np.intp) -> str:
        slots = np.unravel_index(flat_index, table.shape)
        return " and ".join(
            f"“{schema.columns[axis.column]}” is {list_slot_labels(axis, schema)[slot]}"
            for axis, slot in zip(axes, slots, strict=False)
        )

    sentences = []
    if len(axes) == 2:
        sentences.append("This comes on top of what each of the two columns does alone.")
    elif len(axes[0].knots) > 1:
        steps = np.diff(values[axes[0].first_knot_slot :, 0, output])
        name = schema.columns[axes[0].column]
        if np.allclose(steps, 0, atol=1e-5):
            sentences.append(f"A higher “{name}” does not change {subject}.")
        elif abs(steps.sum()) >= MONOTONE_FRACTION * abs(steps).sum():
            verb = "raises" if steps.sum() > 0 else "lowers"
            sentences.append(f"On the whole, a higher “{name}” {verb} {subject}.")
    if (extent := np.nanmax(table) - np.nanmin(table)) > 1e-5:
        sentences.append(
            f"It raises {subject} most where {describe_slot(np.nanargmax(table))}, "
            f"and lowers it most where {describe_slot(np.nanargmin(table))}."
        )
        if schema.preparation.is_numeric:
            sentences.append(f"The difference between the two is {format_number(extent)}.")
    if len(axes) == 1 and near_duplicates:
        names = ", ".join(f"“{schema.columns[column]}”" for column in sorted(near_duplicates))
        sentences.append(
            f"This column nearly repeats {names}. Their curves can cancel out, "
            "so judge them together."
        )
    if fitted.direction:
        sentences.append(f"It was made to only {'rise' if fitted.direction > 0 else 'fall'}.")
    return " ".join(sentences)
