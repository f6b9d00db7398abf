"""Reading prediction inputs with the preprocessing of the model's training data."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import batched, chain, groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.readers import archives, images
from interp_core.data.readers.dispatch import TABLE_SUFFIXES
from interp_core.data.readers.listing import find_excluded_files, list_files
from interp_core.data.samples import ReadContext
from interp_core.data.schema import OTHER_CATEGORY
from interp_core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from interp_core.data.readers.table import Table

type RawInput = str | os.PathLike[str] | Image.Image | pd.DataFrame
type RawInputs = RawInput | Iterable[RawInput]
type FetchFunction = Callable[[str, IngestionReport], AbstractContextManager[Path]]

IMAGE_BATCH_SIZE = 2048
"""The number of image files that are decoded before any of them is predicted."""
TABLE_CHUNK_CELL_COUNT = 2**19
"""The same for the cells of a table file."""
_NOTE_SUBJECT = re.compile(r"[^'\d]*(?:'[^']*')?\D*")
"""A note's text up to its first number outside a column's name."""


@dataclass(frozen=True)
class UnlabelledSamples:
    names: list[str]
    """The source of each sample: a file path, with a row or array index if applicable."""
    values: NDArray[Any]
    """uint8 pixels [N, C, H, W], or float32 rows [N, columns]. Empty for unreadable samples."""
    defects: dict[int, str] = field(default_factory=dict)
    """By row index, why a sample could not be read as the training data was."""
    unknown_categories: dict[int, dict[str, str]] = field(default_factory=dict)
    """By row index and column, the text of each cell that is stored as `OTHER_CATEGORY`."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_readable(self) -> bool:
        return len(self.values) == len(self.names)

    def slice_rows(self, start: int, stop: int) -> "UnlabelledSamples":
        def slice_entries[Value](entries: dict[int, Value]) -> dict[int, Value]:
            return {row - start: entries[row] for row in range(start, stop) if row in entries}

        return UnlabelledSamples(
            self.names[start:stop],
            self.values[start:stop],
            slice_entries(self.defects),
            slice_entries(self.unknown_categories),
        )


def fetch_local_path(location: str, report: IngestionReport) -> AbstractContextManager[Path]:
    """Return a context that yields `location` as a path. Raise InputError if it does not exist."""
    if not location or not (path := Path(location).expanduser()).exists():
        raise InputError(f"There is no file or directory {location!r}. Check the path.")
    return nullcontext(path)


def read_raw_inputs(
    inputs: RawInputs, context: ReadContext, fetch_fn: FetchFunction
) -> Iterator[UnlabelledSamples]:
    """Yield the samples of `inputs` in order, in the format of `context.reference_schema`.

    Args:
        inputs: A location, a PIL image or a DataFrame, or an iterable of them.
        context: The options, and the report that receives notes and unreadable files.
        fetch_fn: Makes a location available as a local path.

    Raises:
        InputError: An input has another type, or does not match the schema.
    """
    is_single = isinstance(inputs, str) or _is_data_frame(inputs)
    items: Any = inputs if isinstance(inputs, Iterable) and not is_single else [inputs]
    for index, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            location = os.fspath(item)
            with fetch_fn(location, context.report) as path:
                yield from _rename_samples(read_unlabelled(path, context), path, location)
        elif isinstance(item, Image.Image):
            yield _read_pil_image(item, f"image {index + 1}", context)
        elif _is_data_frame(item):
            from interp_core.data.readers.table_formats import convert_data_frame

            if len(item):
                yield _encode_table(convert_data_frame(item, Path("DataFrame")), context)
        else:
            raise InputError(
                f"An input is a {type(item).__name__}. Pass paths, PIL images or a DataFrame."
            )


def read_unlabelled(path: Path, context: ReadContext) -> Iterator[UnlabelledSamples]:
    """Yield the samples in `path`, in the format of the required `context.reference_schema`.

    `path` is an image, a table, an .npz file with an array x, or a directory or archive of
    images or tables.

    Raises:
        InputError: `path` is invalid, or has no inputs that match the schema.
    """
    schema = context.reference_schema
    assert schema is not None
    suffix = path.suffix.lower()
    if path.is_dir():
        files = list_files(path)[0]
        excluded = find_excluded_files(path, files, context)
        files = [file for file in files if file not in excluded]
        kind = "table" if schema.columns else "image"
        suffixes = (
            TABLE_SUFFIXES
            if schema.columns
            else (*images.IMAGE_SUFFIXES, *images.UNSUPPORTED_IMAGE_SUFFIXES)
        )
        if not (input_files := [file for file in files if file.suffix.lower() in suffixes]):
            raise InputError(f"{path} contains no {kind}. Check the path.")
        for file in sorted({*files} - {*input_files}):
            context.report.record_skipped(file, f"is no {kind}")
        if schema.columns:
            for file in input_files:
                yield from _read_table_file(file, context)
        else:
            for batch in batched(input_files, IMAGE_BATCH_SIZE):  # Python 3.12
                yield from _read_image_files(batch, context)
    elif archives.is_archive(path):
        with archives.extract_archive(path, context.report) as directory:
            yield from _rename_samples(read_unlabelled(directory, context), directory, str(path))
    elif suffix == ".npz":
        from interp_core.data.readers.npz import read_npz_inputs

        if (values := read_npz_inputs(path)).shape[1:] != schema.input_shape:
            raise InputError(
                f"x in {path} has samples of shape {values.shape[1:]}, but the model takes "
                f"{schema.input_shape}. Save them with that shape."
            )
        yield UnlabelledSamples([f"{path}, x[{index}]" for index in range(len(values))], values)
    elif suffix in TABLE_SUFFIXES:
        yield from _read_table_file(path, context)
    else:
        yield from _read_image_files([path], context)


def _is_data_frame(value: object) -> bool:
    """Test without importing pandas, which prediction on images does not need."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def _rename_samples(
    batches: Iterable[UnlabelledSamples], path: Path, location: str
) -> Iterator[UnlabelledSamples]:
    for samples in batches:
        names = [name.replace(str(path), location.rstrip("/"), 1) for name in samples.names]
        yield replace(samples, names=names)


def _read_image_files(files: Sequence[Path], context: ReadContext) -> Iterator[UnlabelledSamples]:
    """Yield alternating runs of readable and unreadable files, so that the order is kept."""
    previous_skipped_count = len(context.report.skipped)
    inputs, read_indices = images.read_images(files, context)
    reasons = iter(entry.reason for entry in context.report.skipped[previous_skipped_count:])
    readable = UnlabelledSamples(
        [str(files[index]) for index in read_indices], inputs.values, inputs.warnings
    )
    start = 0
    for is_readable, indices in groupby(range(len(files)), set(read_indices).__contains__):
        names = [str(files[index]) for index in indices]
        if is_readable:
            yield readable.slice_rows(start, start + len(names))
            start += len(names)
        else:
            defects = {row: f"The file {next(reasons)}." for row in range(len(names))}
            yield UnlabelledSamples(names, inputs.values[:0], defects)


def _read_pil_image(image: Image.Image, name: str, context: ReadContext) -> UnlabelledSamples:
    schema = context.reference_schema
    assert schema is not None
    size, white_level = images.get_schema_format(schema)
    try:
        # A copy, because decoding a JPEG at a reduced size would modify the caller's image.
        pixels, warning = images.decode_image(image.copy(), size, white_level)
    except (OSError, ValueError) as error:
        raise InputError(f"{name} cannot be read: {error}.") from error
    defects = {0: warning} if warning else {}
    return UnlabelledSamples([name], images.convert_channels(pixels[None], schema), defects)


def _read_table_file(path: Path, context: ReadContext) -> Iterator[UnlabelledSamples]:
    """Yield a table in chunks. Of a long file's notes on one subject, only the first is kept."""
    from interp_core.data.readers.table_encoding import iterate_tables_for_model

    chunks = iterate_tables_for_model(path, context, TABLE_CHUNK_CELL_COUNT)
    head = list(islice(chunks, 2))
    subjects = set()
    decimal_mark = context.default_decimal_mark
    for chunk in chain(head, chunks):
        table = chunk.restore_empty_rows()
        report = IngestionReport()
        yield _encode_table(
            table, replace(context, report=report, default_decimal_mark=decimal_mark)
        )
        decimal_mark = report.decimal or decimal_mark
        rows = f"{path}, {table.row_unit}s {table.cells.index[0]} to {table.cells.index[-1]}: "
        for note in report.notes:
            if len(head) == 1:
                context.report.notes.append(note)
            elif (subject := _NOTE_SUBJECT.findall(note)[0]) not in subjects:
                subjects.add(subject)
                context.report.notes.append(note if note in table.notes else rows + note)


def _encode_table(table: "Table", context: ReadContext) -> UnlabelledSamples:
    from interp_core.data.readers.table_encoding import encode_with_schema
    from interp_core.data.readers.table_numbers import NumberParser

    schema = context.reference_schema
    assert schema is not None
    context.report.notes += table.notes
    values = encode_with_schema(table, schema, NumberParser(table, context), context.report).values
    unknown_categories: dict[int, dict[str, str]] = {}
    for column in schema.preparation.categories:
        if len(rows := np.flatnonzero(values[:, schema.columns.index(column)] == OTHER_CATEGORY)):
            cells = table.get_column_text(table.find_column(column, "which the model needs"))
            for row in rows.tolist():
                unknown_categories.setdefault(row, {})[column] = cells[row]
    names = table.format_row_locations()
    return UnlabelledSamples(names, values, unknown_categories=unknown_categories)
