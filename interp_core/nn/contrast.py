"""A fixed contrast stretch, which removes the interval width of pixels near black or white."""

import torch
from torch import Tensor, nn


class Contrast(nn.Module):
    """Maps pixel values up to `low` to 0, those from `high` to 1, and the rest linearly."""

    levels: Tensor

    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self.register_buffer("levels", torch.tensor([low, high]))

    def forward(self, x: Tensor) -> Tensor:
        return stretch_contrast(x, self.levels)


def stretch_contrast(x: Tensor, levels: Tensor) -> Tensor:
    """Apply `Contrast` with `levels` [2], its `low` and `high`, to `x` of any shape."""
    return ((x - levels[0]) / (levels[1] - levels[0])).clamp(0, 1)
