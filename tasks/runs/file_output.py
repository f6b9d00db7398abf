"""Output files of commands."""

import csv
import filecmp
import io
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from interp_core.errors import InputError

FORMULA_PREFIXES = tuple("=+-@\t\r")


def check_no_overwrite(path: Path, content: bytes | Path) -> None:
    """Raise `InputError` if `path` is a file that differs from `content`: bytes, or a file."""
    if path.is_file() and not (
        filecmp.cmp(path, content, shallow=False)
        if isinstance(content, Path)
        else path.read_bytes() == content
    ):
        raise InputError(
            f"{path} exists and would be overwritten. Delete it, or choose another path."
        )


def write_file(path: Path, content: bytes | Path) -> Path:
    """Write bytes or copy a file to `path`, creating its parents, and return the absolute path.

    Raises:
        InputError: `path` exists with different content, or cannot be written.
    """
    check_no_overwrite(path, content)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    return path.absolute()


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Format `rows` as CSV, with an apostrophe before text that a spreadsheet would evaluate."""

    def escape_formula(cell: object) -> object:
        if not (isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES)):
            return cell
        is_negative_number = cell[0] == "-" and cell[1:].replace(".", "", 1).isdecimal()
        return cell if is_negative_number else f"'{cell}"

    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(escape_formula, row) for row in rows)
    return buffer.getvalue()
