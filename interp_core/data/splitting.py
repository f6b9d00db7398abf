"""Assigning labelled samples to training, validation and test splits."""

import hashlib
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.config import SplitConfig
from interp_core.data.dataset import Dataset, Split
from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.samples import TEST, TRAIN, VALIDATION, Labels, Samples
from interp_core.data.table_features import (
    find_first_equal_rows,
    fit_features,
    has_few_distinct_rows,
)
from interp_core.errors import InputError
from interp_core.runtime.memmap import concatenate_to_memmap, iterate_chunks

MAX_QUANTILE_BINS = 10
"""A regression target is stratified by its quantiles."""
MIN_BIN_SIZE = 20
MAX_HELD_OUT_COPY_COUNT = 20
MAX_HELD_OUT_COPY_FRACTION = 0.01
"""A sample with more copies than both limits would dominate a split, so it is held out last."""


def split_dataset(
    samples: Samples, config: SplitConfig, report: IngestionReport | None = None
) -> Dataset:
    """Build a memory-mapped `Dataset` with the splits of `assign_splits`."""
    report = report or IngestionReport()
    split_indices = assign_splits(samples, config, report)
    order = samples.order
    if order is None:
        order = np.random.default_rng(config.seed).permutation(len(samples))
    fitted = fit_features(samples, split_indices == TRAIN, report)
    data = _build_dataset(fitted, split_indices, order)
    if (data.columns, data.preparation.categories) == (
        samples.inputs.columns,
        samples.inputs.preparation.categories,
    ):
        return data
    return replace(data, unreduced=_build_dataset(samples, split_indices, order))


def _build_dataset(samples: Samples, split_indices: NDArray[Any], order: NDArray[Any]) -> Dataset:
    inputs, labels = samples.inputs, samples.labels
    train, validation, test = (
        Split(
            concatenate_to_memmap(iterate_chunks(inputs.values, rows)),
            labels.values[rows],
            None if samples.sources is None else samples.sources[rows],
        )
        for rows in (order[split_indices[order] == split] for split in (TRAIN, VALIDATION, TEST))
    )
    preparation = inputs.preparation.model_copy(update={"is_numeric": labels.is_numeric})
    return Dataset(labels.classes, train, validation, test, inputs.columns, preparation)


def assign_splits(samples: Samples, config: SplitConfig, report: IngestionReport) -> NDArray[Any]:
    """Return each sample's split index. Missing splits are seeded, stratified draws from `TRAIN`.

    Duplicates and groups stay in one split, to prevent leakage into the test split. If the source's
    own splits separate them, all move to the earliest split.
    """
    labels = samples.labels
    components = _find_components(samples)
    _check_target(labels)
    source_splits = (
        np.full(len(samples), TRAIN) if samples.split_indices is None else samples.split_indices
    )
    component_splits = np.full(len(samples), TEST)
    np.minimum.at(component_splits, components, source_splits)
    if moved_count := int((component_splits[components] != source_splits).sum()):
        report.notes.append(
            f"Moved {moved_count} to an earlier split, which holds a copy of each, or its group."
        )
    requested = {VALIDATION: config.validation, TEST: config.test}
    fractions = {
        split: fraction for split, fraction in requested.items() if split not in source_splits
    }
    _check_class_counts(
        samples, components, component_splits[components] == TRAIN, min_count=len(fractions) + 1
    )

    order = np.random.default_rng(config.seed).permutation(len(samples))
    representatives = order[(components[order] == order) & (component_splits[order] == TRAIN)]
    component_sizes = np.bincount(components)
    if samples.groups is None:
        max_size = max(MAX_HELD_OUT_COPY_COUNT, MAX_HELD_OUT_COPY_FRACTION * len(samples))
        is_large = component_sizes[representatives] > max_size
        representatives = np.r_[representatives[~is_large], representatives[is_large]]
    strata = _assign_strata(labels, components)[representatives]
    running_total = 0
    for stratum in np.unique(strata):
        rows = representatives[strata == stratum]
        if len(rows) <= len(fractions):
            continue
        count = int(component_sizes[rows].sum())
        for index, (split, fraction) in enumerate(fractions.items()):
            # Rounding the running total keeps the overall split at its fraction, too.
            size = round((running_total + count) * fraction) - round(running_total * fraction)
            selected = _select_groups_by_size(
                size, component_sizes[rows], max_count=len(rows) - len(fractions) + index
            )
            component_splits[rows[selected]] = split
            rows = np.delete(rows, selected)
        running_total += count
    split_indices: NDArray[Any] = component_splits[components]
    _check_class_counts(samples, components, split_indices == TRAIN, min_count=1)
    for split, name in ((VALIDATION, "validation"), (TEST, "test")):
        if split not in split_indices:
            raise InputError(
                f"The {name} split is empty after keeping duplicates and groups together. "
                "Add more samples or groups."
            )
        fraction = (split_indices == split).mean()
        if split in fractions and not fractions[split] / 2 < fraction < 2 * fractions[split]:
            report.notes.append(
                f"The {name} split has {fraction:.0%} of the samples, not {fractions[split]:.0%}."
            )
    return split_indices


def _select_groups_by_size(
    total_size: int, group_sizes: NDArray[np.intp], *, max_count: int
) -> list[int]:
    """Greedily select 1 to `max_count` indices whose sizes sum to about `total_size`."""
    prefix_length = min(max_count, int(group_sizes.cumsum().searchsorted(total_size, "right")))
    selected = list(range(prefix_length))
    total_size -= int(group_sizes[:prefix_length].sum())
    for index in range(prefix_length, len(group_sizes)):
        if total_size <= 0 or len(selected) == max_count:
            break
        if (group_size := int(group_sizes[index])) < 2 * total_size:
            selected.append(index)
            total_size -= group_size
    return selected or [int(group_sizes.argmin())]


def compute_sample_digests(values: NDArray[Any]) -> NDArray[np.void]:
    """Return a 16-byte hash per sample, for duplicate detection."""
    blocks = (chunk.tobytes() for chunk in iterate_chunks(values))
    sample_bytes = values.itemsize * math.prod(values.shape[1:])
    hashes = (
        hashlib.sha256(block[start : start + sample_bytes]).digest()[:16]
        for block in blocks
        for start in range(0, len(block), sample_bytes)
    )
    return np.fromiter(hashes, "V16", len(values))


def find_first_occurrences(keys: NDArray[Any]) -> NDArray[np.intp]:
    """Return, for each row, the index of the first row with the same key."""
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _find_components(samples: Samples) -> NDArray[np.intp]:
    """Return, for each row, the first row of its connected component of duplicates and groups."""
    if samples.inputs.table_path:
        first_duplicates = find_first_equal_rows(samples.inputs.values)
    else:
        first_duplicates = find_first_occurrences(compute_sample_digests(samples.inputs.values))
    distinct_count = int((first_duplicates == np.arange(len(samples))).sum())
    if has_few_distinct_rows(samples.inputs.values, distinct_count):
        first_duplicates = np.arange(len(samples))
    if samples.groups is None:
        return first_duplicates
    from scipy.sparse import coo_array, csgraph

    sources = np.tile(np.arange(len(samples)), 2)
    targets = np.r_[first_duplicates, find_first_occurrences(samples.groups)]
    adjacency = coo_array((np.ones(len(sources)), (sources, targets)), shape=(len(samples),) * 2)
    return find_first_occurrences(csgraph.connected_components(adjacency, directed=False)[1])


def _assign_strata(labels: Labels, components: NDArray[np.intp]) -> NDArray[Any]:
    """Return, at each component's first row, its quantile bin or its rarest class.

    The rarest class is the likeliest to be missing from a split without stratification.
    """
    if labels.is_numeric:
        bins = min(MAX_QUANTILE_BINS, max(1, len(np.unique(components)) // MIN_BIN_SIZE))
        return np.digitize(labels.values, np.quantile(labels.values, np.arange(1, bins) / bins))
    classes_by_size = np.bincount(labels.values).argsort(kind="stable")
    min_ranks = np.full(len(components), len(classes_by_size) - 1)
    np.minimum.at(min_ranks, components, classes_by_size.argsort()[labels.values])
    return np.asarray(classes_by_size[min_ranks])


def _check_target(labels: Labels) -> None:
    if labels.is_numeric and labels.values.min() == labels.values.max():
        raise InputError(f"The target {labels.classes[0]!r} is constant. Choose another --target.")
    if not labels.is_numeric and len(labels.classes) < 2:
        raise InputError(
            f"The data has only one class, {labels.classes[0]!r}. At least 2 are required."
        )


def _check_class_counts(
    samples: Samples, components: NDArray[np.intp], is_train: NDArray[np.bool_], *, min_count: int
) -> None:
    if samples.labels.is_numeric:
        return
    classes = samples.labels.classes
    pairs = np.sort(components[is_train] * len(classes) + samples.labels.values[is_train])
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]  # five times faster than np.unique
    counts = np.bincount(pairs % len(classes), minlength=len(classes))
    if (counts < min_count).any():
        unit = "distinct samples" if samples.groups is None else "groups"
        raise InputError(
            f"Class {classes[counts.argmin()]!r} has too few {unit} to split and train on: "
            f"{counts.min()}. Provide at least {min_count}, or remove the class."
        )


def split_stratified_holdout(
    labels: NDArray[np.int64], fraction: float
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return (remaining, held-out) indices: `fraction` of each class, with a fixed seed."""
    order = np.random.default_rng(0).permutation(len(labels))
    is_held_out = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        indices = np.flatnonzero(labels[order] == label)
        is_held_out[indices[: max(1, round(fraction * len(indices)))]] = True
    return order[~is_held_out], order[is_held_out]
