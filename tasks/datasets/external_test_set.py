"""External test sets: data that a finished model was not trained or validated on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.dataset import Dataset, Split
from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.splitting import compute_sample_digests
from interp_core.data.table_features import has_few_distinct_rows
from interp_core.errors import InputError
from interp_core.runtime.memmap import concatenate_to_memmap, iterate_chunks
from tasks.datasets.conversion import read_samples_for_run
from tasks.datasets.storage import load_run_data, store_data
from tasks.runs.records import DataRecord
from tasks.runs.run import Run


def store_external_test_set(
    run: Run, source: str, data_overrides: Sequence[str] = ()
) -> DataRecord:
    """Store `source` as a test-only dataset in the schema of `run`, and return its record.

    `source` is a stored name, a path or an s3:// URL; a name gives the same result as the files
    that were added under it. Samples that also occur in the run's training or validation split are
    excluded. Files are read with the run's `data` options, changed by the data.KEY=VALUE
    `data_overrides`.

    Raises:
        InputError: `source` is unreadable, does not match the schema, or has no new samples.
    """
    run_data = load_run_data(run)
    ingestion_report = IngestionReport()
    samples = read_samples_for_run(run, source, data_overrides, ingestion_report)
    values, labels = samples.inputs.values, samples.labels.values
    if unknown_classes := samples.labels.classes[len(run_data.classes) :]:
        raise InputError(
            f"{source} has the class {unknown_classes[0]!r}, which the model lacks. "
            "Remove its samples, or retrain the model."
        )
    digests = compute_sample_digests(values)
    # Ordering by digest is a shuffle that does not depend on the order of the source.
    order = np.lexsort((labels, *digests.view(np.uint64).reshape(-1, 2).T))
    row_indices = order[find_unseen(digests[order], labels[order], run_data)]
    if not len(row_indices):
        raise InputError(
            f"The model was trained or validated on every sample of {source}. Pass new samples."
        )
    test = Split(
        concatenate_to_memmap(iterate_chunks(values, row_indices)),
        labels[row_indices],
        None if samples.sources is None else samples.sources[row_indices],
    )
    seen_count = len(values) - len(row_indices)
    notes = [f"Left out {seen_count} samples that the model was trained or validated on."]
    if ingestion_report.skipped:
        notes.append(f"Left out {len(ingestion_report.skipped)} files or rows.")
    data = replace(run_data, train=test[:0], validation=test[:0], test=test)
    return store_data(run.store, data, IngestionReport(notes=notes))


def find_unseen(digests: NDArray[Any], labels: NDArray[Any], run_data: Dataset) -> NDArray[Any]:
    """Return the mask of the samples that are not in the training or validation split."""
    seen_splits = (run_data.train, run_data.validation)
    seen_digests = np.concatenate([compute_sample_digests(split.values) for split in seen_splits])
    if not run_data.columns or not has_few_distinct_rows(
        np.concatenate([split.values for split in seen_splits]), len(np.unique(seen_digests))
    ):
        return ~np.isin(digests, seen_digests)
    # New rows equal seen ones by chance. Only a source that contains all seen rows loses them.
    seen_labels = np.concatenate([split.labels for split in seen_splits])
    remaining = Counter(zip(seen_digests.tolist(), seen_labels.tolist(), strict=True))
    is_unseen = np.ones(len(digests), bool)
    for index, row in enumerate(zip(digests.tolist(), labels.tolist(), strict=True)):
        if remaining[row]:
            remaining[row] -= 1
            is_unseen[index] = False
    return is_unseen | bool(remaining.total())
