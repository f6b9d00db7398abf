"""Part concepts: directions in the space of a backbone's patch tokens."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

PART_AREA_FRACTION = 1 / 16
"""A concept's score is its mean cosine over this fraction of the positions, where it is highest."""
GAIN = 12
"""The slope of the sigmoid that converts a score to an activation."""


@dataclass(frozen=True)
class Parts:
    directions: Tensor  # [concepts, D], of any norm
    thresholds: Tensor  # [concepts]: the score at which the activation is 0.5

    def __len__(self) -> int:
        return len(self.thresholds)

    def __getitem__(self, index: Tensor | Sequence[int] | slice) -> "Parts":
        index = list(index) if isinstance(index, Sequence) else index
        return Parts(self.directions[index], self.thresholds[index])

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(
            torch.cat([self.directions, other.directions]),
            torch.cat([self.thresholds, other.thresholds]),
        )

    def compute_activations(self, scores: Tensor) -> Tensor:
        """Convert `scores` [N, concepts] to activations in (0, 1)."""
        return (GAIN * (scores - self.thresholds)).sigmoid()

    def compute_fingerprints(self, backbone_digest: str, token_mean: Tensor) -> list[str]:
        """Return, per concept, a SHA-256 of all that determines its activation."""
        context = backbone_digest.encode() + token_mean.numpy(force=True).astype("<f4").tobytes()
        rows = torch.cat([self.directions, self.thresholds[:, None]], dim=1).numpy(force=True)
        return [hashlib.sha256(context + row.astype("<f4").tobytes()).hexdigest() for row in rows]


def normalise_patches(tokens: Tensor, token_mean: Tensor) -> Tensor:
    """Centre the patch tokens of `tokens` [N, 1 + P, D], and scale each to norm 1: [N, P, D]."""
    return functional.normalize(tokens[:, 1:].to(token_mean) - token_mean, dim=2)


def compute_cosines(patches: Tensor, directions: Tensor) -> Tensor:
    """Return the cosine [N, concepts, P] of each of `directions` with normalised `patches`."""
    return functional.linear(patches, functional.normalize(directions, dim=1)).transpose(1, 2)


def count_part_positions(position_count: int) -> int:
    return max(1, round(PART_AREA_FRACTION * position_count))


def compute_scores(cosines: Tensor) -> Tensor:
    """Reduce `cosines` [N, concepts, P] to scores [N, concepts]."""
    return cosines.topk(count_part_positions(cosines.shape[2])).values.mean(2)


def compute_regions(cosines: Tensor) -> Tensor:
    """Return a map [..., P] that is at least 0 in each concept's region and negative elsewhere.

    The region is the positions that make up the score, and those that are nearly as similar.
    """
    top = cosines.topk(count_part_positions(cosines.shape[-1])).values
    return cosines - top[..., -1:].minimum(0.8 * top.mean(-1, keepdim=True))


def compute_box(region: NDArray[np.float32]) -> tuple[float, float, float, float]:
    """Return the left, top, right and bottom of a `region` [rows, columns], as fractions."""
    rows, columns = np.nonzero(region >= 0)
    height, width = region.shape
    return (
        float(columns.min() / width),
        float(rows.min() / height),
        float((columns.max() + 1) / width),
        float((rows.max() + 1) / height),
    )
