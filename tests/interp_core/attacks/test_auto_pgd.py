from itertools import pairwise

import pytest
import torch
from torch import nn

from interp_core.attacks.auto_pgd import run_auto_pgd
from interp_core.attacks.base import AttackBatch
from interp_core.config import Budget
from interp_core.domain import IMAGE_DOMAIN

EPS = 0.3
STEP_COUNT = 100
CHECKPOINTS = [0, 22, 41, 57, 70, 80, 87, 93, 99]
"""From the recurrence of Croce and Hein (2020), Section 3.1, for 100 steps."""


class UnbreakableModel(nn.Module):
    """Always predicts class 0, with a loss that has many local maxima. It records its inputs."""

    def __init__(self):
        super().__init__()
        self.weight = 9 * torch.randn(6, 4, dtype=torch.float64)
        self.inputs = []

    def forward(self, x):
        self.inputs.append(x.detach().clone())
        return (x @ self.weight).sin() + torch.tensor([3, 0, 0, 0])


def compute_naive_dlr(logits):
    ranked = logits.sort(descending=True).values
    return -(logits[0] - logits[1:].max()) / (ranked[0] - ranked[2])


def run_naive_auto_pgd(loss_fn, x, start):
    """Return the iterates of Algorithm 1 of Croce and Hein (2020) for one sample."""

    def project_point(point):
        return point.clamp(x - EPS, x + EPS).clamp(0, 1)

    interval_starts = {end: begin for begin, end in pairwise(CHECKPOINTS)}
    step_size, was_halved = 2 * EPS, False
    iterates, losses, previous = [start], [], None
    for step in range(STEP_COUNT):
        current = iterates[-1]
        losses.append(float(loss_fn(current)))
        if (begin := interval_starts.get(step)) is not None:
            rise_count = sum(after > before for before, after in pairwise(losses[begin:]))
            has_stalled = begin > 0 and not was_halved and max(losses) <= max(losses[: begin + 1])
            was_halved = rise_count < 0.75 * (step - begin) or has_stalled
            if was_halved:
                step_size /= 2
                current = iterates[losses.index(max(losses))]
        target = project_point(current + step_size * torch.func.grad(loss_fn)(current).sign())
        if previous is not None:
            target = project_point(
                current + 0.75 * (target - current) + 0.25 * (current - previous)
            )
        iterates.append(target)
        previous = current
    return torch.stack(iterates)


@pytest.mark.parametrize("seed", range(2))
def test_every_iterate_matches_a_naive_implementation(seed):
    torch.manual_seed(seed)
    model, x = UnbreakableModel(), torch.rand(2, 6, dtype=torch.float64)
    batch = AttackBatch(
        torch.arange(2),
        x,
        torch.zeros(2, dtype=torch.int64),
        IMAGE_DOMAIN.get_perturbation_box(x, EPS),
        IMAGE_DOMAIN.get_perturbation_radius(x, EPS),
    )
    budget = Budget(auto_pgd_steps=STEP_COUNT)
    assert list(run_auto_pgd(model, batch, budget, torch.Generator().manual_seed(seed))) == []

    trajectories = torch.stack(model.inputs).split(STEP_COUNT + 1)
    loss_fns = (
        lambda point: -model(point).log_softmax(0)[0],
        lambda point: compute_naive_dlr(model(point)),
    )
    for trajectory, loss_fn in zip(trajectories, loss_fns, strict=True):
        for row, iterates in enumerate(trajectory.unbind(1)):
            torch.testing.assert_close(iterates, run_naive_auto_pgd(loss_fn, x[row], iterates[0]))
