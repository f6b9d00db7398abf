"""Recognising the column that assigns a table's rows to splits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_columns import split_words
from interp_core.data.samples import SPLIT_INDEX_BY_NAME, TEST, TRAIN, VALIDATION
from interp_core.errors import InputError

SPLIT_COLUMN_NAMES = ("split", "set", "subset", "partition")
MAX_FOLD_COUNT = 20
_NUMBERED_COLUMN_NAMES = (
    "split",
    "partition",
    "data split",
    "split id",
    "fold",
    "kfold",
    "cv fold",
)
_FLAG_VALUES = {"1": True, "true": True, "0": False, "false": False}


def find_split_column(table: Table, names: Sequence[str]) -> tuple[str, dict[str, int]] | None:
    """Return the first of the columns `names` that gives splits, and the split of each value.

    Raises:
        InputError: A split column has a value that is no split's name.
        AmbiguousDataError: Its numbers do not tell which split is which.
    """
    for name in names:
        words = split_words(name)
        is_numbered = " ".join(words) in _NUMBERED_COLUMN_NAMES
        is_flag = len(words) > 1 and words[0] == "is" and words[1] in SPLIT_INDEX_BY_NAME
        starts_with_split = str(table.cells[name].iloc[0]).lower() in SPLIT_INDEX_BY_NAME
        if not (is_numbered or is_flag or starts_with_split or name.lower() in SPLIT_COLUMN_NAMES):
            continue
        codes, values = table.factorize_column(name)
        counts = np.bincount(codes)
        if splits := _parse_split_names(table, name, codes, values):
            return name, splits
        if is_flag and words[1] in ("train", "training", "test") and {*values} <= {*_FLAG_VALUES}:
            train_flag = words[1] != "test"
            return name, {v: TRAIN if _FLAG_VALUES[v] == train_flag else TEST for v in values}
        if is_numbered and 1 < len(values) <= MAX_FOLD_COUNT and all(map(_is_integer, values)):
            return name, _parse_split_numbers(table, name, dict(zip(values, counts, strict=True)))
    return None


def _parse_split_names(
    table: Table, name: str, codes: NDArray[Any], values: list[str]
) -> dict[str, int]:
    splits = {v: SPLIT_INDEX_BY_NAME[v.lower()] for v in values if v.lower() in SPLIT_INDEX_BY_NAME}
    is_split_name = np.array([value in splits for value in values])[codes]
    if name.lower() not in SPLIT_COLUMN_NAMES:
        return splits if is_split_name.all() and TRAIN in splits.values() else {}
    if is_split_name.mean() <= 0.5:
        return {}
    if not is_split_name.all():
        row = int(is_split_name.argmin())
        raise InputError(
            f"{table.format_row_location(row)}, column {name!r} contains {values[codes[row]]!r}. "
            "Use train, val or test."
        )
    return splits


def _parse_split_numbers(table: Table, name: str, counts: dict[str, int]) -> dict[str, int]:
    """Of two numbers, the commoner is training. Three are training, validation and test."""
    ascending = sorted(counts, key=int)
    largest = max(counts, key=counts.__getitem__)
    is_dominant = all(2 * counts[largest] >= 3 * counts[v] for v in counts if v != largest)
    if is_dominant and len(counts) == 2:
        return {value: TRAIN if value == largest else TEST for value in ascending}
    if is_dominant and len(counts) == 3 and largest == ascending[0]:
        return dict(zip(ascending, (TRAIN, VALIDATION, TEST), strict=True))
    raise AmbiguousDataError(
        f"{table.path}, column {name!r} has the numbers {', '.join(ascending)}, which do not tell "
        f"training from test rows. Write train, val and test in it, or pass --ignore {name!r} to "
        f"draw new splits, or --keep {name!r} if it is a feature."
    )


def _is_integer(value: str) -> bool:
    return value.removeprefix("-").isdecimal()
