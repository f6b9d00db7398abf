import pytest
import torch

from interp_core.attacks.base import AttackBatch, LossAndGradient
from interp_core.attacks.signed_gradient import ascend_signed_gradient
from interp_core.domain import IMAGE_DOMAIN


@pytest.fixture
def batch():
    x = torch.tensor([[0.5], [0.875]])
    indices = torch.arange(2)
    return AttackBatch(
        indices,
        x,
        indices,
        IMAGE_DOMAIN.get_perturbation_box(x, 0.25),
        IMAGE_DOMAIN.get_perturbation_radius(x, 0.25),
    )


def evaluate_linear_loss(x, batch):
    return LossAndGradient(3 * x[:, 0], torch.full_like(x, 3), x[:, 0] >= 1)


@pytest.mark.parametrize(("step_scale", "expected"), [(0.25, [0.6875, 1]), (-0.5, [0.25, 0.625])])
def test_steps_follow_the_gradient_sign_and_stay_in_the_box(batch, step_scale, expected):
    x, _ = ascend_signed_gradient(
        evaluate_linear_loss,
        batch,
        batch.x,
        iterations=3,
        step_size=batch.radius,
        step_scale=step_scale,
    )
    assert x[:, 0].tolist() == expected


def test_inactive_samples_are_not_evaluated_again(batch):
    evaluated_indices = []

    def select_unbroken(x, active_batch, result):
        evaluated_indices.append(active_batch.rows.tolist())
        return ~result.broken

    x, remaining_batch = ascend_signed_gradient(
        evaluate_linear_loss,
        batch,
        batch.x,
        iterations=3,
        step_size=batch.radius,
        on_evaluation=select_unbroken,
    )
    assert evaluated_indices == [[0, 1], [0, 1], [0]]
    assert (x.tolist(), remaining_batch.rows.tolist()) == ([[0.75]], [0])
