"""Where a forbidden concept is in a split, and how that relates to the labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import chi2_contingency

MAX_LOCAL_AREA = 0.2
"""A concept can be pasted and erased if its median box covers at most this much of the image."""
MAX_AMBIGUITY = 0.25
"""A detector isolates its concept if `Threshold.ambiguity` is at most this."""
INDEPENDENCE_P_VALUE = 1e-3
MIN_GROUP_SIZE = 5
"""The number of images with a concept, and without it, that a class needs for a comparison."""
MAX_WEIGHT = 20
"""Above this, one counter-example would stand for most of its class."""


@dataclass(frozen=True)
class Locations:
    is_present: NDArray[np.bool_]  # [N]
    boxes: NDArray[np.float32]
    """[N, 4]: left, top, right and bottom of the best match, as fractions of the image."""

    def __getitem__(self, rows: NDArray[Any] | list[int]) -> "Locations":
        return Locations(self.is_present[rows], self.boxes[rows])

    @property
    def is_local(self) -> bool:
        """Whether the concept occurs, and is small enough to paste and erase."""
        areas = compute_areas(self.boxes[self.is_present])
        return bool(len(areas) and np.median(areas) <= MAX_LOCAL_AREA)


@dataclass(frozen=True)
class Threshold:
    value: float
    ambiguity: float
    """The number of scores in the middle third between the two groups' medians, as a fraction of
    the smaller group. It is near 0 if the scores are bimodal."""


def compute_areas(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the areas of `boxes` [..., 4], or 0 for an empty one."""
    areas: NDArray[np.float32] = (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)
    return areas


def compute_overlaps(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[Any]:
    """Return the intersection of each pair of boxes [N, 4], as a fraction of the smaller box."""
    corners = [np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]]
    smaller_areas = np.minimum(compute_areas(first), compute_areas(second))
    return np.asarray(compute_areas(np.hstack(corners)) / smaller_areas.clip(1e-9))


def fit_threshold(scores: NDArray[np.float32], example_scores: NDArray[np.float32]) -> Threshold:
    """Split `scores` [N] into two groups by 2-medians, starting from a card's `example_scores`."""
    low, high = np.quantile(scores, 0.1), np.median(example_scores)
    for _ in range(20):
        is_high = scores > (low + high) / 2
        if is_high.all() or not is_high.any():
            return Threshold(float(low + high) / 2, 1)
        low, high = np.median(scores[~is_high]), np.median(scores[is_high])
    value = float(low + high) / 2
    ambiguous_count = (np.abs(scores - value) < (high - low) / 6).sum()
    return Threshold(value, float(ambiguous_count / min(is_high.sum(), (~is_high).sum())))


def to_groups(values: NDArray[Any], train_labels: NDArray[Any]) -> NDArray[np.int64]:
    """Return class indices unchanged, and numeric targets as quartiles of `train_labels`."""
    if train_labels.dtype.kind != "f":
        return values
    return np.digitize(values, np.quantile(train_labels, (0.25, 0.5, 0.75)))


def count_groups(labels: NDArray[np.int64], is_present: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return [classes, 2]: the number of images without the concept and with it."""
    return np.bincount(2 * labels + is_present, minlength=2 * labels.max() + 2).reshape(-1, 2)


def predicts_class(labels: NDArray[np.int64], is_present: NDArray[np.bool_]) -> bool:
    """Return whether a chi-squared test rejects that `is_present` is independent of `labels`."""
    counts = count_groups(labels, is_present)
    counts = counts[counts.any(1)]
    return bool(counts.any(0).all() and chi2_contingency(counts).pvalue < INDEPENDENCE_P_VALUE)


def list_confounded_classes(labels: NDArray[np.int64], is_present: NDArray[np.bool_]) -> list[int]:
    """Return the classes that reweighting cannot separate from the concept.

    Such a class has it in most images, and either has too few images without it, or is the only
    class that has it.
    """
    counts = count_groups(labels, is_present)
    absent, present = counts.T
    lacks_counterexamples = np.minimum(absent, present.sum() - present) < MIN_GROUP_SIZE
    return [int(label) for label in np.flatnonzero((present > absent) & lacks_counterexamples)]


def compute_balancing_weights(
    labels: NDArray[np.int64], presence: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return weights P(class) P(pattern) / P(class, pattern) for `presence` [N, concepts].

    Under them, the pattern of concepts in an image is independent of its class.
    """
    patterns = np.unique(presence, axis=0, return_inverse=True)[1].ravel()
    cells = labels * (patterns.max() + 1) + patterns
    class_sizes, pattern_sizes, cell_sizes = (
        np.bincount(indices)[indices] for indices in (labels, patterns, cells)
    )
    return np.asarray(class_sizes * pattern_sizes / cell_sizes / len(labels))


def resample_rows(weights: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return 2N row indices in a fixed random order, each repeated in proportion to its weight."""
    row_count, weights = 2 * len(weights), weights.clip(max=MAX_WEIGHT)
    positions = (np.arange(row_count) + 0.5) / row_count * weights.sum()
    rows = np.searchsorted(weights.cumsum(), positions)
    return np.random.default_rng(0).permutation(rows)
