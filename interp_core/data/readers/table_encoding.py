"""Encoding a table's columns as model inputs: numbers in original units, categories as codes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_formats import read_table, stream_table
from interp_core.data.readers.table_inference import infer_and_encode
from interp_core.data.readers.table_numbers import NumberParser
from interp_core.data.readers.table_spellings import match_spelling
from interp_core.data.readers.table_targets import ColumnRoles
from interp_core.data.samples import Inputs, ReadContext, Samples
from interp_core.data.schema import OTHER_CATEGORY, InputSchema
from interp_core.errors import InputError


def read_rows(path: Path, context: ReadContext) -> Samples:
    (table,) = iterate_tables_for_model(path, context)
    return convert_table(table, context)


def iterate_tables_for_model(
    path: Path, context: ReadContext, chunk_cell_count: int | None = None
) -> Iterator[Table]:
    """Yield `path` as one table, or in chunks of about `chunk_cell_count` cells.

    With `context.reference_schema`, its columns tell whether the file has a header.
    """

    def read_chunks(has_header: bool | None) -> Iterator[Table]:
        options = context.options.model_copy(update={"header": has_header})
        if chunk_cell_count:
            return stream_table(path, options, chunk_cell_count)
        return iter([read_table(path, options)])

    schema = context.reference_schema
    if schema is None or not schema.columns or context.options.header is not None:
        return read_chunks(context.options.header)
    if all(re.fullmatch(r"column \d+", name) for name in schema.columns):
        first_chunk = next(chunks := read_chunks(has_header=False))
        if schema.columns[0] not in first_chunk.cells.iloc[0].tolist():
            return chain([first_chunk], chunks)
    return read_chunks(has_header=True)


def convert_table(
    table: Table, context: ReadContext, split_indices: NDArray[Any] | None = None
) -> Samples:
    """Convert the rows of `table` that have a target. `split_indices` [N] override a split column.

    Raises:
        InputError: An option names a missing column, or a cell or the target is invalid.
    """
    report = context.report
    roles = ColumnRoles.from_table(table, context)
    is_complete = roles.find_complete_rows(table, report)
    if not is_complete.any():
        raise InputError(
            f"Column {roles.target!r} of {table.path} is empty. Choose another --target."
        )
    if not is_complete.all():
        table = table.select_rows(np.flatnonzero(is_complete))
    parser = NumberParser(table, context)
    if context.reference_schema:
        inputs = encode_with_schema(table, context.reference_schema, parser, report)
    else:
        inputs = infer_and_encode(table, roles.feature_columns, parser, context)
    samples = roles.build_samples(table, inputs, context, parser)
    if split_indices is None:
        return samples
    return replace(samples, split_indices=split_indices[is_complete])


def encode_with_schema(
    table: Table, schema: InputSchema, parser: NumberParser, report: IngestionReport
) -> Inputs:
    """Encode the columns of `schema`, matched by name in any order."""
    if not schema.columns:
        raise InputError(f"The model takes images, but {table.path} is a table. Pass images.")
    columns = []
    preparation = schema.preparation
    for schema_name in schema.columns:
        name = table.find_column(schema_name, "which the model needs")
        if schema_name in preparation.categories:
            cells = table.get_column_text(name)
            values = _encode_categories(cells, preparation.categories[schema_name])
            if len(rows := np.flatnonzero(values == OTHER_CATEGORY)):
                report.notes.append(
                    f"Column {name!r} holds values that the model does not know, {len(rows)} in "
                    f"all; they count as none of its categories. The first is "
                    f"{cells[rows[0]]!r}, at {table.format_row_location(int(rows[0]))}."
                )
        else:
            values = parser.parse_column(name)
        columns.append(values)
        if schema_name not in preparation.with_empties and len(
            rows := np.flatnonzero(values != values)
        ):
            report.notes.append(
                f"Column {name!r} was never empty in training. Its empty cells, {len(rows)} in "
                f"all, count as typical; the first is at {table.format_row_location(int(rows[0]))}."
            )
    return Inputs(np.column_stack(columns).astype(np.float32), schema.columns, preparation)


def _encode_categories(cells: Sequence[str], vocabulary: Sequence[str]) -> NDArray[np.float64]:
    codes = {value: float(code) for code, value in enumerate(vocabulary)} | {"": np.nan}
    codes |= {
        cell: codes.get(match_spelling(cell, vocabulary), OTHER_CATEGORY) for cell in {*cells}
    }
    return np.array([codes[cell] for cell in cells], np.float64)
