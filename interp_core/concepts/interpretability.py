"""Definitions 3.1 to 3.3 of Pan and Zhang (2021): when system B is interpretable by system A."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from interp_core.errors import InputError

Distance = Callable[[Tensor, Tensor], Tensor]
"""Maps two outputs [N, ...] to their per-sample distances [N]."""


def compute_euclidean_distance(a: Tensor, b: Tensor) -> Tensor:
    distances: Tensor = (a - b).reshape(len(a), -1).norm(dim=1)
    return distances


def interpretable(
    a: Tensor, b: Tensor, *, delta: float, distance: Distance = compute_euclidean_distance
) -> Tensor:
    """Definition 3.1: test whether the outputs `a` and `b` [N, ...] are less than `delta` apart.

    Returns:
        A boolean tensor [N].

    Raises:
        InputError: The shapes differ, or `delta` is not positive.
    """
    if a.shape != b.shape:
        raise InputError(f"a and b must have the same shape, not {[*a.shape]} and {[*b.shape]}.")
    if not delta > 0:
        raise InputError(f"delta must be greater than 0, not {delta}.")
    return distance(a, b) < delta


def interpretable_in_sequence(
    a: Sequence[Tensor],
    b: Sequence[Tensor],
    *,
    delta: float,
    distance: Distance = compute_euclidean_distance,
) -> Tensor:
    """Definition 3.2: test whether the outputs `b` are, within `delta`, a subsequence of `a`.

    Each output is [N, ...]. `a` may have extra intermediate outputs, but the last ones must match.

    Returns:
        A boolean tensor [N].

    Raises:
        InputError: `a` or `b` is empty, or `delta` is not positive.
    """
    if not (a and b):
        raise InputError(f"a and b each need at least one output, not {len(a)} and {len(b)}.")

    def compare_outputs(a_output: Tensor, b_output: Tensor) -> Tensor:
        if a_output.shape != b_output.shape:
            return torch.zeros(len(b_output), dtype=torch.bool, device=b_output.device)
        return interpretable(a_output, b_output, delta=delta, distance=distance)

    # Greedily matching each output of B as early as possible finds a subsequence if one exists.
    match_counts = torch.zeros(len(b[0]), dtype=torch.int64, device=b[0].device)
    for a_output in a[:-1]:
        for index, b_output in reversed(list(enumerate(b[:-1]))):
            match_counts += (match_counts == index) & compare_outputs(a_output, b_output)
    return (match_counts == len(b) - 1) & compare_outputs(a[-1], b[-1])


def degree(is_interpretable: Tensor) -> float:
    """Definition 3.3: return u, the fraction of true values in `is_interpretable` [N]."""
    return float(is_interpretable.double().mean())
