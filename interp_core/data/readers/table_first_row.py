"""Deciding whether a table's first row is a header or a data row."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from interp_core.data.ingestion_report import AmbiguousDataError

NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_MISSING_CELLS = ("", "?", "na", "n/a", "nan")
_FILE_SUFFIX = re.compile(r"\.[A-Za-z]{3,4}$")

_Evidence = Literal["name", "new category", "category", "number", "file", "none"]


def detect_header(first_row: Sequence[str], rows: Sequence[Sequence[str]], location: str) -> bool:
    """Return whether `first_row` names the columns, by comparing each cell with those below it.

    Args:
        first_row: The candidate header.
        rows: Some of the following rows.
        location: The file and row number of `first_row`, for the error message.

    Raises:
        AmbiguousDataError: The columns disagree.
    """
    names = [cell.strip() for cell in first_row]
    # Concatenated exports repeat the header, so a copy of the whole row is no evidence.
    other_rows = [row for row in rows if list(row) != list(first_row)] or rows
    evidence = [
        _compare_cell(name, [row[index].strip() for row in other_rows if index < len(row)])
        for index, name in enumerate(names)
    ]
    counts = Counter(evidence)
    numbers = [name for name, kind in zip(names, evidence, strict=True) if kind == "number"]
    if _are_consecutive(numbers):
        counts["number"] = 0
    data_count = counts["number"] + counts["category"]
    header_count = counts["name"] + counts["new category"]
    if counts["file"] or (data_count > 1 and not header_count):
        return False
    if data_count > header_count or (counts["number"] and not counts["name"]):
        raise AmbiguousDataError(
            f"{location} looks like data, not like column names. Pass --no-header if it is data, "
            "or --header if it names the columns."
        )
    return True


def _compare_cell(cell: str, column: list[str]) -> _Evidence:
    values = [value for value in column if value.lower() not in _MISSING_CELLS]
    if not values or cell.lower() in _MISSING_CELLS:
        return "none"
    if 2 * sum(bool(NUMBER.fullmatch(value)) for value in values) > len(values):
        if NUMBER.fullmatch(cell):
            return "number"
        return "name" if re.search(r"[^\W\d]", cell) else "none"
    if (suffix := _FILE_SUFFIX.search(cell)) and 2 * sum(
        value.endswith(suffix[0]) for value in values
    ) > len(values):
        return "file"
    if cell in values:
        return "category"
    return "new category" if 3 * len(set(values)) <= len(values) else "none"


def _are_consecutive(numbers: list[str]) -> bool:
    """Whether `numbers` are column positions or years, such as 0, 1, 2."""
    return (
        len(numbers) > 2
        and all(number.isdecimal() for number in numbers)
        and {int(b) - int(a) for a, b in pairwise(numbers)} == {1}
    )
