"""The order of the training samples in an epoch, with a correction of strong class imbalance."""

import torch
from torch import Tensor

from interp_core.config import TrainingConfig

MAX_CLASS_RATIO = 4
"""A class is rare if the largest has more than this many times its samples."""
MIN_CLASS_SIZE = 10
"""A smaller class is weighted as if it had this size, so that a few samples cannot dominate."""


def compute_class_weights(
    labels: Tensor, config: TrainingConfig, class_count: int = 0
) -> Tensor | None:
    """Return the relative sampling rate of a sample of each class, on the CPU.

    The rare classes together are sampled as often as the largest, and each at least a
    `MAX_CLASS_RATIO`-th as often. Of three or more classes, one with fewer than
    `config.balance_min_count` samples forgoes its share: it cannot be learned well enough to make
    up for the errors in the other classes.

    The result is None, for uniform sampling, unless `config.balance` is set and `labels` [N] are
    strongly imbalanced class indices. It has at least `class_count` entries.
    """
    if not config.balance or labels.is_floating_point():
        return None
    counts = labels.cpu().bincount(minlength=class_count)
    sizes = counts.clamp(min=MIN_CLASS_SIZE)
    is_rare = (counts > 0) & (MAX_CLASS_RATIO * sizes < sizes.max())
    if not is_rare.any():
        return None
    # Raising each of several rare classes to the largest would fill an epoch with a few samples.
    target_size = sizes.max() / min(int(is_rare.sum()), MAX_CLASS_RATIO)
    if counts.count_nonzero() > 2:
        is_rare &= counts >= config.balance_min_count
    return (target_size / sizes).clamp(min=1).where(is_rare, 1) if is_rare.any() else None


def sample_epoch_indices(
    sample_count: int, weights: Tensor | None, generator: torch.Generator
) -> Tensor:
    """Return `sample_count` shuffled indices: a permutation, or in proportion to `weights` [N].

    Sampling is systematic, so an index occurs its expected number of times, rounded up or down.
    """
    permutation = torch.randperm(sample_count, generator=generator)
    if weights is None:
        return permutation
    order = torch.randperm(sample_count, generator=generator)
    cumulative = weights[order].double().cumsum(0)
    offset = torch.rand((), generator=generator, dtype=torch.float64)
    positions = (permutation.double() + offset) * cumulative[-1] / sample_count
    return order[torch.searchsorted(cumulative, positions).clamp(max=sample_count - 1)]
