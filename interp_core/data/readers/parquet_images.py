"""Parquet files with encoded images in a column, as Hugging Face publishes datasets."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from interp_core.data.dataset import to_source_array
from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.archives import create_aliased_temporary_directory
from interp_core.data.readers.image_directory import decode_labelled_files
from interp_core.data.readers.layouts.directory import ImageDirectory
from interp_core.data.readers.layouts.file_selection import MatchedFile
from interp_core.data.readers.layouts.label_file import LabelFile, build_table
from interp_core.data.readers.layouts.label_rows import label_from_rows
from interp_core.data.readers.layouts.label_tables import format_value
from interp_core.data.samples import ReadContext, Samples
from interp_core.errors import InputError

BATCH_ROW_COUNT = 256
_IMAGE_COLUMN_NAMES = ("image", "img", "jpg", "png", "image_bytes")


def has_image_column(path: Path) -> bool:
    """Return whether `path` is a readable Parquet file with a column of encoded images."""
    try:
        return bool(_list_image_columns(parquet.read_schema(path)))
    except (pa.ArrowException, OSError):
        return False  # the table reader reports the cause


def read_parquet_images(root: Path, paths: Sequence[Path], context: ReadContext) -> Samples:
    """Read the shards `paths`, whose names below `root` may give the splits.

    Raises:
        InputError: A file is corrupt, the files' columns differ, or the labels are ambiguous.
    """
    with create_aliased_temporary_directory(str(root), context.report) as temporary_root:
        directory = ImageDirectory(root, [], [], context)
        files = []
        for path in paths:
            try:
                label_file, images = _extract_images(
                    path, temporary_root / path.relative_to(root), context
                )
            except pa.ArrowException as error:
                raise InputError(f"{path} cannot be read as Parquet. Save it again.") from error
            if images:
                files.append(MatchedFile(label_file, list(images), directory.infer_split(path)))
        if not files:
            raise InputError(f"{paths[0]} has no rows. Add some.")
        labelled = label_from_rows(files, directory)
        directory = replace(
            directory, images=[row for file in files for row in sorted(file.images)]
        )
        directory.record_unlabelled(labelled.files, "has no label")
        samples = decode_labelled_files(labelled, context)
    assert samples.sources is not None
    sources = (root / Path(source).relative_to(temporary_root) for source in samples.sources)
    return replace(samples, sources=to_source_array(sources))


def _list_image_columns(schema: Any) -> list[str]:
    return [
        field.name
        for field in schema
        if (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
        or (field.type in (pa.binary(), pa.large_binary()) and field.name in _IMAGE_COLUMN_NAMES)
    ]


def _extract_images(
    path: Path, output_prefix: Path, context: ReadContext
) -> tuple[LabelFile, list[Path]]:
    """Write each row's image to a file that is named after the row, and return the other cells."""
    records, images = {}, []
    output_prefix.parent.mkdir(parents=True, exist_ok=True)
    with parquet.ParquetFile(path) as file:
        image_columns = _list_image_columns(file.schema_arrow)
        image_column = _select_image_column(path, image_columns, context)
        class_names = _read_class_names(file.schema_arrow)
        rows = (row for batch in file.iter_batches(BATCH_ROW_COUNT) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            content = row[image_column]
            content = content["bytes"] if isinstance(content, dict) else content
            images.append(Path(f"{output_prefix}, row {number}"))
            images[-1].write_bytes(content or b"")
            records[number] = {
                name: "" if name in image_columns else _format_cell(value, class_names.get(name))
                for name, value in row.items()
                if name == image_column or name not in image_columns
            }
    table = build_table(path, records, "row")
    table = replace(table, categorical_columns=tuple(class_names))
    return LabelFile(table, image_column, may_be_unlabelled=True), images


def _select_image_column(path: Path, names: Sequence[str], context: ReadContext) -> str:
    names = [name for name in names if name not in context.options.ignore] or names
    preferred = [name for name in names if name in _IMAGE_COLUMN_NAMES] or names
    if len(preferred) > 1:
        raise AmbiguousDataError(
            f"{path} has images in the columns {preferred[0]!r} and {preferred[1]!r}. "
            "Leave one out with --ignore."
        )
    return preferred[0]


def _read_class_names(schema: Any) -> dict[str, list[str]]:
    """Return the names of each ClassLabel column, which Hugging Face stores in the metadata."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    return {
        name: feature["names"]
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("names")
    }


def _format_cell(value: Any, class_names: list[str] | None) -> str:
    if class_names and isinstance(value, int):
        # The label -1 marks a test row whose class is withheld.
        return class_names[value] if 0 <= value < len(class_names) else ""
    return format_value(value)
