"""Gaussian priors over the value table of a term, as components whose variances are learned."""

import numpy as np
from numpy.typing import NDArray

from interp_core.data.outliers import find_inlier_range
from interp_core.families.curves.architecture import Axis, TermAxes

type Array = NDArray[np.float64]

SMOOTH_LENGTH = 0.3
"""The length scale of the smooth component, as a fraction of the knots."""
INTERCEPT_VARIANCE = 1000
NOISE_SCALE = 0.1
"""The initial variance of independent deviations at knots, relative to the other components."""


def build_prior_components(axes: TermAxes, counts: Array) -> Array:
    """Return covariance matrices [components, slots, slots] for a term.

    `counts` [slots of the first axis, slots of the second] holds the training rows per slot. Under
    every component the term averages 0 over those rows, and is 0 at a slot that none of them has.
    """
    if not axes:
        return np.full((1, 1, 1), INTERCEPT_VARIANCE, np.float64)
    if len(axes) == 1:
        components = _build_axis_components(axes[0], counts[:, 0])
    else:
        first = sum(_build_axis_components(axes[0], counts.sum(1)))
        second = sum(_build_axis_components(axes[1], counts.sum(0)))
        components = [np.kron(first, second)]
    return np.stack([_centre_covariance(matrix, counts.ravel()) for matrix in components])


def _build_axis_components(axis: Axis, counts: Array) -> list[Array]:
    """Return independent levels, then a line, a smooth curve, a random walk and noise at knots."""
    start = axis.first_knot_slot
    components = [np.diag((np.arange(axis.slot_count) < start).astype(np.float64))]
    if len(axis.knots) > 1:
        knots, knot_counts = np.array(axis.knots), counts[start:] + 1e-9
        line = knots.clip(*find_inlier_range(knots))
        line -= np.average(line, weights=knot_counts)
        line /= np.sqrt(np.average(line**2, weights=knot_counts))
        ranks = np.linspace(0, 1, len(knots))
        distances = abs(ranks[:, None] - ranks)
        matrices = (
            np.outer(line, line),
            np.exp(-((distances / SMOOTH_LENGTH) ** 2) / 2),
            1 - distances,
            NOISE_SCALE * np.eye(len(knots)),
        )
        components += [
            np.pad(_centre_covariance(matrix, knot_counts), (start, 0)) for matrix in matrices
        ]
    is_supported = (counts > 0) | (np.arange(axis.slot_count) >= start)
    mask = np.outer(is_supported, is_supported)
    return [mask * _centre_covariance(matrix, counts) for matrix in components]


def _centre_covariance(matrix: Array, counts: Array) -> Array:
    """Subtract the weighted mean from every slot that has rows or a nonzero variance."""
    is_active = (counts > 0) | (np.diag(matrix) > 0)
    centring = np.eye(len(counts)) - np.outer(is_active, counts / counts.sum())
    centred: Array = centring @ matrix @ centring.T
    return centred
