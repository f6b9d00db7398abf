"""A detector of what a part concept's card shows, over the same backbone tokens."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from interp_core.families.parts.concepts import compute_box, compute_cosines, normalise_patches
from interp_core.families.parts.network import PartsNetwork

MAX_CORRELATION = 0.25
PEAK_POSITION_COUNT = 4
REGION_FRACTION = 0.6
"""The region is connected to the peak, and has at least this fraction of the peak's cosine."""


@dataclass(frozen=True)
class PartDetector:
    network: PartsNetwork
    direction: Tensor  # [1, D]

    @classmethod
    def from_examples(cls, network: PartsNetwork, index: int, examples: Tensor) -> "PartDetector":
        """Average the tokens at which concept `index` peaks in the images `examples`.

        The concept's own direction was tuned to predict a class, and so reads more than its card
        shows.
        """
        patches = _compute_patches(network, examples)
        cosines = compute_cosines(patches, network.directions[[index]])[:, 0]
        peaks = cosines.topk(min(PEAK_POSITION_COUNT, cosines.shape[1])).indices
        tokens = patches.take_along_dim(peaks[..., None], dim=1)
        return cls(network, functional.normalize(tokens.mean((0, 1))[None]))

    def match_images(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the concept's score [N] and box [N, 4] in each of the images `x`."""
        cosines = compute_cosines(_compute_patches(self.network, x), self.direction)[:, 0].cpu()
        scores = cosines.topk(min(PEAK_POSITION_COUNT, cosines.shape[1])).values.mean(1)
        boxes = []
        for cosine_map in cosines.unflatten(1, self.network.backbone.grid).numpy():
            components, _ = ndimage.label(cosine_map >= REGION_FRACTION * cosine_map.max())
            region = components == components.flat[cosine_map.argmax()]
            boxes.append(compute_box(np.where(region, 0, -1).astype(np.float32)))
        # A position that the concept covers only in part can fall below REGION_FRACTION.
        rows, columns = self.network.backbone.grid
        margin = 0.5 / torch.tensor([-columns, -rows, columns, rows])
        return scores, (torch.tensor(boxes) + margin).clamp(0, 1)


def _compute_patches(network: PartsNetwork, x: Tensor) -> Tensor:
    return normalise_patches(network.backbone(x.to(network.token_mean)), network.token_mean)


def select_independent(scores: Tensor, is_present: NDArray[np.bool_]) -> list[int]:
    """Return the columns of `scores` [N, candidates] that correlate least with `is_present` [N].

    These are all below `MAX_CORRELATION`, or else the better half.
    """
    presence = torch.from_numpy(is_present).to(scores)[:, None]
    correlations = functional.cosine_similarity(
        scores - scores.mean(0), presence - presence.mean(), dim=0
    ).abs()
    limit = max(MAX_CORRELATION, float(correlations.median()))
    return (correlations <= limit).nonzero()[:, 0].tolist()
