"""Finding a mark that repeats pixel for pixel, such as a stamp, from the examples on a card.

A neuron that is trained from scratch responds to much besides the mark, and its receptive field is
much larger. The patch that the card's examples share, and other images lack, is the mark itself.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

MAX_SIDE = 64
"""Larger images are downscaled to this before matching."""
CANDIDATE_COUNT = 512
BACKGROUND_IMAGE_COUNT = 32
NOISE_DISTANCE = 2e-3
"""A mean squared difference below this is noise."""
MIN_CONTRAST = 0.1
MAX_RELATIVE_DEVIATION = 0.3
"""A pixel belongs to the mark if it varies this little, relative to the images without the mark."""


@dataclass(frozen=True)
class Template:
    patch: Tensor  # [C, side, side]
    extent: Tensor
    """The mark's left, top, right and bottom, in pixels from the patch's top left corner."""

    def match_images(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the score [N] and the box [N, 4] of the best match in each of the images `x`."""
        x = _downscale_images(x)
        distances, corners = _find_best_match(x, self.patch)
        size = torch.tensor([x.shape[3], x.shape[2]]).repeat(2)
        return -distances.sqrt(), ((corners.repeat(1, 2) + self.extent) / size).clamp(0, 1)


def fit_template(examples: Tensor, boxes: NDArray[np.float32], background: Tensor) -> Template:
    """Return the patch inside `boxes` that best tells `examples` from other images.

    Args:
        examples: The images on a card [K, C, H, W], on the CPU.
        boxes: Their outlined regions [K, 4], as fractions.
        background: A sample of the training images, some of which may have the mark.
    """
    examples, background = _downscale_images(examples), _downscale_images(background)
    side = min(max(4, max(examples.shape[2:]) // 10), *examples.shape[2:])
    candidates = _sample_patches(examples, boxes, side)
    example_distances, background_distances = (
        torch.cat([_compute_distances(image[None], candidates).amin((2, 3)) for image in images])
        for images in (examples, background[:BACKGROUND_IMAGE_COUNT])
    )
    near = example_distances.quantile(0.6, dim=0)
    far = background_distances.quantile(0.75, dim=0)
    best = int((far / (near + NOISE_DISTANCE)).argmax())
    max_distance = float((near[best].sqrt() + far[best].sqrt()) / 2) ** 2
    images = torch.cat([examples, background])
    return Template(candidates[best], _measure_extent(images, candidates[best], max_distance))


def _downscale_images(x: Tensor) -> Tensor:
    if (scale := MAX_SIDE / max(x.shape[2:])) >= 1:
        return x
    size = [max(1, round(scale * side)) for side in x.shape[2:]]
    downscaled: Tensor = functional.interpolate(x, size, mode="area")
    return downscaled


def _sample_patches(examples: Tensor, boxes: NDArray[np.float32], side: int) -> Tensor:
    """Return distinct patches [M, C, side, side] whose centres are at random points of `boxes`."""
    rng = np.random.default_rng(0)
    rows = rng.integers(len(examples), size=CANDIDATE_COUNT)
    size = np.array([examples.shape[3], examples.shape[2]])
    centres = rng.uniform(boxes[rows, :2], boxes[rows, 2:]) * size
    left, top = (centres - side / 2).round().clip(0, size - side).astype(int).T
    windows = examples.unfold(2, side, 1).unfold(3, side, 1).movedim(1, 3)
    patches: Tensor = windows[*torch.tensor(np.stack([rows, top, left]))].unique(dim=0)
    return patches


def _compute_distances(x: Tensor, patches: Tensor) -> Tensor:
    """Return the mean squared difference [N, patches, h, w] at every position of `x`."""
    image_term = functional.avg_pool2d(x.square().mean(1, keepdim=True), patches.shape[2], 1)
    cross_term = functional.conv2d(x, patches) / patches[0].numel()
    return (image_term - 2 * cross_term + patches.square().mean((1, 2, 3))[:, None, None]).relu()


def _find_best_match(x: Tensor, patch: Tensor) -> tuple[Tensor, Tensor]:
    """Return the least distance [N] to `patch`, and the left and top [N, 2] at which it occurs."""
    maps = _compute_distances(x, patch[None])[:, 0]
    distances, positions = maps.flatten(1).min(1)
    return distances, torch.stack([positions % maps.shape[2], positions // maps.shape[2]], 1)


def _measure_extent(images: Tensor, patch: Tensor, max_distance: float) -> Tensor:
    """Bound the pixels around `patch` that are constant wherever it matches, and not elsewhere."""
    side, margin = patch.shape[1], max(images.shape[2:]) // 3
    extent = torch.tensor([0, 0, side, side])
    distances, corners = _find_best_match(images, patch)
    is_match = distances <= max_distance
    if is_match.all() or not is_match.any():
        return extent
    padded = functional.pad(images, (margin,) * 4, value=torch.nan)
    windows = padded.unfold(2, side + 2 * margin, 1).unfold(3, side + 2 * margin, 1).movedim(1, 3)
    left, top = corners[is_match].T
    other_rows = (~is_match).nonzero()[:, 0]
    matched = windows[is_match.nonzero()[:, 0], top, left]
    unmatched = windows[other_rows[torch.arange(len(top)) % len(other_rows)], top, left]
    median = matched.nanmedian(0).values
    deviation = (matched - median).abs().amax(1).nanquantile(0.8, dim=0)
    contrast = (unmatched - median).abs().amax(1).nanmedian(0).values
    is_mark = (contrast > MIN_CONTRAST) & (deviation < MAX_RELATIVE_DEVIATION * contrast)
    components, _ = ndimage.label(ndimage.binary_dilation(is_mark.numpy(), np.ones((3, 3))))
    seed_labels = components[margin : margin + side, margin : margin + side]
    rows, columns = np.nonzero(np.isin(components, seed_labels[seed_labels > 0]))
    if not len(rows):
        return extent
    return torch.tensor([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) - margin
