"""The input schema and preprocessing parameters, which are saved with a model."""

from typing import Protocol

from interp_core.config import ConfigSection

OTHER_CATEGORY = -1
"""The code of a category that is too rare to learn from, or absent from the training data."""


class PreprocessingSpec(ConfigSection):
    """The parameters that convert a user's files to model inputs."""

    white: int = 65535
    """The pixel value of white in images of more than 8 bits per channel."""
    categories: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  # pydantic copies it
    """The values of each categorical column. A cell stores the index of its value."""
    with_empties: tuple[str, ...] = ()
    """The columns that get a missing-value indicator. A missing value is stored as NaN."""
    is_numeric: bool = False
    """Whether the task is regression. `classes` then contains only the target's name."""

    def list_features(self, columns: tuple[str, ...]) -> list[tuple[int, float | None]]:
        """Return the model's input features in order, as (column index, code) pairs.

        Numeric features come first, with the code None; then one-hot indicators, with their
        category code; then missing-value indicators, with NaN.
        """
        numeric = [
            (index, None) for index, name in enumerate(columns) if name not in self.categories
        ]
        one_hot = [
            (index, float(code))
            for index, name in enumerate(columns)
            for code in range(len(self.categories.get(name, ())))
        ]
        missing = [(columns.index(name), float("nan")) for name in self.with_empties]
        return [*numeric, *one_hot, *missing]

    def list_feature_names(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """Return a name per feature: "column", or "column: value" for an indicator."""
        names = []
        for index, code in self.list_features(columns):
            column = columns[index]
            names.append(column if code is None else f"{column}: {self.format_cell(column, code)}")
        return tuple(names)

    def format_cell(self, column: str, value: float) -> str:
        """Format a stored `value` of `column` for display, decoding category codes."""
        if column in self.categories and value == value:
            return "(other)" if value == OTHER_CATEGORY else self.categories[column][int(value)]
        return format_number(value)


def format_number(value: float) -> str:
    """Format with four significant digits, or as an integer from 1e3 to 1e8. NaN is "(empty)"."""
    if value != value:
        return "(empty)"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e8 else f"{value:.4g}"


class InputSchema(Protocol):
    """The description of inputs and outputs that both a model and its dataset provide."""

    @property
    def input_shape(self) -> tuple[int, ...]: ...
    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def columns(self) -> tuple[str, ...]: ...
    @property
    def preparation(self) -> PreprocessingSpec: ...
