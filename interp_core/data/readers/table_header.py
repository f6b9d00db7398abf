"""Parsing rows of cells into a table: header detection among titles, footnotes and empty rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import pandas as pd

from interp_core.data.readers.table import Table
from interp_core.data.readers.table_first_row import NUMBER, detect_header
from interp_core.errors import InputError
from interp_core.runtime.text import normalise_name

MAX_COLUMNS = 4096
MAX_CELLS = 10**8
HEADER_SEARCH_ROWS = 100
MAX_FOOTNOTE_LINES = 6
TOTAL_ROW_LABELS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
SEPARATORS = "\t;|,"
UNNAMED_INDEX_COLUMN = "(no name)"
"""The name given to an unnamed first column, which is how pandas and R write row labels."""

Row = tuple[int, list[str]]
"""A one-based row number and the row's cells."""


def iterate_table_chunks(
    path: Path,
    rows: Iterable[Row],
    *,
    unit: str,
    has_header: bool | None = None,
    read_bulk: Callable[[int, int], pd.DataFrame | None] = lambda *_: None,
    chunk_cell_count: int | None = None,
) -> Iterator[Table]:
    """Parse `rows`. The header is the first row of the modal width that is over half non-empty.

    Args:
        path: The file, for messages.
        rows: All its rows.
        unit: The word for a row in messages.
        has_header: None to detect it. Without a header, the columns are "column 1" and so on.
        read_bulk: Takes the number of rows to skip and the width. It may return all the other
            rows, if they are regular.
        chunk_cell_count: Yield tables of about this many cells, in constant memory. If it is None,
            yield one table.

    Raises:
        InputError: The table is empty or too large, or a row or a column name is invalid.
    """
    width_by_empty_row: dict[int, int] = {}

    def skip_empty_rows() -> Iterator[Row]:
        for number, row_cells in rows:
            if "".join(row_cells).strip():
                yield number, row_cells
            else:
                width_by_empty_row[number] = len(row_cells)

    non_empty_rows = skip_empty_rows()
    if not (head := list(islice(non_empty_rows, HEADER_SEARCH_ROWS))):
        raise InputError(f"{path} is empty. Pass a table with a header and rows.")
    cell_counts = [len(_drop_empty_cells(cells)) for _, cells in head]
    last_indices = [
        max(index for index, cell in enumerate(cells) if cell.strip()) for _, cells in head
    ]
    modal_last_index = mode(last_indices[len(last_indices) // 2 :])
    header_index = 0
    while header_index + 1 < len(head) and (
        last_indices[header_index] < modal_last_index
        or 2 * (cell_counts[header_index] + _is_unnamed_index_pair(head[header_index]))
        <= max(cell_counts)
    ):
        header_index += 1
    header_number, header_cells = head[header_index]
    if has_header is None:
        following_rows = [cells for _, cells in head[header_index + 1 :]]
        has_header = detect_header(header_cells, following_rows, f"{path}, {unit} {header_number}")
    names = [normalise_name(cell) for cell in header_cells]
    while not names[-1]:
        names.pop()
    if not has_header:
        # Rows with many empty cells are data too, unless they have only a title's one cell.
        while (
            header_index
            and cell_counts[header_index - 1] > 1
            and (len(head[header_index - 1][1]) == len(header_cells))
        ):
            header_index -= 1
        header_number = head[header_index][0]
        names = [f"column {index + 1}" for index in range(max(last_indices[header_index:]) + 1)]
    for title_number, title_cells in head[:header_index]:
        if len(names) > 2 and _is_row_with_other_separator(title_cells, len(names)):
            raise InputError(
                f"{path}, {unit} {title_number} has 1 cells, but the header has {len(names)}. "
                "Use one separator throughout."
            )
    notes = []
    if not has_header:
        notes.append(
            f"The data starts at {unit} {header_number}, with no header. The columns are named "
            f"'column 1' to {names[-1]!r}."
        )
    elif header_index:
        notes.append(f"Took {unit} {header_number} for the header, and what is above for a title.")
    body = _validate_rows(
        path, chain(head[header_index + has_header :], non_empty_rows), len(names), unit, notes
    )
    skipped_count = header_number if has_header else header_number - 1
    chunks: Iterable[tuple[pd.DataFrame, bool]]
    if chunk_cell_count:
        chunks = _iterate_frames(path, body, len(names), chunk_cell_count)
    elif len(head) < HEADER_SEARCH_ROWS or (cells := read_bulk(skipped_count, len(names))) is None:
        chunks = [(build_frame(path, body, len(names)), True)]
    else:
        if (cells[0] == "").any():
            is_empty = (cells == "").all(axis=1)
            width_by_empty_row |= dict.fromkeys(cells.index[is_empty], len(names))
            cells = cells[~is_empty]
        chunks = [(cells, True)]
    for cells, is_last in chunks:
        last_number = cells.index[-1]
        widths = {
            number: width_by_empty_row.pop(number)
            for number in list(width_by_empty_row)
            if is_last or number < last_number
        }
        # A blank line is a row only in a table of one column. A sheet can end in empty rows.
        empty_row_numbers = tuple(
            number
            for number, width in widths.items()
            if number > skipped_count
            and (
                (unit == "line" and width >= len(names))
                or ((unit != "line" or len(names) == 1) and number < last_number)
            )
        )
        if has_header:
            cells = _drop_repeated_headers(cells, header_cells, unit, notes)
        if is_last:
            cells = _drop_summary_row(cells, unit, notes)
        check_size(path, *cells.shape)
        cells = _name_columns(path, cells, names, f"{unit} {header_number}")
        yield Table(path, cells, unit, notes=tuple(notes), empty_row_numbers=empty_row_numbers)
        notes.clear()


def _iterate_frames(
    path: Path, rows: Iterator[Row], width: int, cell_count: int
) -> Iterator[tuple[pd.DataFrame, bool]]:
    """Yield (frame, is_last). The last frame takes the remainder, so that none is short."""
    row_count = max(HEADER_SEARCH_ROWS, cell_count // width)
    frame = build_frame(path, islice(rows, row_count), width)
    for first_row in rows:
        next_frame = build_frame(path, chain([first_row], islice(rows, row_count - 1)), width)
        if len(next_frame) < row_count:
            frame = pd.concat([frame, next_frame])
        else:
            yield frame, False
            frame = next_frame
    yield frame, True


def _drop_summary_row(cells: pd.DataFrame, unit: str, notes: list[str]) -> pd.DataFrame:
    first_cell = next(filter(None, cells.iloc[-1]), "")
    if first_cell.lower().rstrip(":") in TOTAL_ROW_LABELS and (
        (cells[:-1] != first_cell).all(axis=None) and len(cells) > 1
    ):
        notes.append(f"Left out {unit} {cells.index[-1]}, {first_cell!r}, as a summary row.")
        return cells[:-1]
    return cells


def _name_columns(
    path: Path, cells: pd.DataFrame, names: list[str], header_location: str
) -> pd.DataFrame:
    """Apply `names`, and drop the columns that have neither a name nor a value."""
    unused = [index for index, name in enumerate(names) if not name and (cells[index] == "").all()]
    names = [name for index, name in enumerate(names) if index not in unused]
    names[0] = names[0] or UNNAMED_INDEX_COLUMN
    if not all(names):
        raise InputError(f"{path}, {header_location} has an unnamed column. Name it.")
    return set_column_names(path, cells.drop(columns=unused), names)


def build_frame(path: Path, rows: Iterator[Row], width: int) -> pd.DataFrame:
    """Build a DataFrame in batches, since lists of strings need ten times its memory."""
    check_size(path, 1, width)
    frames = []
    row_count = 0
    while batch := dict(islice(rows, 2**16 // width)):
        row_count += len(batch)
        check_size(path, row_count, width)
        frames.append(pd.DataFrame(batch.values(), list(batch), dtype=str))
    if not frames:
        raise InputError(f"{path} has no rows below its header. Add data rows.")
    return pd.concat(frames).apply(lambda column: column.str.strip())


def set_column_names(path: Path, cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has two columns named {duplicates[0]!r}. Rename one.")
    return cells.set_axis(names, axis=1)


def check_size(path: Path, row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        raise InputError(
            f"{path} has more than {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. "
            "Use a subset, or an .npz file."
        )


def _drop_repeated_headers(
    cells: pd.DataFrame, header_cells: list[str], unit: str, notes: list[str]
) -> pd.DataFrame:
    """Drop the copies of the header that concatenating files leaves among the rows."""
    copies = cells
    for index, name in zip(cells.columns, header_cells, strict=False):
        copies = copies[copies[index] == name.strip()]
    if copies.empty or len(copies) == len(cells):
        return cells
    notes.append(f"Left out {len(copies)} copies of the header, from {unit} {copies.index[0]} on.")
    return cells.drop(index=copies.index)


def _drop_empty_cells(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def _is_row_with_other_separator(cells: list[str], width: int) -> bool:
    """Whether a single cell is a full row with another separator, as in concatenated exports."""
    return len(cells) == 1 and any(
        cells[0].count(separator) == width - 1 for separator in SEPARATORS
    )


def _is_unnamed_index_pair(row: Row) -> bool:
    return len(row[1]) == 2 and not row[1][0].strip()


def _validate_rows(
    path: Path, rows: Iterator[Row], width: int, unit: str, notes: list[str]
) -> Iterator[Row]:
    """Yield rows of `width` cells. A short line is an error unless it is in a final footnote."""
    footnote_start = None
    for number, cells in rows:
        if len(cells) == width and not footnote_start:
            yield number, cells
            continue
        is_footnote = (
            unit == "line"
            and width > 2
            and len(cells) == 1
            and not NUMBER.fullmatch(cells[0].strip())
        )
        if (
            is_footnote
            and not _is_row_with_other_separator(cells, width)
            and number < (footnote_start or (number,))[0] + MAX_FOOTNOTE_LINES
        ):
            footnote_start = footnote_start or (number, cells)
            continue
        is_short_line = len(cells) < width and unit == "line"
        if footnote_start or is_short_line or _drop_empty_cells(cells[width:]):
            number, cells = footnote_start or (number, cells)
            raise InputError(
                f"{path}, {unit} {number} has {len(cells)} cells, but the header has {width}. "
                "Fix the row."
            )
        yield number, cells[:width] + [""] * (width - len(cells))
    if footnote_start:
        notes.append(f"Took the text from {unit} {footnote_start[0]} on for a footnote.")
