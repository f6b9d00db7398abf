"""The input of a training loss, and gradient clipping."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

MAX_GRADIENT_NORM = 5.0

StepScalar = float | Tensor
"""A scalar that varies by step. On a GPU it must be a tensor: a CUDA graph freezes floats."""


@dataclass(frozen=True)
class Batch:
    rows: Tensor  # sample indices [N]
    augmentation_parameters: Tensor  # the random augmentation parameters of this step
    progress: StepScalar  # the fraction of the training steps completed


def clamp_to_unit_interval(value: StepScalar) -> StepScalar:
    """Clamp `value` to [0, 1]."""
    return value.clamp(0, 1) if isinstance(value, Tensor) else min(1, max(0, value))


def compute_clipped_gradients(
    loss: Tensor, parameters: Sequence[nn.Parameter]
) -> tuple[list[Tensor], Tensor]:
    """Return the gradients of `loss`, clipped to MAX_GRADIENT_NORM, and their unclipped L2 norm.

    A gradient has the memory layout of its parameter, which the fused optimiser requires.
    """
    for parameter in parameters:
        parameter.grad = None
    torch.autograd.backward(loss, inputs=parameters)
    gradients = [
        torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        for parameter in parameters
    ]
    norm = torch.stack(torch._foreach_norm(gradients)).norm()
    torch._foreach_mul_(gradients, (MAX_GRADIENT_NORM / (norm + 1e-6)).clamp(max=1))
    return gradients, norm
