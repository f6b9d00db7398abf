"""PGD that minimises and maximises a regression output."""

import torch
from torch import Tensor

from interp_core.attacks.base import AttackBatch, LossAndGradient, compute_loss_and_gradient
from interp_core.attacks.signed_gradient import ascend_signed_gradient
from interp_core.config import Budget
from interp_core.model import ConceptModel
from interp_core.runtime.device import apply_in_batches
from interp_core.runtime.seeding import create_generator


@torch.no_grad()
def attack_regression_output(
    model: ConceptModel, x: Tensor, *, eps: float, budget: Budget
) -> Tensor:
    """Return [N, 2]: the minimum and maximum output that PGD reaches within `eps` of `x`."""
    indices = torch.arange(len(x), device=x.device)
    generator = create_generator(0)
    # There are no class labels, so `indices` is a placeholder for them and for `broken`.
    batch = AttackBatch(
        indices,
        x,
        indices,
        model.domain.get_perturbation_box(x, eps),
        model.domain.get_perturbation_radius(x, eps),
    )
    min_output = max_output = apply_in_batches(model, x)[:, 0]

    def evaluate_output(points: Tensor, _batch: AttackBatch) -> LossAndGradient:
        return compute_loss_and_gradient(
            lambda inputs, unused: (model(inputs)[:, 0], unused), points, indices
        )

    def update_range(_points: Tensor, _batch: AttackBatch, result: LossAndGradient) -> None:
        nonlocal min_output, max_output
        min_output = min_output.minimum(result.loss)
        max_output = max_output.maximum(result.loss)

    for direction in (-1, 1) * budget.restarts:
        ascend_signed_gradient(
            evaluate_output,
            batch,
            batch.sample_random_start(generator),
            iterations=budget.steps + 1,
            step_size=budget.step_fraction * batch.radius,
            step_scale=direction,
            on_evaluation=update_range,
        )
    return torch.stack([min_output, max_output], dim=1)
