"""Detection of unused and duplicate prototypes."""

import torch
from torch import Tensor

from interp_core.families.prototypes.embeddings import Embeddings
from interp_core.families.prototypes.prototypes import Prototypes, compute_squared_distances

MIN_USAGE_FRACTION = 0.02
"""A prototype is unused if it ranks first for a smaller fraction of its class's samples."""


def find_redundant_prototypes(
    prototypes: Prototypes, train: Embeddings, distance: float, *, min_count: int = 0
) -> tuple[Tensor, Tensor]:
    """Find the prototypes to prune. The most used prototype of each class is always kept.

    Args:
        prototypes: The M prototypes.
        train: The embeddings on which usage is counted.
        distance: A prototype is a duplicate if a more used one of its class is within half of this
            distance, or has the same nearest sample.
        min_count: The minimum number to keep. The most used redundant ones fill any deficit.

    Returns:
        Disjoint boolean masks [M] of the unused and of the duplicate prototypes.
    """
    distances = compute_squared_distances(train.z, prototypes.vectors)
    classes = prototypes.class_indices
    same_class = classes == train.labels[:, None]
    top_ranked = (prototypes.log_weights - distances).masked_fill(~same_class, -torch.inf).argmax(1)
    usage_counts = top_ranked.bincount(minlength=len(classes))
    nearest_samples = distances.argmin(0)
    is_close = (
        compute_squared_distances(prototypes.vectors, prototypes.vectors) < (distance / 2) ** 2
    )
    is_similar = is_close | (nearest_samples[:, None] == nearest_samples)
    is_rare = usage_counts < MIN_USAGE_FRACTION * same_class.sum(0)
    unused, duplicates, kept = (torch.zeros_like(is_rare) for _ in range(3))
    order = usage_counts.argsort(descending=True, stable=True)
    for index in order.tolist():
        kept_in_class = kept & (classes == classes[index])
        duplicates[index] = (is_similar[index] & kept_in_class).any()
        unused[index] = is_rare[index] & kept_in_class.any() & ~duplicates[index]
        kept[index] = ~(unused[index] | duplicates[index])
    restored = order[~kept[order]][: max(0, min_count - int(kept.sum()))]
    unused[restored] = duplicates[restored] = False
    return unused, duplicates
