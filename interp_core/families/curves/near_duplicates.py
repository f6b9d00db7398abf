"""Finding numeric columns that nearly repeat each other. Their curves can cancel out."""

from collections.abc import Sequence

import numpy as np

from interp_core.data.dataset import Split
from interp_core.families.curves.architecture import Axis

MIN_RANK_CORRELATION = 0.95
SAMPLE_ROW_COUNT = 5000


def find_near_duplicates(axes: Sequence[Axis], rows: Split) -> dict[int, set[int]]:
    """Map each column of `axes` to the others whose ranks in `rows` nearly determine its own.

    The measure is the magnitude of Spearman's correlation, without sentinels and missing values.
    """
    values = rows.take_evenly_spaced(SAMPLE_ROW_COUNT).values
    ranks = np.zeros((len(axes), len(values)))
    for index, axis in enumerate(axes):
        cells = values[:, axis.column]
        is_number = ~np.isnan(cells) & ~np.isin(cells, axis.levels)  # never true of a category
        numbers = cells[is_number]
        ordered = np.sort(numbers)
        midranks = ordered.searchsorted(numbers) + ordered.searchsorted(numbers, "right")
        ranks[index, is_number] = midranks - len(numbers)
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True).clip(1)
    is_similar = abs(ranks @ ranks.T) >= MIN_RANK_CORRELATION
    columns = np.array([axis.column for axis in axes])
    return {
        axis.column: set(columns[mask].tolist()) - {axis.column}
        for axis, mask in zip(axes, is_similar, strict=True)
    }
