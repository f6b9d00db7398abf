"""The table of label formats, and the search of a directory for files in them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.layouts.cub import read_cub_index
from interp_core.data.readers.layouts.directory import ImageDirectory
from interp_core.data.readers.layouts.file_selection import MatchedFile
from interp_core.data.readers.layouts.label_file import LabelFile
from interp_core.data.readers.layouts.label_studio import read_label_studio_export
from interp_core.data.readers.layouts.label_tables import read_json_records, read_label_table
from interp_core.data.readers.layouts.text_lists import read_text_list
from interp_core.data.readers.table_formats import MAX_TABLE_BYTES
from interp_core.errors import InputError


@dataclass(frozen=True)
class LabelFormat:
    read: Callable[[Path, ImageDirectory], LabelFile | None]
    """Returns None if the file has another format, or names no image."""
    suffixes: tuple[str, ...]


_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".arff")
LABEL_FORMATS = (
    LabelFormat(read_cub_index, (".txt",)),
    LabelFormat(read_label_studio_export, (".json", ".csv", ".tsv")),
    LabelFormat(read_json_records, (".json", ".jsonl", ".ndjson")),
    LabelFormat(read_text_list, (".csv", ".tsv", ".txt", ".lst")),
    LabelFormat(read_label_table, _TABLE_SUFFIXES),
)
"""The first reader that recognises a file reads it."""
_REASON_BY_FILE_NAME = {
    r"submission": "is a sample submission, whose labels are placeholders",
    r"readme|licen[cs]e|credits|attribution": "is documentation",
    r"(^|[_ -])b?box(es)?($|[_ -])|landmark|keypoint": "holds coordinates, not labels",
}
_LABEL_FILE_NAME = re.compile(r"label|metadata|_classes|^(train|val|valid|test)$", re.I)


def find_label_files(directory: ImageDirectory) -> list[MatchedFile]:
    """Read the files that label or list the images, and record all other files as skipped.

    Raises:
        InputError: A file that is meant to hold the labels is invalid.
    """
    report = directory.context.report
    image_stems = {image.with_suffix("") for image in directory.images}
    label_files: dict[Path, LabelFile] = {}
    reasons = {}
    for path in directory.other_files:
        is_sidecar = path.with_suffix("") in image_stems and path.suffix not in _TABLE_SUFFIXES
        result = "describes one image" if is_sidecar else _read_label_file(path, directory)
        if isinstance(result, str):
            reasons[path] = result
        else:
            label_files[path] = result
    companions = {path for file in label_files.values() for path in file.companion_paths}
    matched = []
    for path, label_file in label_files.items():
        if path not in companions:
            file = MatchedFile.from_label_file(label_file, directory)
            if _is_remark(file, directory):
                reasons[path] = "has remarks on the images, not their labels"
            else:
                matched.append(file)
    for path, reason in reasons.items():
        if path not in companions:
            report.record_skipped(path, reason)
    return matched


def _read_label_file(path: Path, directory: ImageDirectory) -> LabelFile | str:
    """Return the content of `path`, or the reason to skip it."""
    suffix = path.suffix.lower()
    if not (readers := [entry.read for entry in LABEL_FORMATS if suffix in entry.suffixes]):
        return "is no image or table of a format that is read"
    for pattern, reason in _REASON_BY_FILE_NAME.items():
        if re.search(pattern, path.stem, re.I):
            return reason
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} exceeds the limit of 512 MiB for a table. Use a subset.")
        return next(
            filter(None, (read(path, directory) for read in readers)), "names none of the images"
        )
    except InputError as error:
        is_flat = all(image.parent == path.parent for image in directory.images)
        is_required = _LABEL_FILE_NAME.search(path.stem) or (is_flat and suffix != ".txt")
        if is_required or isinstance(error, AmbiguousDataError):
            raise
        cause = str(error).split(". ")[0].replace(str(path), path.name)
        return f"is no table of labels ({cause})"


def _is_remark(file: MatchedFile, directory: ImageDirectory) -> bool:
    """Whether a text or JSON file has captions or checksums, or notes on a few sorted images."""
    label_file = file.label_file
    if file.path.suffix.lower() in _TABLE_SUFFIXES or label_file.may_be_unlabelled:
        return False
    columns = [set(label_file.table.get_column_text(name)) for name in label_file.value_columns]
    if columns and all(
        len(values) > max(9, 0.9 * len(label_file.table))
        and any(sum(map(str.isalpha, value)) > 1 for value in values)
        for values in columns
    ):
        return True
    if file.split is not None or _LABEL_FILE_NAME.search(file.path.stem):
        return False
    has_subdirectories = len({image.parent for image in directory.images}) > 1
    return has_subdirectories and 4 * len(file.images) < len(directory.images)
