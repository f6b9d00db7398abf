"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of a layer's gradient covariance.

Neighbouring pixels are correlated, so kernel weights are ill-conditioned and Adam converges
slowly. The layers here are small enough that preconditioning costs very little.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from interp_core.runtime.device import use_mixed_precision
from interp_core.training.gradients import StepScalar

BETA1 = 0.9
BETA2 = 0.99
REFRESH_INTERVAL = 40
"""Steps between eigendecompositions. The first few are more frequent."""
MIXED_PRECISION_THRESHOLD = 2**16
"""A weight matrix with more elements than this is preconditioned in mixed precision."""


class Soap:
    """A matrix dimension larger than `max_preconditioner_size` is not preconditioned.

    Nor are `sparse_parameters`: a rotated step assumes that their pruned elements move too.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        *,
        weight_decay: float,
        max_preconditioner_size: int,
        sparse_parameters: Sequence[Tensor] = (),
    ) -> None:
        self._parameters = parameters
        self._weight_decay = weight_decay
        self._moments = [
            _Moments(
                parameter.detach().reshape(len(parameter), -1),
                0 if id(parameter) in map(id, sparse_parameters) else max_preconditioner_size,
            )
            for parameter in parameters
        ]

    def get_state_tensors(self) -> list[Tensor]:
        """Return the tensors that `step` updates in place."""
        return [tensor for moments in self._moments for tensor in moments.list_tensors()]

    def compute_step_scalars(self, learning_rate: float, step_number: int) -> list[float]:
        """Return the `scalars` of `step`: the learning rate with warm-up, and two bias corrections.

        `step_number` starts at 1.
        """
        warmup = min(1, step_number / REFRESH_INTERVAL)
        return [learning_rate * warmup, 1 - BETA1**step_number, 1 - BETA2**step_number]

    def needs_refresh(self, step_number: int) -> bool:
        """Return whether this step recomputes the eigenbases, which synchronises with the host."""
        return step_number in (5, 15) or step_number % REFRESH_INTERVAL == 1

    @torch.no_grad()
    def step(
        self, gradients: Sequence[Tensor], scalars: Sequence[StepScalar], *, refresh: bool
    ) -> None:
        """Update the parameters in place. With `refresh`, recompute the eigenbases first."""
        learning_rate, *bias_corrections = scalars
        for parameter, loss_gradient, moments in zip(
            self._parameters, gradients, self._moments, strict=True
        ):
            gradient = loss_gradient.add(parameter, alpha=self._weight_decay)
            moments.update_estimates(gradient.reshape(len(parameter), -1), refresh=refresh)
            direction = moments.compute_direction(*bias_corrections).view(parameter.shape)
            if isinstance(learning_rate, Tensor):
                parameter.addcmul_(direction, learning_rate, value=-1)
            else:
                parameter.sub_(direction, alpha=learning_rate)


class _Moments:
    """The moment estimates, gradient covariances and eigenbases of one weight matrix."""

    def __init__(self, weight: Tensor, max_preconditioner_size: int) -> None:
        self._first_moment = torch.zeros_like(weight)
        self._second_moment = torch.zeros_like(weight)
        self._covariances = {
            axis: weight.new_zeros(size, size)
            for axis, size in enumerate(weight.shape)
            if size <= max_preconditioner_size and weight.shape[1] > 1
        }
        # Column-major, as eigh returns them.
        self._bases = {
            axis: torch.zeros_like(covariance).T for axis, covariance in self._covariances.items()
        }
        self._is_large = weight.numel() > MIXED_PRECISION_THRESHOLD

    def list_tensors(self) -> list[Tensor]:
        moments = [self._first_moment, self._second_moment]
        return [*moments, *self._covariances.values(), *self._bases.values()]

    def update_estimates(self, gradient: Tensor, *, refresh: bool) -> None:
        for axis, covariance in self._covariances.items():
            rows = gradient.movedim(axis, 0)
            if self._is_large:
                covariance.mul_(BETA2).add_(self._multiply_matrices(rows, rows.T))
            else:
                covariance.addmm_(rows, rows.T, beta=BETA2)
            if refresh:
                self._bases[axis].copy_(torch.linalg.eigh(covariance.double())[1])
        self._first_moment.lerp_(gradient, 1 - BETA1)
        self._second_moment.lerp_(self._change_basis(gradient).square(), 1 - BETA2)

    def compute_direction(
        self, first_correction: StepScalar, second_correction: StepScalar
    ) -> Tensor:
        denominator = (self._second_moment / second_correction).sqrt() + 1e-8
        direction = self._change_basis(self._first_moment) / first_correction / denominator
        return self._change_basis(direction, inverse=True)

    def _change_basis(self, matrix: Tensor, *, inverse: bool = False) -> Tensor:
        for axis, basis in self._bases.items():
            rotation = basis.T if inverse else basis
            if axis == 0:
                matrix = self._multiply_matrices(rotation.T, matrix)
            else:
                matrix = self._multiply_matrices(matrix, rotation)
        return matrix

    def _multiply_matrices(self, left: Tensor, right: Tensor) -> Tensor:
        with use_mixed_precision(left.device, enabled=self._is_large):
            return (left @ right).to(left.dtype)
