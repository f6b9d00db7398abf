"""Tests of whether an input resembles the training data. They store only aggregate statistics."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from interp_core.data.schema import OTHER_CATEGORY

MAX_FEATURE_COUNT = 256
GREY_LEVEL = 1 / 255


@dataclass(frozen=True)
class Ellipsoid:
    """The points whose Mahalanobis distance from the training mean is within a threshold."""

    mean: Tensor  # [D]
    whitening: Tensor  # [D, D]: maps the ellipsoid to the unit ball

    def compute_distance(self, points: Tensor) -> Tensor:
        """Return the distance [N] of `points` [N, D], as a multiple of the threshold."""
        return ((points - self.mean.to(points)) @ self.whitening.to(points)).square().sum(1).sqrt()

    def is_outside(self, points: Tensor) -> Tensor:
        """Return bool [N]. A point with NaN is outside."""
        return ~(self.compute_distance(points) <= 1)


@dataclass(frozen=True)
class ColumnLimits:
    """The values of each table column on which a model makes predictions."""

    lower: Tensor  # [columns]
    upper: Tensor  # [columns]
    rejects_missing: Tensor  # bool [columns]
    rejects_other: Tensor  # bool [columns]: whether an unknown category is rejected

    def ignore_columns(self, columns: list[int]) -> "ColumnLimits":
        """Return limits that accept any cell in the columns at the indices `columns`."""
        indices = torch.tensor(columns, dtype=torch.int64)
        return ColumnLimits(
            self.lower.index_fill(0, indices, -math.inf),
            self.upper.index_fill(0, indices, math.inf),
            self.rejects_missing.index_fill(0, indices, False),
            self.rejects_other.index_fill(0, indices, False),
        )

    def find_rejected_cells(self, x: Tensor) -> Tensor:
        """Return bool [N, columns] for rows `x`. Every cell of an empty row is rejected."""
        is_missing = x.isnan()
        is_empty_row = (~is_missing).sum(1, keepdim=True) == 0
        return (
            (x < self.lower.to(x))
            | (x > self.upper.to(x))
            | (is_missing & (self.rejects_missing.to(x.device) | is_empty_row))
            | ((x == OTHER_CATEGORY) & self.rejects_other.to(x.device))
        )


def summarise_features(features: Tensor) -> Tensor:
    """Reduce a model's `features` [N, channels, ...] to [N, D], with D ≤ `MAX_FEATURE_COUNT`.

    Positions are pooled by mean and maximum. The signed square root shortens the heavy tail of
    ReLU outputs, which would otherwise set the threshold.
    """
    if math.prod(features.shape[2:]) > 1:
        positions = features.flatten(2)
        features = torch.cat([positions.mean(2), positions.amax(2)], dim=1)
    features = features.flatten(1)
    group_size = math.ceil(features.shape[1] / MAX_FEATURE_COUNT)
    padded = nn.functional.pad(features, (0, -features.shape[1] % group_size))
    means: Tensor = padded.unflatten(1, (padded.shape[1] // group_size, group_size)).mean(2)
    return means.sign() * means.abs().sqrt()


def compute_image_statistics(images: Tensor) -> Tensor:
    """Return [N, channels + 4]: the mean colour, and the log of contrast, edges and saturation.

    A model that was trained to ignore these can map a blank frame to ordinary features.
    """
    grey = images.mean(1, keepdim=True)
    deviations = (
        grey - grey.mean((2, 3), keepdim=True),
        grey[:, :, 1:] - grey[:, :, :-1],
        grey[..., 1:] - grey[..., :-1],
        images - grey,
    )
    pixel_count = math.prod(images.shape[2:])
    magnitudes = torch.stack([part.abs().sum((1, 2, 3)) / pixel_count for part in deviations], 1)
    # On this scale, a change of 0.1 is slight in both the colour and the logarithms.
    return torch.cat([3 * images.mean((2, 3)), (magnitudes + GREY_LEVEL / 4).log()], dim=1)
