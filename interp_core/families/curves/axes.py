"""Deriving each column's axis from the training rows: its sentinels, knots and spread."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.dataset import Dataset
from interp_core.data.outliers import compute_spread, find_inlier_range
from interp_core.data.schema import OTHER_CATEGORY
from interp_core.families.curves.architecture import Axis

MIN_REPEAT_COUNT = 3
"""A value that occurs less often enters the model only after rounding, and is never an end knot."""
MAX_SENTINEL_COUNT = 3
MIN_CODE_GAP = 3
"""Negative codes lie further from the other values than this many of their median steps."""
PAIR_KNOT_COUNT = 8


def fit_axis(data: Dataset, column: int, max_knot_count: int) -> Axis:
    """Return the axis of the column at index `column`, from the training split.

    Knots are evenly spaced in the mean of two ranks: among the rows, and among the distinct values.
    """
    if categories := data.preparation.categories.get(data.columns[column]):
        return Axis(column=column, levels=tuple(range(OTHER_CATEGORY, len(categories))))
    values = np.sort(data.train.values[:, column])
    values = values[~np.isnan(values)]
    if not len(values):
        return Axis(column=column)
    sentinels = find_sentinels(values)
    values = values[~np.isin(values, sentinels)]
    spread = compute_spread(values)
    resolution = 10.0 ** (math.floor(math.log10(spread or 1)) - 2)
    if (values == values.round()).all():
        resolution = max(1, resolution)
    trim_count = min(MIN_REPEAT_COUNT - 1, len(values) // 20)
    knots, counts = np.unique(values[trim_count : len(values) - trim_count], return_counts=True)
    if len(knots) > max_knot_count:
        ranks = np.cumsum(counts / counts.sum() + 1 / len(knots))
        indices = ranks.searchsorted(np.linspace(ranks[0], ranks[-1], max_knot_count))
        knots, counts = knots[indices], counts[indices]
    rounded = (knots.astype(np.float64) / resolution).round() * resolution
    knots = np.unique(np.where(counts >= MIN_REPEAT_COUNT, knots, rounded).astype(np.float32))
    return Axis(
        column=column,
        levels=tuple(sentinels.tolist()),
        knots=tuple(knots.tolist()),
        spread=float(f"{spread:.2g}"),
        resolution=resolution,
    )


def find_sentinels(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the repeated values of `values` [N] that are codes and not measurements, sorted.

    They are a few values far beyond either end, such as 999999, or a few negative integers that a
    gap separates from otherwise non-negative values, such as −9.
    """
    distinct, counts = np.unique(values, return_counts=True)
    low, high = find_inlier_range(distinct)
    groups: list[NDArray[Any]] = [distinct < low, distinct > high]
    negative, others = distinct[distinct < 0], distinct[distinct >= 0]
    if len(negative) and len(others) > 1 and (negative == negative.round()).all():
        gap = others[0] - negative[-1]
        groups.append((distinct < 0) & (gap > MIN_CODE_GAP * np.median(np.diff(others))))
    is_sentinel = np.any([group & (group.sum() <= MAX_SENTINEL_COUNT) for group in groups], axis=0)
    sentinels: NDArray[np.float32] = distinct[is_sentinel & (counts >= MIN_REPEAT_COUNT)]
    return sentinels


def coarsen_axis(axis: Axis) -> Axis:
    """Return `axis` with at most `PAIR_KNOT_COUNT` of its knots, including both ends."""
    if len(axis.knots) <= PAIR_KNOT_COUNT:
        return axis
    indices = np.linspace(0, len(axis.knots) - 1, PAIR_KNOT_COUNT).round().astype(int)
    return axis.model_copy(update={"knots": tuple(axis.knots[index] for index in indices)})
