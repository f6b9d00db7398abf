"""What a curve model does with each column of its table. It is stored with the model."""

from pydantic import BaseModel, ConfigDict

from interp_core.evaluation.metrics import Scores


class GroupResult(BaseModel):
    """The model's results on the test rows with one value, or range, of a forbidden column."""

    model_config = ConfigDict(frozen=True)

    name: str
    rows: int
    scores: Scores
    predicted: tuple[float, ...]
    """Per class, the fraction of the rows predicted as it. For regression, the mean prediction."""
    actual: tuple[float, ...]
    """The same for the labels."""


class ForbiddenColumn(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    recovery: float | None
    """The balanced accuracy on the test rows with which the model's columns predict the group.
    None if there are fewer than two groups."""
    groups: tuple[GroupResult, ...]


class ColumnSummary(BaseModel):
    model_config = ConfigDict(frozen=True)

    spans: dict[str, float]
    """By numeric column that the model uses, its tolerance at ε = 1."""
    sentinels: dict[str, tuple[float, ...]]
    unused: tuple[str, ...]
    """The columns that are not forbidden, and that no term reads."""
    forbidden: tuple[ForbiddenColumn, ...]
