"""Dispatch from a data source to the reader for its format."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from interp_core.config import SplitConfig
from interp_core.data.dataset import Dataset, to_source_array
from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers import archives, idx
from interp_core.data.readers.image_directory import decode_labelled_files, label_images
from interp_core.data.readers.layouts.directory import ImageDirectory, is_image_name
from interp_core.data.readers.listing import find_excluded_files, list_files
from interp_core.data.samples import ReadContext, Samples
from interp_core.data.splitting import split_dataset
from interp_core.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".arff", ".data", ".test")
READERS = dict.fromkeys(archives.ARCHIVE_SUFFIXES, "dispatch:read_archive")
READERS |= {".npz": "npz:read_npz"}
READERS |= dict.fromkeys(TABLE_SUFFIXES, "table_encoding:read_rows")
"""Import paths by file suffix, resolved lazily so that reading images does not import pandas."""


def read_data(source: object, split: SplitConfig, context: ReadContext | None = None) -> Dataset:
    """Read `source`, a `Path` or a torch Dataset, and draw the splits that it lacks by `split`.

    Raises:
        InputError: The source is invalid or cannot be split, or it has unreadable samples and
            `context.options.skip_broken` is False.
    """
    context = context or ReadContext()
    samples = read_samples(source, context)
    if not context.options.skip_broken:
        context.report.raise_if_unreadable()
    try:
        return split_dataset(samples, split, context.report)
    except InputError as error:
        if not (target := context.report.target) or isinstance(error, AmbiguousDataError):
            raise
        origin = f" of {source}" if isinstance(source, Path) else ""
        raise InputError(
            f"{error} The target is {target!r}{origin}; change it with --target or --task."
        ) from error


def read_samples(source: object, context: ReadContext) -> Samples:
    """Read `source` without splitting it. Unreadable samples are recorded in `context.report`.

    Raises:
        InputError: The source is missing or invalid, or has no readable labelled sample.
    """
    if not isinstance(source, Path):
        from interp_core.data.readers.torch_datasets import read_torch_dataset

        return read_torch_dataset(source, context)
    if not source.exists():
        raise InputError(f"There is no file or directory {source}. Check the path.")
    samples = _read_directory(source, context) if source.is_dir() else _read_file(source, context)
    if not len(samples):
        context.report.raise_if_unreadable()
        raise InputError(f"{source} contains no labelled samples. Add some.")
    return _strip_source_prefix(samples, source if source.is_dir() else source.parent)


def read_archive(path: Path, context: ReadContext) -> Samples:
    """Extract an archive and read it as a directory. Nested archives are skipped."""
    with archives.extract_archive(path, context.report) as directory:
        samples = _read_directory(directory, context, file_suffixes=(".npz", *TABLE_SUFFIXES))
        return _strip_source_prefix(samples, directory)


def _strip_source_prefix(samples: Samples, root: Path) -> Samples:
    if samples.sources is None:
        return samples
    prefix = f"{root}/"
    sources = to_source_array([source.removeprefix(prefix) for source in samples.sources.tolist()])
    return replace(samples, sources=sources)


def _read_file(path: Path, context: ReadContext) -> Samples:
    suffix = next((suffix for suffix in READERS if path.name.lower().endswith(suffix)), None)
    if suffix is None or not path.is_file():
        raise InputError(
            f"There is no reader for {path}. Pass a directory, or one of {', '.join(READERS)}."
        )
    if (samples := _read_parquet_images(path.parent, [path], context)) is not None:
        return samples
    reader: Callable[[Path, ReadContext], Samples] = resolve_name(
        f"{__package__}.{READERS[suffix]}"
    )
    return reader(path, context)


def _read_directory(
    root: Path, context: ReadContext, file_suffixes: tuple[str, ...] = tuple(READERS)
) -> Samples:
    """Read IDX files, images in any layout, one data file, or a table for each split."""
    all_files, ignored = list_files(root)
    excluded = find_excluded_files(root, all_files, context)
    files = [file for file in all_files if file not in excluded]
    if idx.contains_idx_files(files):
        return idx.read_idx(root, context)
    for file in ignored:
        context.report.record_skipped(file, "is hidden, or the system's own")
    if (samples := _read_parquet_images(root, files, context)) is not None:
        return samples
    if images := [file for file in files if is_image_name(file.name)]:
        other_files = [file for file in files if not is_image_name(file.name)]
        excluded_images = frozenset(file for file in excluded if is_image_name(file.name))
        directory = ImageDirectory(root, images, other_files, context, excluded_images)
        return decode_labelled_files(label_images(directory), context)
    data_files = [file for file in files if file.name.lower().endswith(file_suffixes)]
    for file in sorted({*files} - {*data_files}):
        context.report.record_skipped(file, "is no image or table of a format that is read")
    if len(data_files) == 1:
        return _read_file(data_files[0], context)
    if data_files and all(file.suffix.lower() in TABLE_SUFFIXES for file in data_files):
        from interp_core.data.readers.table_directory import read_split_tables

        return read_split_tables(root, data_files, context)
    if data_files:
        raise InputError(
            f"{root} contains both {data_files[0]} and {data_files[1]}. Pass one of them, "
            "or extract archives that belong together into one directory."
        )
    raise InputError(f"Found no IDX files, images or table in or below {root}. Check the path.")


def _read_parquet_images(root: Path, files: list[Path], context: ReadContext) -> Samples | None:
    """Read those of `files` that are Parquet files of images, or return None if none is."""
    if not (paths := [file for file in files if file.suffix.lower() == ".parquet"]):
        return None
    from interp_core.data.readers.parquet_images import has_image_column, read_parquet_images

    if not (paths := list(filter(has_image_column, paths))):
        return None
    for file in sorted({*files} - {*paths}):
        context.report.record_skipped(file, "is no Parquet file of images")
    return read_parquet_images(root, paths, context)
