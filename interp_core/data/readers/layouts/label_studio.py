"""Label Studio's exports of a classification project: JSON, JSON-MIN, CSV and TSV."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from interp_core.data.readers.layouts.directory import ImageDirectory, is_image_name
from interp_core.data.readers.layouts.label_file import LabelFile, drop_columns, find_image_column
from interp_core.data.readers.layouts.label_tables import (
    convert_records,
    format_value,
    load_records,
)
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_csv import read_text
from interp_core.data.readers.table_formats import read_table

_BOOKKEEPING_COLUMNS = (
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
)
_EXPORT_SIGNATURE = re.compile(r"annotation_id.*lead_time|/data/(upload|local-files)/", re.I)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def read_label_studio_export(path: Path, directory: ImageDirectory) -> LabelFile | None:
    """Read one row for each annotation. Return None if `path` is not an export for the images."""
    table = _read_json(path) if path.suffix.lower() == ".json" else _read_csv(path, directory)
    if table is None:
        return None
    table = drop_columns(
        table, [name for name in table.columns if name.lower() in _BOOKKEEPING_COLUMNS]
    )
    # An upload's name has its spaces replaced by underscores, and its punctuation removed.
    name_by_upload = {
        re.sub(r"[^-\w.]", "", image.name.replace(" ", "_")): image.name
        for image in directory.images
    }

    def resolve_cell(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        if cell.startswith('{"choices"'):
            return format_value(json.loads(cell)["choices"])
        if not is_image_name(cell) and not is_image_name(cell.partition("?")[0]):
            return cell
        url = urlsplit(cell)
        location = parse_qs(url.query).get("d", [unquote(url.path)])[0]
        name = _UPLOAD_PREFIX.sub("", location.rpartition("/")[2])
        return location if directory.find_images(location) else name_by_upload.get(name, name)

    table = replace(table, cells=table.cells.map(resolve_cell))
    if (column := find_image_column(table, directory)) is None:
        return None
    return LabelFile(table, column, is_last_column_target=False, may_be_unlabelled=True)


def _read_csv(path: Path, directory: ImageDirectory) -> Table | None:
    is_export = _EXPORT_SIGNATURE.search(read_text(path)[:2000])
    return read_table(path, directory.context.options) if is_export else None


def _read_json(path: Path) -> Table | None:
    tasks = load_records(path)
    if any("annotation_id" in task and "lead_time" in task for task in tasks.values()):
        return convert_records(path, tasks)
    if not all(isinstance(task.get("data"), dict) for task in tasks.values()):
        return None
    rows = [
        (number, task["data"] | choices)
        for number, task in tasks.items()
        for choices in _list_choices(task) or [{}]
    ]
    if (table := convert_records(path, dict(enumerate(row for _, row in rows)))) is None:
        return None
    controls = {name for task in tasks.values() for row in _list_choices(task) for name in row}
    cells = table.cells.set_axis([number for number, _ in rows])
    return replace(table, cells=cells, row_unit="task", categorical_columns=tuple(sorted(controls)))


def _list_choices(task: dict[str, Any]) -> list[dict[str, list[str]]]:
    """Return the choices of each submitted annotation, or only those of the ground truth."""
    annotations = [
        annotation
        for annotation in task.get("annotations") or task.get("completions") or ()
        if isinstance(annotation, dict) and not annotation.get("was_cancelled")
    ]
    ground_truth = [annotation for annotation in annotations if annotation.get("ground_truth")]
    return [
        {
            result.get("from_name") or "choice": result["value"]["choices"]
            for result in annotation.get("result") or ()
            if "choices" in (result.get("value") or ())
        }
        for annotation in ground_truth or annotations
    ]
