"""Random translation, scaling, rotation, flipping and brightness changes of training images."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from interp_core.config import AugmentationConfig


class Augmentation:
    """Samples its parameters on the CPU, so that a checkpoint needs only one RNG state.

    It is the identity for tabular data and for the default config.
    """

    def __init__(
        self, config: AugmentationConfig, input_shape: tuple[int, ...], generator: torch.Generator
    ) -> None:
        self._config = config
        self._image_size = input_shape[1:]
        self._generator = generator
        self.is_identity = config == AugmentationConfig() or not self._image_size

    def sample_parameters(self, count: int) -> Tensor:
        """Sample [count, 7]: a 2×3 affine matrix and a gain. The identity has an empty tensor."""
        if self.is_identity:
            return torch.empty(0)
        config = self._config
        height, width = self._image_size
        noise = 2 * torch.rand(3, count, generator=self._generator) - 1
        rotation_noise, scale_noise, flip_noise = noise
        angle = rotation_noise * math.radians(config.turn)
        scale = 1 + scale_noise * config.zoom
        cos, sin = scale * angle.cos(), scale * angle.sin()
        flip = torch.where((flip_noise < 0) & config.mirror, -1, 1)
        shift_x, shift_y = torch.randint(
            -config.shift, config.shift + 1, (2, count), generator=self._generator
        )
        # Grid coordinates span [−1, 1] on both axes, so correct for the aspect ratio.
        x_row = [flip * cos, -sin * height / width, 2 * shift_x / width]
        y_row = [flip * sin * width / height, cos, 2 * shift_y / height]
        gain = torch.ones(count)
        if config.brightness:
            gain += config.brightness * (2 * torch.rand(count, generator=self._generator) - 1)
        return torch.stack([*x_row, *y_row, gain], dim=1)

    def __call__(self, images: Tensor, parameters: Tensor) -> Tensor:
        """Transform `images` [N, C, H, W] by `parameters` from `sample_parameters`.

        Without scaling or rotation it uses nearest-neighbour sampling, which does not blur.
        """
        if self.is_identity:
            return images
        matrices, gains = parameters.to(images).split(6, dim=1)
        if self._config.brightness:
            images = (images * gains[:, :, None, None]).clamp(max=1)
        grid = functional.affine_grid(
            matrices.reshape(-1, 2, 3), list(images.shape), align_corners=False
        )
        mode = "bilinear" if self._config.zoom or self._config.turn else "nearest"
        return functional.grid_sample(images, grid, mode, "border", align_corners=False)
