"""A new version of a dataset, in which every sample of the old version keeps its split."""

from collections import defaultdict, deque
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.dataset import Dataset, Split, to_source_array
from interp_core.data.near_copies import find_first_copies, merge_groups
from interp_core.data.samples import TEST, TRAIN, VALIDATION, Labels, Samples
from interp_core.data.splitting import compute_sample_digests
from interp_core.data.table_features import has_few_distinct_rows
from interp_core.errors import InputError
from interp_core.runtime.memmap import concatenate_to_memmap, iterate_chunks

SPLITS = (TRAIN, VALIDATION, TEST)
UNASSIGNED = len(SPLITS)


@dataclass(frozen=True)
class Revision:
    data: Dataset
    old_indices: tuple[NDArray[np.intp], ...]
    """Per split, each sample's index in the same split of the old version, or −1 if it is new."""
    removed_count: int

    @property
    def added_count(self) -> int:
        return sum(int((indices < 0).sum()) for indices in self.old_indices)


def revise_dataset(old: Dataset, samples: Samples, *, append: bool, seed: int = 0) -> Revision:
    """Split `samples` consistently with `old`.

    A sample is identified by its content and label. A new one that is a copy of an old one, or in
    its group, joins its split. The others take the source's split, or are drawn so that each class
    keeps the proportions of `old`.

    Args:
        old: The earlier version.
        samples: In the schema of `old`. `labels.classes` must begin with `old.classes`.
        append: Keep the samples of `old` that `samples` lacks.
        seed: Of the draw, and of the order within each split.

    Raises:
        InputError: A class would have no training sample, or a split would be empty.
    """
    old_splits = (old.train, old.validation, old.test)
    old_count = sum(map(len, old_splits))
    chunks = [iterate_chunks(split.values) for split in old_splits]
    values = concatenate_to_memmap(chain(*chunks, iterate_chunks(samples.inputs.values)))
    labels = np.concatenate([*(split.labels for split in old_splits), samples.labels.values])
    digests = compute_sample_digests(values)
    are_twins_by_chance = has_few_distinct_rows(
        values[:old_count], len(np.unique(digests[:old_count]))
    )
    origins = np.arange(len(values))
    if not (append and are_twins_by_chance):
        origins[old_count:] = _match_rows(digests, labels, old_count)
    is_kept = np.zeros(len(values), bool)
    is_kept[origins[old_count:]] = True
    is_kept[:old_count] |= append

    components = origins if are_twins_by_chance else merge_groups(origins, digests)
    if samples.groups is not None:
        group_codes = np.unique(samples.groups, return_inverse=True)[1]
        components = merge_groups(components, np.r_[-1 - np.arange(old_count), group_codes])
    if not old.columns:
        all_labels = Labels(labels, samples.labels.classes, samples.labels.is_numeric)
        components = merge_groups(components, find_first_copies(values, all_labels))

    old_sizes = np.array([len(split) for split in old_splits])
    split_indices = np.r_[np.repeat(SPLITS, old_sizes), np.full(len(samples), UNASSIGNED)]
    strata = np.zeros(len(labels), np.intp) if samples.labels.is_numeric else labels
    rng = np.random.default_rng(seed)
    _assign_new_samples(split_indices, components, strata, is_kept, samples.split_indices, rng)

    sources = _merge_sources(old_splits, samples, origins[old_count:])
    order = rng.permutation(np.flatnonzero(is_kept))
    rows_by_split = [order[split_indices[order] == split] for split in SPLITS]
    _check_splits(rows_by_split, labels, samples.labels)
    train, validation, test = (
        Split(
            concatenate_to_memmap(iterate_chunks(values, rows)),
            labels[rows],
            None if sources is None else sources[rows],
        )
        for rows in rows_by_split
    )
    starts = old_sizes.cumsum() - old_sizes
    return Revision(
        replace(old, classes=samples.labels.classes, train=train, validation=validation, test=test),
        tuple(
            np.where(rows < old_count, rows - start, -1)
            for rows, start in zip(rows_by_split, starts, strict=True)
        ),
        int((~is_kept[:old_count]).sum()),
    )


def _match_rows(digests: NDArray[Any], labels: NDArray[Any], old_count: int) -> list[int]:
    """Return, for each row from `old_count` on, an equal row before it, or else its own index.

    Each old row is matched at most once.
    """
    keys = list(zip(digests.tolist(), labels.tolist(), strict=True))
    unmatched: defaultdict[tuple[bytes, float], deque[int]] = defaultdict(deque)
    for row in range(old_count):
        unmatched[keys[row]].append(row)
    return [
        rows.popleft() if (rows := unmatched.get(keys[row])) else row
        for row in range(old_count, len(keys))
    ]


def _assign_new_samples(
    split_indices: NDArray[Any],
    components: NDArray[np.intp],
    strata: NDArray[Any],
    is_kept: NDArray[np.bool_],
    source_splits: NDArray[Any] | None,
    rng: np.random.Generator,
) -> None:
    """Replace `UNASSIGNED` in `split_indices` [old + new], in place, one component at a time."""
    is_new = split_indices == UNASSIGNED
    fractions = np.bincount(split_indices[~is_new]) / (~is_new).sum()
    component_splits = np.full(len(components), UNASSIGNED)
    np.minimum.at(component_splits, components, split_indices)
    is_drawn = np.ones(len(SPLITS), bool)
    if source_splits is not None:
        is_drawn[[VALIDATION, TEST]] = ~np.isin([VALIDATION, TEST], source_splits)
        requested = np.full(len(components), UNASSIGNED)
        np.minimum.at(requested, components[is_new], source_splits)
        is_requested = (component_splits == UNASSIGNED) & (requested != TRAIN)
        component_splits[is_requested] = requested[is_requested]
    split_indices[is_new] = component_splits[components[is_new]]

    is_free = is_kept & (split_indices == UNASSIGNED)
    counts = np.zeros((strata.max() + 1, len(SPLITS)))
    np.add.at(counts, (strata[is_kept & ~is_free], split_indices[is_kept & ~is_free]), 1)
    fractions = fractions * is_drawn / fractions[is_drawn].sum()
    sizes = np.bincount(components[is_free], minlength=len(components))
    for component in rng.permutation(np.flatnonzero(sizes)).tolist():
        stratum_counts = counts[strata[component]]
        deficits = fractions * (stratum_counts[is_drawn].sum() + sizes[component]) - stratum_counts
        component_splits[component] = split = np.where(is_drawn, deficits, -np.inf).argmax()
        stratum_counts[split] += sizes[component]
    split_indices[is_free] = component_splits[components[is_free]]


def _merge_sources(
    old_splits: tuple[Split, ...], samples: Samples, origins: NDArray[np.intp]
) -> NDArray[Any] | None:
    """Return the sources [old + new]. An old sample that `samples` has takes its current source."""
    if samples.sources is None:
        return None
    old_sources = (
        split.get_source(index) or "(earlier data)"
        for split in old_splits
        for index in range(len(split))
    )
    sources = to_source_array(chain(old_sources, samples.sources))
    sources[origins] = samples.sources
    return sources


def _check_splits(
    rows_by_split: list[NDArray[np.intp]], values: NDArray[Any], labels: Labels
) -> None:
    hint = "Pass all the data, or add --append to keep the earlier samples."
    if not labels.is_numeric:
        counts = np.bincount(values[rows_by_split[TRAIN]], minlength=len(labels.classes))
        if not counts.all():
            name = labels.classes[counts.argmin()]
            raise InputError(f"Class {name!r} would have no training sample. {hint}")
    for name, rows in zip(("training", "validation", "test"), rows_by_split, strict=True):
        if not len(rows):
            raise InputError(f"The {name} split would be empty. {hint}")
