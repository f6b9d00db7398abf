"""Inspection of a data source, without writing to the store."""

import hashlib
from pathlib import Path

import numpy as np

from interp_core.config import DataConfig, SplitConfig
from interp_core.data.ingestion_report import AmbiguousDataError, IngestionReport
from interp_core.data.readers.dispatch import read_samples
from interp_core.data.samples import TRAIN, ReadContext, Samples
from interp_core.data.splitting import assign_splits, compute_sample_digests, find_first_occurrences
from interp_core.data.table_features import fit_features
from interp_core.errors import InputError
from review.contact_sheet import draw_contact_sheet
from tasks.datasets.sources import resolve_source
from tasks.datasets.storage import SPLIT_NAMES
from tasks.runs.file_output import write_file


class Inspection(IngestionReport):
    """The summary of a source. If its samples are ambiguous, only `problems` is set."""

    samples: int = 0
    classes: dict[str, int] = {}  # noqa: RUF012  # pydantic copies it
    input_shape: tuple[int, ...] = ()
    columns: tuple[str, ...] = ()
    duplicates: int = 0
    """The number of samples that equal an earlier one, or are a re-saved or resized copy of it."""
    conflicts: int = 0
    """The number of duplicates whose label differs from that of the first occurrence."""
    splits: dict[str, int] = {}  # noqa: RUF012
    problems: list[str]
    """Errors that would prevent training on the data."""
    contact_sheet: Path | None = None


def inspect_source(
    location: str,
    options: DataConfig,
    split_config: SplitConfig,
    *,
    contact_sheet_path: Path | None,
    home: Path,
) -> Inspection:
    """Read the path or s3:// URL `location`, and summarise its samples.

    A contact sheet is written to `contact_sheet_path`, by default to a file in `home`/sheets.

    Raises:
        InputError: The source cannot be read, or the contact sheet cannot be written.
    """
    context = ReadContext(options)
    ingestion_report = context.report
    problems = []
    split_sizes = {}
    try:
        with resolve_source(location).fetch_files(ingestion_report) as path:
            samples = read_samples(path, context)
    except AmbiguousDataError as error:
        return Inspection(problems=[str(error)])
    try:
        split_indices = assign_splits(samples, split_config, ingestion_report)
        split_sizes = dict(zip(SPLIT_NAMES, np.bincount(split_indices), strict=True))
        samples = fit_features(samples, split_indices == TRAIN, ingestion_report)
    except InputError as error:
        problems.append(str(error))
    unreadable = [sample for sample in ingestion_report.skipped if sample.is_broken]
    if unreadable and not options.skip_broken:
        problems.append(
            f"Samples that cannot be read: {len(unreadable)}. The first, {unreadable[0].path}, "
            f"{unreadable[0].reason}. Fix them, or pass --skip-broken."
        )
    first_indices = samples.first_copies
    if first_indices is None:
        first_indices = find_first_occurrences(compute_sample_digests(samples.inputs.values))
    labels = samples.labels.values
    return Inspection(
        **dict(ingestion_report),
        samples=len(samples),
        classes=_count_samples_by_class(samples),
        input_shape=samples.inputs.values.shape[1:],
        columns=samples.inputs.columns,
        duplicates=int((first_indices != np.arange(len(first_indices))).sum()),
        conflicts=int((labels[first_indices] != labels).sum()),
        splits=split_sizes,
        problems=problems,
        contact_sheet=_save_contact_sheet(draw_contact_sheet(samples), contact_sheet_path, home),
    )


def _count_samples_by_class(samples: Samples) -> dict[str, int]:
    if samples.labels.is_numeric:
        return {}
    return dict(zip(samples.labels.classes, np.bincount(samples.labels.values), strict=True))


def _save_contact_sheet(png: bytes, path: Path | None, home: Path) -> Path:
    path = path or home / "sheets" / f"{hashlib.sha256(png).hexdigest()[:12]}.png"
    return write_file(path, png)
