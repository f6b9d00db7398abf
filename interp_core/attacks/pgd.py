"""FGSM, and PGD on the cross-entropy or on the margin loss of Carlini and Wagner."""

from collections.abc import Iterator

import torch
from torch import Tensor

from interp_core.attacks.base import (
    AdversarialCandidate,
    AttackBatch,
    AttackLoss,
    LossAndGradient,
    compute_log_odds_loss,
    compute_margin_loss,
    create_label_loss,
    partition_indices,
)
from interp_core.attacks.signed_gradient import ascend_signed_gradient
from interp_core.config import Budget


def run_fgsm(
    model: torch.nn.Module, batch: AttackBatch, budget: Budget, generator: torch.Generator
) -> Iterator[AdversarialCandidate]:
    """Take one signed-gradient step of size ε from the clean input."""
    result = create_label_loss(model, compute_log_odds_loss)(batch.x, batch)
    yield AdversarialCandidate(batch.rows, batch.x + batch.radius * result.gradient.sign())


def run_pgd(
    model: torch.nn.Module, batch: AttackBatch, budget: Budget, generator: torch.Generator
) -> Iterator[AdversarialCandidate]:
    """Run PGD on the cross-entropy."""
    return run_pgd_with_restarts(
        create_label_loss(model, compute_log_odds_loss), batch, budget, generator
    )


def run_margin_attack(
    model: torch.nn.Module, batch: AttackBatch, budget: Budget, generator: torch.Generator
) -> Iterator[AdversarialCandidate]:
    """Run PGD on the margin loss."""
    return run_pgd_with_restarts(
        create_label_loss(model, compute_margin_loss), batch, budget, generator
    )


def run_pgd_with_restarts(
    loss_fn: AttackLoss, batch: AttackBatch, budget: Budget, generator: torch.Generator
) -> Iterator[AdversarialCandidate]:
    """Maximise `loss_fn` from `budget.restarts` random starts, and yield the broken points.

    Every iterate is checked, and a sample leaves the batch as soon as it is broken.
    """
    candidates: list[AdversarialCandidate] = []

    def collect_candidates(
        x: Tensor, active_batch: AttackBatch, result: LossAndGradient
    ) -> Tensor | None:
        if not result.broken.any():
            return None
        broken_indices, unbroken_indices = partition_indices(result.broken)
        candidates.append(
            AdversarialCandidate(active_batch.rows[broken_indices], x[broken_indices])
        )
        return unbroken_indices

    for _restart in range(budget.restarts):
        _, batch = ascend_signed_gradient(
            loss_fn,
            batch,
            batch.sample_random_start(generator),
            iterations=budget.steps + 1,
            step_size=batch.radius,
            step_scale=budget.step_fraction,
            on_evaluation=collect_candidates,
        )
        if not batch:
            break
    yield from candidates
