"""Parsing delimited text into a `Table`."""

import codecs
import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from interp_core.config import DataConfig
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_header import SEPARATORS, Row, iterate_table_chunks
from interp_core.errors import InputError

SAMPLE_LINE_COUNT = 50
SAMPLE_LENGTH = 2**16
BLOCK_LENGTH = 2**20
_ENCODING_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def detect_encoding(path: Path) -> str:
    """Return the encoding of `path`: by its byte-order mark, or else UTF-8, or else Windows-1252.

    Raises:
        InputError: The file is binary, or has another encoding.
    """
    with path.open("rb") as file:
        prefix = file.read(4)
    declared = [encoding for bom, encoding in _ENCODING_BY_BOM.items() if prefix.startswith(bom)]
    for encoding in declared or ("utf-8-sig", "cp1252"):
        with suppress(UnicodeError), path.open(encoding=encoding, newline="") as text:
            if not any("\0" in block for block in iter(partial(text.read, BLOCK_LENGTH), "")):
                return encoding
    raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")


def read_text(path: Path) -> str:
    return path.read_bytes().decode(detect_encoding(path))


def read_csv(path: Path, options: DataConfig) -> Table:
    (table,) = iterate_csv_chunks(path, options, None)
    return table


def iterate_csv_chunks(
    path: Path, options: DataConfig, chunk_cell_count: int | None
) -> Iterator[Table]:
    """Parse `path`, whose cells are separated by one of `SEPARATORS` or by spaces.

    With `chunk_cell_count=None` the file is one chunk.

    Raises:
        InputError: The file is not text, or a row has invalid quotes or the wrong width.
    """
    encoding = detect_encoding(path)
    with path.open(encoding=encoding) as file:
        separator = _detect_separator(path, file.read(SAMPLE_LENGTH))
        file.seek(0)
        for table in iterate_table_chunks(
            path,
            _iterate_rows(path, file, separator),
            unit="line",
            has_header=options.header,
            read_bulk=partial(_read_csv_with_arrow, path, encoding, separator),
            chunk_cell_count=chunk_cell_count,
        ):
            yield replace(table, has_semicolons=separator == ";")


def _iterate_rows(path: Path, file: TextIO, separator: str) -> Iterator[Row]:
    lines = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        last_line = 0
        for cells in lines:
            newlines = lines.line_num - last_line - 1
            last_line = lines.line_num
            if newlines and "".join(cells).count(separator) == newlines * (len(cells) - 1) > 0:
                raise csv.Error(f"a quote on line {last_line - newlines} spans entire rows")
            if cells[:1] != ["sep="]:
                yield lines.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, line {lines.line_num} is not valid CSV: {error}. Check its quotes."
        ) from error


def _detect_separator(path: Path, text: str) -> str:
    lines = list(islice(filter(str.strip, io.StringIO(text, None)), SAMPLE_LINE_COUNT))
    # A separator that every line has excludes those that occur only inside some cells.
    candidates = [mark for mark in SEPARATORS if all(mark in line for line in lines)]
    if len(candidates) == 1 or "\t" in candidates:
        return candidates[0]
    from clevercsv import Detector  # its import takes longer than parsing most files

    dialect = Detector().detect("".join(lines), delimiters=candidates or list(SEPARATORS))
    if dialect is None:
        raise InputError(
            f"The separator of {path} is ambiguous. Use one separator throughout, and quote the "
            "cells that contain , ; or |."
        )
    if dialect.delimiter:
        return str(dialect.delimiter)
    widths = {len(line.split()) for line in lines}
    return " " if len(widths) == 1 and len(lines) > 2 else ","


def _read_csv_with_arrow(
    path: Path, encoding: str, separator: str, skipped_line_count: int, width: int
) -> pd.DataFrame | None:
    """A tenfold faster path. Return None unless every line is one row of `width` cells."""
    import pyarrow.csv

    content = path.read_bytes()
    if encoding != "utf-8-sig":
        content = content.decode(encoding).encode()
    if separator == " " or (b'"' in content and b' "' in content):
        return None
    names = [str(index) for index in range(width)]
    end = len(content) - len(tail := content[-4096:]) + len(tail.rstrip(b"\r\n"))
    try:
        arrow = pyarrow.csv.read_csv(
            pyarrow.py_buffer(content)[:end],
            pyarrow.csv.ReadOptions(skip_rows=skipped_line_count, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in content),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string())),
        )
    except pyarrow.ArrowInvalid:
        return None
    if skipped_line_count + len(arrow) != content.count(b"\n", 0, end) + 1:
        return None
    columns = arrow.columns
    del arrow, content
    # Each unstripped column is released as soon as it is copied.
    cells = pd.DataFrame({index: columns.pop(0).to_pandas().str.strip() for index in range(width)})
    cells.index += skipped_line_count + 1
    return cells
