"""Readers that parse CSV, xlsx, Parquet and ARFF files into a `Table`."""

import io
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from interp_core.config import DataConfig
from interp_core.data.readers import archives
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_csv import iterate_csv_chunks, read_csv, read_text
from interp_core.data.readers.table_header import (
    Row,
    build_frame,
    check_size,
    iterate_table_chunks,
    set_column_names,
)
from interp_core.errors import InputError
from interp_core.runtime.text import normalise_name

MAX_TABLE_BYTES = 2**29
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.)", re.IGNORECASE)
_VALUE = re.compile(rf",\s*({_QUOTED}|[^,]*)")


def read_table(path: Path, options: DataConfig) -> Table:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} exceeds the limit of 512 MiB for a table. Use an .npz file.")
    return TABLE_READERS[path.suffix.lower()](path, options)


def stream_table(path: Path, options: DataConfig, chunk_cell_count: int) -> Iterator[Table]:
    """Yield `path` in chunks of about `chunk_cell_count` cells. xlsx and ARFF are one chunk."""
    reader = TABLE_READERS[path.suffix.lower()]
    if reader is read_csv:
        yield from iterate_csv_chunks(path, options, chunk_cell_count)
    elif reader is _read_parquet:
        yield from _iterate_parquet_chunks(path, chunk_cell_count)
    else:
        yield read_table(path, options)


def _read_xlsx(path: Path, options: DataConfig) -> Table:
    import openpyxl

    def iter_rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # a sheet's declared dimensions are often wrong
        try:
            for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
                check_size(path, number, max(1, len(cells)))
                yield number, [_format_xlsx_cell(cell) for cell in cells]
        except (SyntaxError, IndexError) as error:
            raise InputError(
                f"The sheet {sheet.title!r} of {path} is corrupt. Save it again."
            ) from error

    with archives.open_archive(path), path.open("rb") as file:
        try:
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (KeyError, ValueError, SyntaxError, TypeError, OSError) as error:
            raise InputError(f"{path} is not a workbook. Save it as .xlsx or CSV.") from error
        sheets = {
            sheet.title: sheet
            for sheet in workbook.worksheets
            if (sheet.sheet_state == "visible" or sheet.title == options.sheet)
            and sum(sum(map(bool, cells)) > 1 for _, cells in islice(iter_rows(sheet), 100)) > 1
        } or {sheet.title: sheet for sheet in workbook.worksheets[:1]}
        selected = [name for name in sheets if options.sheet in ("", name)]
        if len(selected) != 1:
            names = ", ".join(map(repr, sheets))
            raise InputError(f"{path} has tables on the sheets {names}. Choose one with --sheet.")
        rows = iter_rows(sheets[selected[0]])
        return next(iterate_table_chunks(path, rows, unit="row", has_header=options.header))


def _format_xlsx_cell(cell: object) -> str:
    """Write non-integers with an exponent: text cells could make a decimal mark ambiguous."""
    if isinstance(cell, float) and cell % 1:
        is_negative, digits, exponent = Decimal(repr(cell)).as_tuple()
        return f"{'-' if is_negative else ''}{''.join(map(str, digits))}e{exponent}"
    if cell is None:
        return ""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _read_parquet(path: Path, options: DataConfig) -> Table:
    (table,) = _iterate_parquet_chunks(path, None)
    return table


def _iterate_parquet_chunks(path: Path, chunk_cell_count: int | None) -> Iterator[Table]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
            row_count, width = file.metadata.num_rows, file.metadata.num_columns
            if not row_count * width:
                raise InputError(f"{path} has no rows. Add data rows.")
            chunk_row_count = max(1, chunk_cell_count // width) if chunk_cell_count else row_count
            check_size(path, chunk_row_count, width)
            first_number = 1
            for batch in file.iter_batches(chunk_row_count) if chunk_cell_count else [file.read()]:
                yield convert_data_frame(batch.to_pandas(), path, first_number)
                first_number += len(batch)
    except (ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet. Save it again.") from error


def convert_data_frame(frame: pd.DataFrame, path: Path, first_number: int = 1) -> Table:
    """Return `frame` as a table named `path`, with numbered rows and a named index kept."""
    frame = frame.reset_index(drop=frame.index.names == [None])
    cells = frame.apply(_convert_typed_column).set_axis(
        range(first_number, first_number + len(frame))
    )
    names = [normalise_name(str(name)) for name in frame.columns]
    return Table(path, set_column_names(path, cells, names), "row")


def _convert_typed_column(column: pd.Series) -> pd.Series:
    """Convert to floats if that is lossless, and otherwise to strings."""
    if column.dtype.kind == "f" or (column.dtype.kind in "iu" and not (column.abs() > 1e15).any()):
        return column.astype(float)
    text = column.map(str, na_action="ignore") if column.dtype == object else column
    return text.astype(str).fillna("").str.strip()


def _read_arff(path: Path, options: DataConfig) -> Table:
    numbered = enumerate((line.strip() for line in io.StringIO(read_text(path), None)), 1)
    lines = ((number, line) for number, line in numbered if line and line[0] != "%")
    attributes = []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if match := _ATTRIBUTE.match(line):
            attributes.append((normalise_name(_unquote_arff_value(match[1])), match[2]))
    if not attributes:
        raise InputError(f"{path} is not an ARFF table: it has no @attribute. Declare the columns.")

    def iter_rows() -> Iterator[Row]:
        for number, line in lines:
            cells = [_unquote_arff_value(cell.strip()) for cell in _VALUE.findall(f",{line}")]
            if len(cells) != len(attributes) or line[0] == "{":
                raise InputError(
                    f"{path}, line {number} does not list {len(attributes)} values. "
                    "Fix the line; sparse ARFF is not supported."
                )
            yield number, cells

    frame = build_frame(path, iter_rows(), len(attributes))
    cells = set_column_names(path, frame, [name for name, _ in attributes])
    return Table(
        path, cells, categorical_columns=tuple(name for name, kind in attributes if kind == "{")
    )


def _unquote_arff_value(cell: str) -> str:
    if re.fullmatch(_QUOTED, cell):
        return re.sub(r"\\(.)", r"\1", cell[1:-1])
    return "" if cell == "?" else cell


TABLE_READERS: dict[str, Callable[[Path, DataConfig], Table]] = {
    ".csv": read_csv,
    ".tsv": read_csv,
    ".data": read_csv,
    ".test": read_csv,
    ".xlsx": _read_xlsx,
    ".parquet": _read_parquet,
    ".arff": _read_arff,
}
