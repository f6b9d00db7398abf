"""Gradual magnitude pruning of inputs, so that a dense neuron's formula fits on a card."""

import torch
from torch import Tensor

from interp_core.training.gradients import StepScalar, clamp_to_unit_interval

START_PROGRESS, END_PROGRESS = 0.1, 0.6
"""Between these fractions of the steps, the input count decays geometrically to `max_inputs`."""


@torch.no_grad()
def prune_inputs_by_magnitude(weights: Tensor, max_inputs: int, progress: StepScalar) -> None:
    """Zero each neuron's smallest inputs in place.

    Args:
        weights: The kernels [neurons, inputs, k, k].
        max_inputs: The number of inputs per neuron that remain from `END_PROGRESS` on.
        progress: The completed fraction of the training steps.
    """
    input_count = weights.shape[1]
    ramp = clamp_to_unit_interval((progress - START_PROGRESS) / (END_PROGRESS - START_PROGRESS))
    ranks = weights.square().sum((2, 3)).argsort(descending=True).argsort()
    weights *= (ranks + 0.5 < input_count * (max_inputs / input_count) ** ramp)[:, :, None, None]
