"""The Square attack (Andriushchenko et al. 2020): gradient-free search over the box's corners."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from interp_core.attacks.base import (
    AdversarialCandidate,
    AttackBatch,
    compute_margin_loss,
    partition_indices,
)
from interp_core.config import Budget
from interp_core.runtime.device import apply_in_batches

INITIAL_WINDOW_FRACTION = 0.8
HALVING_SCHEDULE = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
"""The fractions of the query budget after which the fraction of perturbed features halves."""


def run_square_attack(
    model: torch.nn.Module, batch: AttackBatch, budget: Budget, generator: torch.Generator
) -> Iterator[AdversarialCandidate]:
    """Set a random image square, or random table columns, to a bound of the box in every query.

    A change is kept if it raises the margin loss.
    """
    is_image = batch.x.ndim == 4
    window_shape = (-1, 1, 1, 1) if is_image else (-1, 1)

    def sample_mask(*shape: int) -> Tensor:
        return (torch.rand(shape, generator=generator) < 0.5).to(batch.x.device)

    # Images start from vertical stripes.
    initial_shape = (*batch.x.shape[:2], 1, batch.x.shape[3]) if is_image else batch.x.shape
    x = batch.box.upper.where(sample_mask(*initial_shape), batch.box.lower)
    best_loss = x.new_full((len(x),), -torch.inf)
    for query in range(budget.queries):
        halving_count = bisect_left(HALVING_SCHEDULE, query / budget.queries)
        window = _sample_window(x, INITIAL_WINDOW_FRACTION / 2**halving_count, generator)
        previous = x[window].clone()
        lower, upper = batch.box.lower[window], batch.box.upper[window]
        if query:
            use_upper = (
                sample_mask(*x.shape[:2], 1, 1) if is_image else sample_mask(*previous.shape)
            )
            # A proposal that changes nothing would waste the query, so invert it.
            change = (upper.where(use_upper, lower) - previous).nan_to_num()
            is_unchanged = (change == 0).flatten(1).all(1)
            x[window] = upper.where(use_upper ^ is_unchanged.view(window_shape), lower)
        logits = apply_in_batches(model, x)
        loss = compute_margin_loss(logits, batch.labels)
        broken = logits.argmax(1) != batch.labels
        improved = (loss > best_loss) | broken
        x[window] = x[window].where(improved.view(window_shape), previous)
        best_loss = loss.where(improved, best_loss)
        if broken.any():
            broken_indices, unbroken_indices = partition_indices(broken)
            yield AdversarialCandidate(batch.rows[broken_indices], x[broken_indices])
            batch = batch[unbroken_indices]
            x = x[unbroken_indices]
            best_loss = best_loss[unbroken_indices]
        if not batch:
            return


def _sample_window(x: Tensor, fraction: float, generator: torch.Generator) -> tuple[Any, ...]:
    """Return an index into `x` that selects about `fraction` of the pixels or columns."""
    if x.ndim != 4:
        features = torch.randperm(x[0].numel(), generator=generator)
        selected = features[: max(1, round(fraction * len(features)))]
        return slice(None), *torch.unravel_index(selected, x.shape[1:])
    height, width = x.shape[2:]
    side = max(1, min(round(math.sqrt(fraction * height * width)), height, width))
    top = int(torch.randint(height - side + 1, (), generator=generator))
    left = int(torch.randint(width - side + 1, (), generator=generator))
    return ..., slice(top, top + side), slice(left, left + side)
