"""An attack that changes the top k concepts and keeps the label."""

from collections.abc import Iterator

import torch
from torch import Tensor

from interp_core.attacks.base import (
    AdversarialCandidate,
    AttackBatch,
    LossAndGradient,
    compute_loss_and_gradient,
    compute_margin_loss,
)
from interp_core.attacks.pgd import run_pgd_with_restarts
from interp_core.bounds.interval import Interval
from interp_core.config import Budget
from interp_core.model import ConceptModel, ModelOutput, compute_top_k_gap

LABEL_PENALTY_WEIGHT = 4.0
"""The weight of the penalty for changing the predicted label."""


def run_explanation_attack(
    model: ConceptModel,
    explanation: Tensor,
    batch: AttackBatch,
    budget: Budget,
    generator: torch.Generator,
) -> Iterator[AdversarialCandidate]:
    """Use PGD to raise a score outside the mask `explanation` [N, concepts] above one inside it."""

    def evaluate_inputs(
        inputs: Tensor, labels: Tensor, clean_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        output = model.forward_with_scores(inputs, labels)
        loss = (
            -_compute_score_gap(output, clean_mask)
            - LABEL_PENALTY_WEIGHT * compute_margin_loss(output.logits, labels).relu()
        )
        return loss, is_explanation_changed(output, labels, clean_mask)

    def evaluate_loss(x: Tensor, active_batch: AttackBatch) -> LossAndGradient:
        return compute_loss_and_gradient(
            evaluate_inputs, x, active_batch.labels, explanation[active_batch.rows]
        )

    if not explanation.all():
        yield from run_pgd_with_restarts(evaluate_loss, batch, budget, generator)


def is_explanation_changed(output: ModelOutput, labels: Tensor, explanation: Tensor) -> Tensor:
    """Return bool [N]: the prediction is still `labels`, but the top k is not `explanation`."""
    return (output.logits.argmax(1) == labels) & (_compute_score_gap(output, explanation) < 0)


def _compute_score_gap(output: ModelOutput, explanation: Tensor) -> Tensor:
    return compute_top_k_gap(Interval(output.scores, output.scores), explanation)
