"""Selecting a table's target, group and split columns, and inferring the task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from interp_core.data.ingestion_report import AmbiguousDataError, IngestionReport
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_numbers import NumberParser
from interp_core.data.readers.table_spellings import (
    format_merge_note,
    match_spelling,
    merge_spellings,
)
from interp_core.data.readers.table_splits import find_split_column
from interp_core.data.samples import (
    SPLIT_INDEX_BY_NAME,
    Inputs,
    Labels,
    ReadContext,
    Samples,
    encode_labels,
)
from interp_core.errors import InputError

MAX_INTEGER_CLASSES = 20
TARGET_COLUMN_NAMES = ("target", "label", "class", "outcome", "diagnosis")


@dataclass(frozen=True)
class ColumnRoles:
    """The names of a table's target, group, split and feature columns."""

    target: str
    group: str | None
    split: str | None
    feature_columns: tuple[str, ...]
    split_by_value: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def from_table(
        cls, table: Table, context: ReadContext, *, excluded_columns: Sequence[str] = ()
    ) -> "ColumnRoles":
        """Assign roles from `context.options`. The default target is the last unassigned column.

        Raises:
            InputError: An option names a missing column, the split column has an invalid value,
                or no column remains for the target.
        """
        options = context.options
        group = table.find_column(options.group, "for --group") if options.group else None

        def find_columns(names: Sequence[str], option: str) -> list[str]:
            """New data for a trained model need not have the columns that its options name."""
            return [
                table.find_column(name, f"for {option}")
                for name in names
                if not context.reference_schema or _is_listed(name, table.columns)
            ]

        ignored, kept = (
            find_columns(options.ignore, "--ignore"),
            find_columns(options.keep, "--keep"),
        )
        model_columns = context.reference_schema.columns if context.reference_schema else ()
        split_candidates = [
            name
            for name in table.columns
            if name not in (*excluded_columns, group, *ignored, *kept, *model_columns)
            and name.casefold() != options.target.casefold()
        ]
        split, split_by_value = find_split_column(table, split_candidates) or (None, {})
        unassigned = [
            name
            for name in table.columns
            if name not in (*excluded_columns, group, split, *ignored)
        ]
        if not unassigned:
            raise InputError(f"{table.path} has no remaining column for the target. Add one.")
        target = (
            table.find_column(options.target, "for --target") if options.target else unassigned[-1]
        )
        context.report.target = target
        context.report.notes += table.notes
        if not options.target and (other := _find_other_target(table, unassigned)):
            context.report.notes.append(
                f"The last column is the target. To predict {other!r}, pass --target {other!r}."
            )
        if split:
            is_numbered = not set(map(str.lower, split_by_value)) <= set(SPLIT_INDEX_BY_NAME)
            names = ("training", "validation", "test")
            legend = ", ".join(f"{v} is {names[i]}" for v, i in sorted(split_by_value.items()))
            context.report.notes.append(
                f"Column {split!r} gives the splits{f': {legend}' if is_numbered else ''}."
            )
        features = tuple(name for name in unassigned if name != target)
        return cls(target, group, split, features, split_by_value)

    def find_complete_rows(self, table: Table, report: IngestionReport) -> NDArray[np.bool_]:
        """Return the mask of rows that have a target and a group; record the rest in `report`."""
        is_complete = np.ones(len(table), bool)
        parser = NumberParser(table, ReadContext())
        for name in filter(None, (self.target, self.group)):
            if parser.is_numeric_column(name):
                is_empty = parser.get_empty_mask(name)
            else:
                codes, values = table.factorize_column(name)
                is_empty = np.array([value in ("", "?") for value in values], bool)[codes]
            for row in np.flatnonzero(is_empty & is_complete).tolist():
                report.record_skipped(
                    table.format_row_location(row),
                    f"has no value in column {name!r}",
                    is_broken=True,
                )
            is_complete &= ~is_empty
        return is_complete

    def build_samples(
        self, table: Table, inputs: Inputs, context: ReadContext, parser: NumberParser | None = None
    ) -> Samples:
        """Combine `inputs` with the labels, splits and groups in the same rows of `table`."""
        split_indices = groups = None
        if self.split:
            codes, values = table.factorize_column(self.split)
            split_indices = np.array([self.split_by_value[value] for value in values])[codes]
        if self.group:
            codes, values = table.factorize_column(self.group)
            groups = encode_labels(values).values[codes]
        return Samples(
            inputs,
            parse_labels(table, self.target, context, parser),
            split_indices=split_indices,
            groups=groups,
            sources=np.array(table.format_row_locations(), object),
        )


def parse_labels(
    table: Table, column: str, context: ReadContext, parser: NumberParser | None = None
) -> Labels:
    """Parse `column` as class labels or regression targets.

    With the task "auto", text and up to `MAX_INTEGER_CLASSES` distinct integers are classes.

    Raises:
        InputError: A numeric column has an invalid cell.
        AmbiguousDataError: Short labels differ only by case.
    """
    options = context.options
    task = options.task
    parser = parser or NumberParser(table, context)
    if context.reference_schema:
        task = "regression" if context.reference_schema.preparation.is_numeric else "classification"
    elif task == "auto" and (
        _is_listed(column, options.categories) or parser.has_leading_zeros(column)
    ):
        task = "classification"
    is_low_cardinality = table.cells[column].nunique() <= MAX_INTEGER_CLASSES
    is_text = column in table.categorical_columns or not (
        parser.is_all_numeric(column)
        if is_low_cardinality or task == "classification"
        else parser.is_numeric_column(column)
    )
    if task == "regression" or not is_text:
        values = parser.parse_column(column)
        distinct = np.unique(values)
        is_continuous = len(distinct) > MAX_INTEGER_CLASSES or (distinct % 1).any()
        if task == "regression" or (task == "auto" and is_continuous):
            context.report.task = "regression"
            return Labels(values.astype(np.float32), (column,), is_numeric=True)
    codes, names = table.factorize_column(column)
    if is_text:
        names = _merge_label_spellings(names, np.bincount(codes).tolist(), column, context)
    # Codes such as 01 keep their leading zeros, so that they match directory names.
    elif not (distinct % 1).any() and (
        len(distinct) < len(names) or not all(name.isdecimal() for name in names)
    ):
        codes, names = distinct.searchsorted(values), [f"{value:.15g}" for value in distinct]
    labels = encode_labels(names)
    return replace(labels, values=labels.values[codes])


def _find_other_target(table: Table, names: Sequence[str]) -> str | None:
    """Return a column of `names` that looks more like the target than the last one does."""
    named = [name for name in names if name.lower() in TARGET_COLUMN_NAMES]
    if named:
        return None if names[-1] in named else named[0]
    first_count, last_count = (table.cells[names[i]][:1000].nunique() for i in (0, -1))
    return names[0] if 1 < first_count <= 3 and last_count > MAX_INTEGER_CLASSES else None


def _merge_label_spellings(
    names: list[str], counts: list[int], column: str, context: ReadContext
) -> list[str]:
    if _is_listed(column, context.options.keep):
        return names
    if context.reference_schema:
        return [match_spelling(name, context.reference_schema.classes) for name in names]
    replacements, undecided = merge_spellings(dict(zip(names, counts, strict=True)))
    if undecided:
        raise AmbiguousDataError(
            f"Column {column!r} has the labels {' and '.join(map(repr, undecided[0]))}, which "
            f"differ only by case. Use one spelling, or pass --keep {column!r} if they are "
            "different classes."
        )
    if replacements:
        context.report.notes.append(format_merge_note(column, replacements))
    return [replacements.get(name, name) for name in names]


def _is_listed(column: str, names: Sequence[str]) -> bool:
    return column.casefold() in (name.casefold() for name in names)
