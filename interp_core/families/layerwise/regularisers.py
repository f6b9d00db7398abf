"""Regularisation that makes a layer's candidate neurons easier for a reviewer to name."""

import math

from torch import Tensor

from interp_core.config import LayerConfig
from interp_core.families.layerwise import losses
from interp_core.families.layerwise.architecture import Geometry
from interp_core.training.gradients import StepScalar, clamp_to_unit_interval
from interp_core.training.loader import BatchLoader

SAMPLED_POSITION_COUNT = 2048
RAMP_FRACTION = 0.5
"""The targets rise over this fraction of the steps, so that neurons first learn the task."""


class InterpretabilityRegulariser:
    """Hinge losses on coherence and simplicity. Both are computed from data, without a reviewer."""

    def __init__(self, layer_config: LayerConfig, geometry: Geometry, loader: BatchLoader) -> None:
        self._layer_config = layer_config
        self._field = geometry.field
        self._grid = geometry.grid
        self.image_count = max(8, SAMPLED_POSITION_COUNT // math.prod(geometry.grid))
        """The number of images per batch that suffices to estimate both metrics."""
        if layer_config.simplicity:
            sample = loader.get_first_inputs(4 * self.image_count)
            self._components = losses.compute_principal_components(
                sample, geometry.field, geometry.grid
            )

    def compute_penalty(
        self, weights: Tensor, preactivations: Tensor, images: Tensor, progress: StepScalar
    ) -> Tensor:
        """Return the scalar sum of both hinge losses and the dead-ReLU and off-centre penalties.

        Args:
            weights: The neurons' kernels [neurons, C, k, k].
            preactivations: Their preactivations [N, neurons, h, w] on `images`.
            images: Raw inputs [N, C, H, W].
            progress: The completed fraction of the training steps.
        """
        ramp = clamp_to_unit_interval(progress / RAMP_FRACTION)
        penalty = losses.compute_dead_relu_penalty(
            preactivations
        ) + losses.compute_off_centre_penalty(weights)
        if target := self._layer_config.coherence:
            coherence = losses.compute_coherence(preactivations, images, self._field)
            penalty = penalty + (ramp * target - coherence).relu().mean()
        if target := self._layer_config.simplicity:
            basis = losses.compute_component_basis(
                images, self._field, self._grid, self._components
            )
            simplicity = losses.compute_simplicity(preactivations, basis)
            penalty = penalty + (ramp * target - simplicity).relu().mean()
        return penalty
