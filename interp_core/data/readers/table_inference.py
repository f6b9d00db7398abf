"""Inferring which of a table's columns are features, and which of those are categorical."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from interp_core.data.readers import table_columns
from interp_core.data.readers.images import IMAGE_SUFFIXES
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_numbers import NumberParser
from interp_core.data.readers.table_spellings import format_merge_note, merge_spellings
from interp_core.data.samples import Inputs, ReadContext
from interp_core.data.schema import PreprocessingSpec
from interp_core.errors import InputError

_TEXT_PROBE_ROW_COUNT = 20_000


@dataclass(frozen=True)
class _Column:
    """Numbers, or indices into `vocabulary`, with NaN for empty cells; or why it is left out."""

    values: NDArray[np.float32] | None = None
    vocabulary: tuple[str, ...] = ()
    exclusion: str = ""


def infer_and_encode(
    table: Table, names: Sequence[str], parser: NumberParser, context: ReadContext
) -> Inputs:
    """Encode the columns `names`, but for row indexes, identifiers, dates and free text.

    The result has constant columns, and every value of a categorical column.
    `table_features.fit_features` reduces it once the training rows are known.

    Raises:
        InputError: A numeric column has an invalid cell, or no column is usable.
    """
    options = context.options
    categorical = {table.find_column(name, "for --categories") for name in options.categories}
    kept = {table.find_column(name, "for --keep") for name in options.keep}
    columns = {}
    categories = {}
    for name in names:
        is_forced = name in kept or name in categorical
        if (
            name in categorical
            or name in table.categorical_columns
            or not parser.is_numeric_column(name)
            or parser.has_leading_zeros(name)
        ):
            column = _encode_text(table, name, context, is_forced=is_forced, is_kept=name in kept)
        else:
            values = parser.parse_column(name)
            column = _encode_numbers(name, values, is_kept=is_forced, is_alone=len(names) == 1)
        if column.values is None:
            context.report.record_skipped(f"{table.path}, column {name!r}", column.exclusion)
            continue
        columns[name] = column.values
        if column.vocabulary:
            categories[name] = column.vocabulary
    if not columns:
        raise InputError(
            f"{table.path} has no usable feature column. Add one, or name one with --keep."
        )
    code_columns = (
        name
        for name, vocabulary in categories.items()
        if name in categorical or table_columns.is_postal_code_column(name, vocabulary)
    )
    return Inputs(
        np.column_stack(list(columns.values())),
        tuple(columns),
        PreprocessingSpec(categories=categories),
        table_path=table.path.name,
        kept_columns=frozenset(kept),
        code_columns=frozenset(code_columns),
    )


def _encode_numbers(
    name: str, values: NDArray[np.float64], *, is_kept: bool, is_alone: bool
) -> _Column:
    present = values[~np.isnan(values)]
    if not len(present):
        return _Column(values.astype(np.float32))
    if not is_kept and (present == present.round()).all():
        if not is_alone and table_columns.is_row_counter(present):
            return _Column(exclusion="only numbers the rows")
        if reason := table_columns.find_numeric_exclusion(name, present):
            return _Column(exclusion=reason)
        if table_columns.is_code_name(name):
            distinct = np.unique(present)
            codes = np.where(np.isnan(values), np.nan, distinct.searchsorted(values))
            return _Column(codes.astype(np.float32), tuple(f"{code:.15g}" for code in distinct))
    if np.ptp(present) and np.float32(present.min()) == np.float32(present.max()):
        return _Column(exclusion="varies too little for its size")
    return _Column(values.astype(np.float32))


def _encode_text(
    table: Table, name: str, context: ReadContext, *, is_forced: bool, is_kept: bool
) -> _Column:
    probe = table.cells[name][:_TEXT_PROBE_ROW_COUNT]
    if not is_forced and len(probe) < len(table) and probe.is_unique:
        return _Column(exclusion="has another text in most rows")
    codes, spellings = table.factorize_column(name)
    counts = dict(zip(spellings, np.bincount(codes).tolist(), strict=True))
    empty_count = counts.pop("", 0)
    if not counts:
        return _Column(np.full(len(codes), np.nan, np.float32))
    if all(value.lower().endswith(IMAGE_SUFFIXES) for value in counts):
        raise InputError(
            f"{table.path}, column {name!r} contains image file names. Pass the directory that "
            f"contains both the images and the table, or --ignore {name!r}."
        )
    if not is_forced and (
        reason := table_columns.find_text_exclusion(name, list(counts), len(codes) - empty_count)
    ):
        return _Column(exclusion=reason)
    replacements = {} if is_kept else merge_spellings(counts)[0]
    if replacements:
        context.report.notes.append(format_merge_note(name, replacements))
    vocabulary = tuple(sorted(counts.keys() - replacements.keys()))
    code_by_value = {value: float(code) for code, value in enumerate(vocabulary)} | {"": np.nan}
    new_codes = [code_by_value[replacements.get(value, value)] for value in spellings]
    return _Column(np.array(new_codes, np.float32)[codes], vocabulary)
