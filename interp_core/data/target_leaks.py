"""Detecting a column of a table that gives the target away."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.ingestion_report import AmbiguousDataError, IngestionReport
from interp_core.data.samples import Samples

MIN_ROW_COUNT = 30
MAX_ROW_COUNT = 20_000
MIN_ROWS_PER_VALUE = 10
MIN_COPY_RECALL = 0.97
"""A column with one value per class is a copy of the target if it has this mean recall."""
MIN_COPY_CORRELATION = 0.9999


def check_target_leaks(
    samples: Samples, is_train: NDArray[np.bool_], report: IngestionReport
) -> None:
    """Test each column of `samples` against the target, on the rows of the mask `is_train`.

    A threshold on a measurement may separate the classes for a legitimate reason, so it is only
    noted in `report`. The columns in `samples.inputs.kept_columns` are not tested.

    Raises:
        AmbiguousDataError: A column is a recoding of the target, or its values or its empty cells
            determine the class.
    """
    inputs = samples.inputs
    rows = np.flatnonzero(is_train)
    if len(rows) < MIN_ROW_COUNT:
        return
    rows = np.random.default_rng(0).permutation(rows)[:MAX_ROW_COUNT]
    labels = samples.labels.values[rows]
    leaks = []
    for name, values in zip(inputs.columns, inputs.values[rows].T, strict=True):
        if name in inputs.kept_columns:
            continue
        if samples.labels.is_numeric:
            is_leak = name not in inputs.preparation.categories and _is_monotone(values, labels)
        else:
            is_leak = _determines_class(values, labels, is_code=name in inputs.code_columns)
            if not is_leak and _has_separating_thresholds(values, labels):
                report.notes.append(
                    f"Thresholds on column {name!r} separate the classes. If the target was "
                    f"computed from it, pass --ignore {name!r}."
                )
        if is_leak:
            leaks.append(name)
    if leaks:
        ignore, keep = (
            " ".join(f"--{verb} {name!r}" for name in leaks) for verb in ("ignore", "keep")
        )
        raise AmbiguousDataError(
            f"Column {' and '.join(map(repr, leaks))} gives the target {report.target!r} away. "
            f"Pass {ignore}, or {keep} if it is known before the target is."
        )


def _determines_class(values: NDArray[Any], labels: NDArray[Any], *, is_code: bool) -> bool:
    """Test the distinct values, and whether a cell is empty or zero, as predictors of the class.

    Postal codes and the like (`is_code`) precede any outcome, so only a one-to-one match counts.
    """
    class_count = len(np.unique(labels))
    for keys in (values, np.isnan(values), values == 0):
        distinct, indices = np.unique(keys, return_inverse=True)
        is_one_to_one = len(distinct) == class_count
        if not is_one_to_one and (is_code or len(distinct) * MIN_ROWS_PER_VALUE > len(labels)):
            continue
        counts = np.zeros((len(distinct), labels.max() + 1))
        np.add.at(counts, (indices, labels), 1)
        recalls = counts / counts.sum(0).clip(1)
        if is_one_to_one and recalls.max(1).sum() >= MIN_COPY_RECALL * class_count:
            return True
        if counts.max(1).sum() == len(labels) and not _is_measurement(distinct):
            return True
    return False


def _is_measurement(distinct: NDArray[Any]) -> bool:
    """Whether the `distinct` values are too many or too fine to be codes of outcomes."""
    return len(distinct) > 20 or bool((np.nan_to_num(distinct.astype(float)) % 1).any())


def _has_separating_thresholds(values: NDArray[Any], labels: NDArray[Any]) -> bool:
    if np.isnan(values).any():
        return False
    ranges = np.array(
        sorted(
            (part.min(), part.max()) for part in (values[labels == c] for c in np.unique(labels))
        )
    )
    return bool((ranges[1:, 0] > ranges[:-1, 1]).all())


def _is_monotone(values: NDArray[Any], targets: NDArray[Any]) -> bool:
    """Whether the Pearson or Spearman correlation of the non-empty cells is about ±1."""
    is_present = ~np.isnan(values)
    pair = values[is_present].astype(float), targets[is_present].astype(float)
    if len(pair[0]) < max(MIN_ROW_COUNT, len(values) / 2) or not all(map(np.ptp, pair)):
        return False
    ranks = [
        np.sort(array).searchsorted(array) + np.sort(array).searchsorted(array, "right")
        for array in pair
    ]
    # Pearson alone would let one extreme row decide.
    pearson, spearman = (abs(np.corrcoef(arrays)[0, 1]) for arrays in (pair, ranks))
    return bool(
        spearman >= MIN_COPY_CORRELATION or min(pearson, spearman + 0.01) >= MIN_COPY_CORRELATION
    )
