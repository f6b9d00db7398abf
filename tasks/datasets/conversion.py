"""Reading other data in the schema of a run: its image size, columns, categories and classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.config_file import apply_overrides
from interp_core.data.dataset import Dataset
from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.readers.dispatch import read_samples
from interp_core.data.readers.table_spellings import match_spelling
from interp_core.data.samples import TEST, TRAIN, VALIDATION, Inputs, Labels, ReadContext, Samples
from interp_core.data.schema import OTHER_CATEGORY
from interp_core.errors import InputError
from interp_core.runtime.memmap import concatenate_to_memmap, iterate_chunks
from tasks.datasets import aliases
from tasks.datasets.sources import resolve_source
from tasks.datasets.storage import load_data, load_run_data
from tasks.runs.records import DataRecord
from tasks.runs.run import Run


def read_samples_for_run(
    run: Run, source: str, data_overrides: Sequence[str], ingestion_report: IngestionReport
) -> Samples:
    """Read `source`, a stored name, a path or an s3:// URL, in the schema of `run`.

    Files are read with the run's `data` options, changed by the data.KEY=VALUE `data_overrides`.
    The classes of the result are those of `run`, followed by any others.

    Raises:
        InputError: `source` is unreadable or does not match the schema.
    """
    run_data = load_run_data(run)
    if data_record := aliases.find_data_record(run.store, source):
        if data_overrides:
            raise InputError(
                f"{source} is a stored dataset, so reader options cannot apply. "
                "Omit the options, or pass the source files."
            )
        _check_stored_data(data_record, run.data, source)
        stored_data = load_data(run.store, data_record.unreduced or data_record.name)
        samples = _concatenate_splits(stored_data, run_data)
    else:
        target = run.data.account.target or run.config.data.target
        options = apply_overrides(run.config, data_overrides).data
        target = "" if options.label_pattern else target
        options = options.model_copy(update={"target": target, "decimal": ""})
        with resolve_source(source).fetch_files(ingestion_report) as path:
            context = ReadContext(options, run_data, ingestion_report, run.config.data.decimal)
            samples = read_samples(path, context)
        if not options.skip_broken:
            ingestion_report.raise_if_unreadable()
    labels = _remap_labels(samples.labels, run_data, source)
    if (shape := samples.inputs.values.shape[1:]) != run_data.input_shape:
        raise InputError(
            f"{source} has samples of shape {shape}, and the model expects "
            f"{run_data.input_shape}. Pass the source files instead of a stored name."
        )
    return replace(samples, labels=labels)


def _check_stored_data(stored: DataRecord, trained: DataRecord, source: str) -> None:
    """Raise `InputError` if `stored` was read in a way that its files would not be."""
    targets = (stored.account.target.casefold(), trained.account.target.casefold())
    if trained.columns and targets[0] != targets[1]:
        raise InputError(
            f"The target of {source} is {stored.account.target!r}, and the model's is "
            f"{trained.account.target!r}. Pass the source file instead of a stored name."
        )
    if stored.preparation.white != trained.preparation.white:
        raise InputError(
            f"{source} was stored with white={stored.preparation.white}, and the model expects "
            f"{trained.preparation.white}. Pass the source files instead of a stored name."
        )


def _remap_labels(labels: Labels, run_data: Dataset, source: str) -> Labels:
    """Convert class indices to those of `run_data`. Regression targets are returned unchanged."""
    if labels.is_numeric != run_data.preparation.is_numeric:
        expected = "numeric" if run_data.preparation.is_numeric else "categorical"
        raise InputError(
            f"The model's target is {expected}, and the target of {source} is not. "
            "Add the data again with --task."
        )
    if labels.is_numeric:
        return replace(labels, classes=run_data.classes)
    classes = [match_spelling(name, run_data.classes) for name in labels.classes]
    all_classes = tuple(dict.fromkeys([*run_data.classes, *classes]))
    class_indices = [all_classes.index(name) for name in classes]
    return Labels(np.asarray(np.take(class_indices, labels.values)), all_classes)


def _concatenate_splits(data: Dataset, run_data: Dataset) -> Samples:
    """Concatenate the splits of `data`, with the column order and category codes of `run_data`."""
    splits = (data.train, data.validation, data.test)
    if missing_columns := [name for name in run_data.columns if name not in data.columns]:
        raise InputError(
            f"The stored data lacks the column {missing_columns[0]!r}. "
            "Pass the source file instead of a stored name."
        )

    def recode_column(rows: NDArray[Any], name: str) -> NDArray[Any]:
        cells = rows[:, data.columns.index(name)]
        source_categories = data.preparation.categories.get(name, ())
        model_categories = run_data.preparation.categories.get(name, ())
        if np.isnan(cells).all():
            return cells
        if bool(source_categories) != bool(model_categories):
            expected = "categorical" if model_categories else "numeric"
            raise InputError(
                f"Column {name!r} is {expected} in the model but not in the stored data. "
                "Pass the source file instead of a stored name."
            )
        if not model_categories:
            return cells
        source_categories = tuple(match_spelling(c, model_categories) for c in source_categories)
        # Data stored without `DataRecord.unreduced` has lost its rare values.
        if (cells == OTHER_CATEGORY).any() and not {*model_categories} <= {*source_categories}:
            raise InputError(
                f"The stored data lacks the rare values of column {name!r}. "
                "Add it again, or pass the source file instead of a stored name."
            )
        model_codes = [
            model_categories.index(category) if category in model_categories else OTHER_CATEGORY
            for category in source_categories
        ]
        code_table = np.array([*model_codes, OTHER_CATEGORY], "f4")
        return np.where(np.isnan(cells), cells, code_table[np.nan_to_num(cells).astype(int)])

    row_chunks = (chunk for split in splits for chunk in iterate_chunks(split.values))
    if run_data.columns:
        row_chunks = (
            np.column_stack([recode_column(rows, name) for name in run_data.columns])
            for rows in row_chunks
        )
    labels = np.concatenate([split.labels for split in splits])
    sources = [split.sources for split in splits if split.sources is not None]
    return Samples(
        Inputs(concatenate_to_memmap(row_chunks)),
        Labels(labels, data.classes, data.preparation.is_numeric),
        np.repeat([TRAIN, VALIDATION, TEST], [len(split) for split in splits]),
        sources=np.concatenate(sources) if len(sources) == len(splits) else None,
    )
