"""Statistics of a numeric column that outliers and sentinel values do not affect."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.dataset import Dataset

FENCE_WIDTH = 3
"""The distance of a fence from the nearer decile, in multiples of the interdecile range."""


def find_inlier_range(values: NDArray[Any]) -> tuple[float, float]:
    """Return the least and the greatest of `values` [N] within the fences, ignoring NaN.

    The deciles are those of the distinct values, so neither a frequent sentinel nor a majority of
    zeros moves them. The range is (0, 0) if all values are NaN.
    """
    distinct = np.unique(values[~np.isnan(values)]).astype(np.float64)
    if not len(distinct):
        return 0, 0
    low = np.quantile(distinct, 0.1, method="higher")
    high = np.quantile(distinct, 0.9, method="lower")
    if high > low:
        margin = FENCE_WIDTH * (high - low)
        distinct = distinct[(distinct >= low - margin) & (distinct <= high + margin)]
    return float(distinct[0]), float(distinct[-1])


def compute_spread(values: NDArray[Any]) -> float:
    """Return the interquartile range of `values` [N], or if that is 0, of the distinct values."""
    for sample in (values, np.unique(values)):
        low, high = np.quantile(sample.astype(np.float64), [0.25, 0.75])
        if high > low:
            return float(high - low)
    return 0


def compute_clipping_limits(data: Dataset) -> tuple[tuple[float, float], ...]:
    """Return a range per column that excludes the training split's outliers; () if it has none."""
    max_value = float(np.finfo(np.float32).max)
    limits = [(-max_value, max_value)] * len(data.columns)
    for index, name in enumerate(data.columns):
        if name not in data.preparation.categories:
            values = data.train.values[:, index]
            low, high = find_inlier_range(values)
            limits[index] = (
                low if (values < low).any() else -max_value,
                high if (values > high).any() else max_value,
            )
    return tuple(limits) if (np.abs(limits) < max_value).any() else ()
