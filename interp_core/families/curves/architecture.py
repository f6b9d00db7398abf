"""The axes and terms of a curve model."""

from typing import Self

from pydantic import model_validator

from interp_core.config import ConfigSection
from interp_core.data.schema import PreprocessingSpec


class Axis(ConfigSection):
    """Maps one column to the slots of a value table: missing, then `levels`, then `knots`.

    A cell that equals a level takes that slot. Any other number is interpolated between two knots,
    and takes the end knot's value beyond it. Everything else counts as missing.
    """

    column: int = 0
    levels: tuple[float, ...] = ()
    """Category codes, or a numeric column's sentinels, in ascending order."""
    knots: tuple[float, ...] = ()
    """In ascending order. Empty for a categorical column."""
    spread: float = 0
    """The interquartile range, rounded."""
    resolution: float = 1
    """The smallest change of the column that is worth stating."""

    @property
    def first_knot_slot(self) -> int:
        return 1 + len(self.levels)

    @property
    def slot_count(self) -> int:
        return self.first_knot_slot + len(self.knots)


type TermAxes = tuple[Axis, ...]
"""One axis for a column's curve, two for a pair, and none for the intercept."""


def pad_axes(axes: TermAxes) -> tuple[Axis, Axis]:
    """Complete `axes` to a pair with axes of a single slot."""
    first, second, *_ = (*axes, Axis(), Axis())
    return first, second


def list_numeric_columns(axes: TermAxes) -> set[int]:
    return {axis.column for axis in axes if axis.knots}


def count_outputs(classes: tuple[str, ...]) -> int:
    """Return the width of a value table: 1 for a number or for the log-odds of two classes."""
    return len(classes) if len(classes) > 2 else 1


class CurveArchitecture(ConfigSection):
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    preparation: PreprocessingSpec
    terms: tuple[tuple[Axis, ...], ...]
    spans: tuple[float, ...]
    """Per column, the tolerance at ε = 1. It is 0 for a categorical or unused column."""

    @model_validator(mode="after")
    def _validate_pairs(self) -> Self:
        paired_columns = [
            column
            for columns in map(list_numeric_columns, self.terms)
            if len(columns) == 2
            for column in columns
        ]
        if len(paired_columns) > len(set(paired_columns)):
            raise ValueError("exact bounds need each column in at most one pair of numeric columns")
        return self
