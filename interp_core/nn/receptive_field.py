"""The receptive field of a position in a feature map."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray


@dataclass(frozen=True)
class ReceptiveField:
    """Position i depends on `size` pixels from `start + i * stride`, along both axes.

    The defaults describe the input image. `start` is negative after a padded layer.
    """

    size: int = 1
    stride: int = 1
    start: int = 0

    def apply_window(self, kernel: int, stride: int, padding: int = 0) -> "ReceptiveField":
        """Return the receptive field after one more convolution or pooling window."""
        return ReceptiveField(
            size=self.size + (kernel - 1) * self.stride,
            stride=self.stride * stride,
            start=self.start - padding * self.stride,
        )

    def extract_patches(
        self, images: NDArray[np.float32], grid: tuple[int, ...]
    ) -> NDArray[np.float32]:
        """Return zero-padded patches [N, *grid, C, size, size] of `images` [N, C, H, W]."""
        padding = -self.start
        padded = np.pad(images, [(0, 0), (0, 0), (padding, self.size), (padding, self.size)])
        windows = sliding_window_view(padded, (self.size, self.size), axis=(2, 3))
        grid_windows = windows[:, :, :: self.stride, :: self.stride][:, :, : grid[0], : grid[1]]
        return grid_windows.transpose(0, 2, 3, 1, 4, 5)
