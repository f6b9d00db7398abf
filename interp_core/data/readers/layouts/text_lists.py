"""Lists of images in text files, without a header or separated by spaces, as in Pets and ELPV."""

import csv
import io
import re
from itertools import chain, islice
from pathlib import Path

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.layouts.directory import (
    SAMPLE_SUFFIXES,
    ImageDirectory,
    is_image_name,
)
from interp_core.data.readers.layouts.label_file import (
    LabelFile,
    build_table,
    drop_columns,
    find_image_column,
)
from interp_core.data.readers.layouts.label_tables import read_label_table
from interp_core.data.readers.table_csv import read_text
from interp_core.data.readers.table_header import SEPARATORS

HEAD_LINE_COUNT = 50
_COMMENT = re.compile(r'#(?!\S*\.\w{3,4}\b)|"?sep=')
_NAME_THEN_VALUES = re.compile(
    rf"([^\"]+?(?:{'|'.join(map(re.escape, SAMPLE_SUFFIXES))}))(?:\s+(.*))?", re.I
)
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?")


def read_text_list(path: Path, directory: ImageDirectory) -> LabelFile | None:
    """Read a list that names an image in each line. Return None for any other file.

    A delimited file with a header is left to the table reader.

    Raises:
        InputError: The file is not text, or a line has another number of cells than the rest.
    """
    numbered = enumerate((line.rstrip("\n") for line in io.StringIO(read_text(path), None)), 1)
    lines = (
        (number, line)
        for number, line in numbered
        if line.strip(f' "{SEPARATORS}') and not _COMMENT.match(line)
    )
    numbered_head = list(islice(lines, HEAD_LINE_COUNT))
    head = [line for _, line in numbered_head]
    separators = [mark for mark in SEPARATORS if 2 * sum(mark in line for line in head) > len(head)]

    def count_sample_rows(separator: str) -> int:
        return sum(
            _names_image(_split_line(line, separator, directory), directory) for line in head
        )

    separator = max([*separators, " "], key=count_sample_rows)
    if 2 * count_sample_rows(separator) < max(1, len(head) - 1):
        return None
    rows = {
        number: _split_line(line, separator, directory)
        for number, line in chain(numbered_head, lines)
    }
    first_number = next(number for number, cells in rows.items() if _names_image(cells, directory))
    leading = [rows.pop(number) for number in list(rows) if number < first_number]
    header = leading[-1] if leading and _is_header(leading[-1], rows[first_number]) else None
    if header and separator != " ":
        return read_label_table(path, directory)
    rows = _join_label_words(rows, header) if separator == " " else rows
    table = build_table(path, _name_cells(path, rows, header), "line")
    table = drop_columns(table, [name for name in table.columns if (table.cells[name] == "").all()])
    column = find_image_column(table, directory)
    return LabelFile(table, column, has_header=bool(header)) if column else None


def _split_line(line: str, separator: str, directory: ImageDirectory) -> list[str]:
    """Split at `separator`; " " is any white space, except inside the name of an image."""
    if separator == " ":
        match = _NAME_THEN_VALUES.fullmatch(line.strip())
        if match and directory.find_images(match[1]):
            return [match[1], *_split_line(match[2] or "", " ", directory)]
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _names_image(cells: list[str], directory: ImageDirectory) -> bool:
    return any(is_image_name(cell) or directory.find_images(cell) for cell in cells)


def _is_header(cells: list[str], first_row: list[str]) -> bool:
    """Distinguish a header from a title, which fills fewer cells than a row."""
    return sum(map(bool, cells)) >= min(2, len(first_row)) and not all(
        map(_NUMBER.fullmatch, cells)
    )


def _join_label_words(rows: dict[int, list[str]], header: list[str] | None) -> dict[int, list[str]]:
    """Treat the words after the name as one label, if their number varies or the header says so."""
    widths = {len(cells) for cells in rows.values()}
    is_one_label = len(header) == 2 if header else len(widths) > 1 and min(widths) <= 3
    has_numbers_only = all(_NUMBER.fullmatch(cell) for cells in rows.values() for cell in cells[1:])
    if not is_one_label or (has_numbers_only and not header):
        return rows
    return {number: [cells[0], " ".join(cells[1:])] for number, cells in rows.items()}


def _name_cells(
    path: Path, rows: dict[int, list[str]], header: list[str] | None
) -> dict[int, dict[str, str]]:
    widths = [len(cells) for cells in rows.values()]
    width = len(header) if header else max(set(widths), key=widths.count)
    for number, cells in rows.items():
        if any(cells[width:]):
            raise AmbiguousDataError(
                f"{path}, line {number} has {len(cells)} cells, but other lines have {width}. "
                "Give each image one label, and quote a label that contains the separator."
            )
    names = header or [f"column {index + 1}" for index in range(width)]
    return {number: dict(zip(names, cells, strict=False)) for number, cells in rows.items()}
