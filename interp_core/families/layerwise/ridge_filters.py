"""Ridge filters: neurons that detect a bright line of any colour, with a learned angle and bias.

Each kernel is the second derivative of a Gaussian along one direction (Freeman and Adelson 1991).
Unconstrained neurons do not learn this, because mixing colour and shape gives a lower loss.
"""

import math

import torch
from torch import Tensor, nn

MAX_THRESHOLD = 0.3
"""A full-intensity stroke gives about 1. Without a limit, the sparsity loss disables a filter."""


class RidgeFilters:
    """Constrains some of a layer's trainable neurons to be ridge filters."""

    @torch.no_grad()
    def __init__(
        self, conv: nn.Conv2d, *, target_count: int, frozen_count: int, round_index: int
    ) -> None:
        """Initialise the filters in place, at evenly spaced angles.

        The filters cover shape, so each remaining candidate is initialised towards one colour.

        Args:
            conv: The layer's convolution.
            target_count: The required number of ridge filters, including frozen ones.
            frozen_count: The number of leading neurons that are frozen. New filters follow them.
            round_index: Offsets the angles and colours, so that each round tries different ones.
        """
        self._kernels, self._biases = conv.parameters()
        side = conv.kernel_size[0]
        offsets = (torch.arange(side).to(self._kernels) - (side - 1) / 2) / (side / 4)
        self._x, self._y = torch.meshgrid(offsets, offsets, indexing="xy")
        self._gaussian = (-(self._x**2 + self._y**2) / 2).exp()
        frozen_kernels = self._kernels[:frozen_count]
        residuals = frozen_kernels - self._find_nearest_ridges(frozen_kernels)
        existing_count = int((residuals.flatten(1).norm(dim=1) < 0.05).sum())
        self._indices = slice(frozen_count, frozen_count + max(0, target_count - existing_count))
        new_count = len(self._kernels[self._indices])
        angles = (
            math.pi * torch.arange(new_count).to(frozen_kernels) / max(1, new_count) + round_index
        )
        self._kernels[self._indices] = self._build_ridges(angles)
        if (channel_count := conv.in_channels) > 1:
            for index, kernel in enumerate(self._kernels[self._indices.stop :]):
                kernel[(index + round_index) % channel_count] += (
                    self._gaussian / self._gaussian.norm()
                )

    @torch.no_grad()
    def project_weights(self) -> None:
        """Project each kernel onto the nearest ridge filter and clamp its bias, in place."""
        self._kernels[self._indices] = self._find_nearest_ridges(self._kernels[self._indices])
        self._biases[self._indices].clamp_(-MAX_THRESHOLD, 0)

    def _find_nearest_ridges(self, kernels: Tensor) -> Tensor:
        harmonics = torch.stack([2 * self._x * self._y, self._x**2 - self._y**2]) * self._gaussian
        projections = torch.einsum("ncyx,hyx->nh", kernels, harmonics)
        coefficients = projections / harmonics.square().sum((1, 2))
        return self._build_ridges(torch.atan2(*(-coefficients).unbind(1)) / 2)

    def _build_ridges(self, angles: Tensor) -> Tensor:
        """Return zero-mean, unit-norm kernels [n, 1, k, k] for `angles` [n] in radians."""
        distances = self._x * angles.cos()[:, None, None] + self._y * angles.sin()[:, None, None]
        ridges = (1 - distances**2) * self._gaussian
        ridges = ridges - ridges.mean((1, 2), keepdim=True)
        return (ridges / ridges.square().sum((1, 2), keepdim=True).sqrt())[:, None]
