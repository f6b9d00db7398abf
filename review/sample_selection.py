"""Selection of the samples on a card."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from interp_core.inference.effects import AblationEffect

REPEATED_CLASS_DISCOUNT = 0.85
"""Each further sample of a class ranks lower by this factor, so that several classes show."""


@dataclass(frozen=True)
class SelectedRows:
    """Indices into the card's samples, for each section of the card."""

    clearest: NDArray[np.intp]
    decisive: NDArray[np.intp]
    weaker: NDArray[np.intp]


def select_rows(peaks: NDArray[np.float32], effect: AblationEffect, count: int) -> SelectedRows:
    """Select up to `count` samples for each section, given their peak responses `peaks` [N].

    The clearest have the highest positive peaks. The decisive ones have the highest positive
    `effect.support`, or the highest absolute one for regression and where none is positive. The
    weaker ones are evenly spaced over the ranks of the remaining peaks, down to the lowest.
    """
    ranked = np.argsort(-peaks, kind="stable")
    support = abs(effect.support)
    if effect.predictions.dtype.kind != "f" and (effect.support > 0).any():
        support = effect.support.copy()
        for label in np.unique(effect.predictions):
            rows = np.flatnonzero(effect.predictions == label)
            rows = rows[np.argsort(-support[rows], kind="stable")]
            support[rows] *= REPEATED_CLASS_DISCOUNT ** np.arange(len(rows)).clip(max=count)
    decisive = np.argsort(-support, kind="stable")[:count]
    remaining = ranked[count:]
    # A rare concept gets half of the row, or else the row would be nearly all empty.
    active_count = int(np.count_nonzero(peaks[remaining]))
    last_rank = min(len(remaining) - 1, 2 * active_count + count)
    ranks = np.unique(np.linspace(0, last_rank, count + 1)[1:].astype(np.intp))
    return SelectedRows(
        clearest=ranked[:count][peaks[ranked[:count]] > 0],
        decisive=decisive[(support[decisive] > 0) & (peaks[decisive] > 0)],
        weaker=remaining[ranks] if len(remaining) else remaining,
    )
