"""Selecting the column of a label file to predict, and the task, where no option sets them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.layouts.directory import (
    NAME_PREFIX_PATTERN,
    ImageDirectory,
    is_image_name,
)
from interp_core.data.readers.layouts.label_file import LabelFile
from interp_core.data.readers.table_targets import MAX_INTEGER_CLASSES
from interp_core.data.samples import SPLIT_INDEX_BY_NAME

LABEL_COLUMN = re.compile(
    r"(labels?|class(es)?|category|choice|target|tags?)[ _]?(id|name|index|idx)?", re.I
)
_CLASS_ID_COLUMN = re.compile(r"(?i:class|categor|species|breed|(^|[ _])id$)|[a-z]I[dD]$")
_QUANTITY_COLUMN = re.compile(
    r"(?<![a-z])(age|count|num|number|score|price|year|size|weight|height|angle)s?(?![a-z])", re.I
)


def select_target(
    label_file: LabelFile,
    candidates: Sequence[str],
    images: Sequence[Path],
    directory: ImageDirectory,
) -> str:
    """Return the one of `candidates` that holds the labels of `images`, which align with its rows.

    Raises:
        AmbiguousDataError: Neither the names nor the values of the columns select one.
    """
    table = label_file.table
    texts = {name: table.get_column_text(name) for name in candidates}
    columns = [name for name in candidates if not any(map(is_image_name, texts[name][:10]))]
    columns = columns or list(candidates)
    directory_names = {name for image in directory.images for name in image.parent.parts}
    if label_file.has_header:
        preferred = [name for name in columns if name in table.categorical_columns] or list(
            filter(LABEL_COLUMN.fullmatch, columns)
        )
    else:
        preferred = [
            name
            for name in columns
            if set(texts[name]) <= directory_names or find_class_names(texts[name], images)
        ]
    if len(columns) == 1 or len(preferred) == 1:
        return (preferred or columns)[0]
    if label_file.has_header and label_file.is_last_column_target:
        return (preferred or columns)[-1]
    descriptions = "; ".join(_describe_column(name, texts[name]) for name in columns[:8])
    raise AmbiguousDataError(
        f"{table.path} does not say which column is the label: {descriptions}. Choose one, as in "
        f"--target {columns[0]!r}. Add --task classification if its numbers are classes."
    )


def find_class_names(ids: Sequence[str], images: Sequence[Path]) -> dict[str, str] | None:
    """Return a name for each id, if ids match the images' directories or prefixes one to one."""
    prefixes = (re.match(NAME_PREFIX_PATTERN, image.name) for image in images)
    for names in (
        [image.parent.name for image in images],
        [match[1] if match else "" for match in prefixes],
    ):
        pairs = set(zip(ids, names, strict=True))
        is_one_to_one = 1 < len(pairs) == len(set(ids)) == len(set(names)) <= len(ids) / 2
        if is_one_to_one and all(name and name not in SPLIT_INDEX_BY_NAME for name in names):
            return dict(pairs)
    return None


def are_class_ids(label_file: LabelFile, column: str, cells: Sequence[str]) -> bool:
    """Return whether `cells` are more than `MAX_INTEGER_CLASSES` integers that name classes.

    Raises:
        AmbiguousDataError: The column's name and its values suggest different tasks.
    """
    distinct = set(cells)
    if len(distinct) <= MAX_INTEGER_CLASSES or not all(map(str.isdecimal, distinct)):
        return False
    if _CLASS_ID_COLUMN.search(column) or any(re.match(r"0\d", cell) for cell in distinct):
        return True
    if _QUANTITY_COLUMN.search(column):
        return False
    values = set(map(int, distinct))
    is_consecutive = min(values) <= 1 and max(values) - min(values) + 1 == len(values)
    has_label_name = bool(LABEL_COLUMN.fullmatch(column)) or not label_file.has_header
    if is_consecutive != has_label_name:
        raise AmbiguousDataError(
            f"Column {column!r} of {label_file.table.path} has {len(values)} integers from "
            f"{min(values)} to {max(values)}. Pass --task classification if they are class ids, or "
            "--task regression if they are quantities."
        )
    return is_consecutive


def _describe_column(name: str, cells: Sequence[str]) -> str:
    counts = Counter(cells)
    examples = ", ".join(repr(value[:12]) for value, _ in counts.most_common(3))
    return f"{name!r} has {len(counts)} values ({examples})"
