"""The loss terms of Eq. 8 in Huai et al. (2022).

`same_class` [..., N, M] marks, for each of N samples, the prototypes of its class.

Huai et al. take each minimum over all classes. Here it is restricted to one class, because a batch
may have no sample of a prototype's class, and the prototype would then move to another class.
"""

import torch
from torch import Tensor

from interp_core.families.prototypes.prototypes import MASKED_SCORE, compute_squared_distances


def compute_classification_loss(scores: Tensor, same_class: Tensor) -> Tensor:
    """Return the cross-entropy [..., N] of `scores` [..., N, M]: −log(true class's importance)."""
    return scores.logsumexp(-1) - scores.masked_fill(~same_class, MASKED_SCORE).logsumexp(-1)


def compute_reconstruction_loss(decoded: Tensor, x: Tensor, scale: Tensor) -> Tensor:
    """Return mean(((`decoded` − `x`) / `scale`)²). Missing table values contribute 0.

    Dividing by the data's `scale` lets one loss weight suit any dataset.
    """
    x = x.where(~x.isnan(), decoded.detach()) if x.ndim == 2 else x
    return ((decoded - x) / scale).square().mean()


def compute_anchoring_loss(distances: Tensor, same_class: Tensor) -> Tensor:
    """Return the mean over prototypes of the squared distance to the nearest same-class sample.

    `distances` is [N, M]. Prototypes whose class is not in the batch are excluded.
    """
    has_sample = same_class.any(0)
    nearest_distances = distances.masked_fill(~same_class, torch.inf).amin(0)
    return nearest_distances.where(has_sample, 0).sum() / has_sample.sum()


def compute_clustering_loss(distances: Tensor, same_class: Tensor) -> Tensor:
    """Return each sample's minimum of `distances` [..., N, M] within its class: [..., N]."""
    return distances.masked_fill(~same_class, torch.inf).amin(-1)


def compute_diversity_loss(vectors: Tensor, min_distance: float) -> Tensor:
    """Return the mean of max(0, `min_distance` − ‖p − q‖)² over pairs of `vectors` [M, latent]."""
    distances = compute_squared_distances(vectors, vectors).clamp(min=1e-6).sqrt()
    count = len(distances)
    return (min_distance - distances).relu().square().triu(1).sum() * 2 / (count * (count - 1))
