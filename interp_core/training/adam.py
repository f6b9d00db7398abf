"""Fused Adam with explicit state tensors. torch.optim.Adam would also import the compiler."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from interp_core.training.gradients import StepScalar


class Adam:
    """Has the same interface as `Soap`, so that the training loop can use either."""

    def __init__(self, parameters: Sequence[nn.Parameter], *, weight_decay: float) -> None:
        self._parameters = list[Tensor](parameters)
        self._weight_decay = weight_decay
        self._first_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self._second_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self._step_counts = [torch.zeros((), device=parameter.device) for parameter in parameters]

    def get_state_tensors(self) -> list[Tensor]:
        """Return the tensors that `step` updates in place."""
        return [*self._first_moments, *self._second_moments, *self._step_counts]

    def compute_step_scalars(self, learning_rate: float, step_number: int) -> list[float]:
        """Return the `scalars` argument of `step`: only the learning rate."""
        return [learning_rate]

    def needs_refresh(self, step_number: int) -> bool:
        """Adam has no preconditioner to refresh."""
        return False

    @torch.no_grad()
    def step(
        self, gradients: Sequence[Tensor], scalars: Sequence[StepScalar], *, refresh: bool
    ) -> None:
        adam(
            self._parameters,
            list(gradients),
            self._first_moments,
            self._second_moments,
            [],
            self._step_counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=scalars[0],
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
