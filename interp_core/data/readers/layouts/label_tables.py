"""Labels in a table with a header: CSV, a workbook, Parquet, or JSON records as Hugging Face's."""

import json
from pathlib import Path
from typing import Any

from interp_core.data.readers.layouts.directory import ImageDirectory, is_image_name
from interp_core.data.readers.layouts.label_file import LabelFile, build_table, find_image_column
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_csv import read_csv, read_text
from interp_core.data.readers.table_formats import TABLE_READERS, read_table
from interp_core.errors import InputError


def read_label_table(path: Path, directory: ImageDirectory) -> LabelFile | None:
    """Read a table, or return None if it names no image. Raise `InputError` if it is invalid."""
    read = read_table if path.suffix.lower() in TABLE_READERS else read_csv
    table = read(path, directory.context.options)
    is_headerless = any(
        is_image_name(name) and directory.find_images(name) for name in table.columns
    )
    table = table.convert_header_to_row() if is_headerless else table
    column = find_image_column(table, directory)
    has_header = table.columns[0] != "column 1"
    return LabelFile(table, column, has_header=has_header) if column else None


def read_json_records(path: Path, directory: ImageDirectory) -> LabelFile | None:
    """Read JSON Lines, a list of objects, or an object that maps image names to labels."""
    table = convert_records(path, load_records(path))
    column = None if table is None else find_image_column(table, directory)
    return LabelFile(table, column) if table is not None and column else None


def load_records(path: Path) -> dict[int, dict[str, Any]]:
    """Return the objects in a .json or .jsonl file by line or item number, if it lists objects.

    Raises:
        InputError: The file is not valid JSON.
    """
    text = read_text(path)
    is_json_lines = path.suffix.lower() != ".json"
    items = {}
    for number, document in enumerate(text.split("\n") if is_json_lines else [text], 1):
        try:
            if document.strip():
                items[number] = json.loads(document)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {number + error.lineno - 1} is not valid JSON: {error.msg}. Fix it."
            ) from error
    if not is_json_lines:
        content = items.get(1)
        if isinstance(content, dict) and all(map(is_image_name, content)):
            content = [{"file": name, "label": label} for name, label in content.items()]
        items = dict(enumerate(content, 1)) if isinstance(content, list) else {}
    return items if all(isinstance(item, dict) for item in items.values()) else {}


def convert_records(path: Path, records: dict[int, dict[str, Any]]) -> Table | None:
    """Return `records` as a table, or None if they have no field."""
    if not any(records.values()):
        return None
    cells = {
        number: {name: format_value(value) for name, value in record.items()}
        for number, record in records.items()
    }
    return build_table(path, cells, "item" if path.suffix.lower() == ".json" else "line")


def format_value(value: Any) -> str:
    """Return a JSON value as the text of a cell. A list of labels is written as a list."""
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)
