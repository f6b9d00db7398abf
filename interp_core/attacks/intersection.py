"""The top-k intersection of Huai et al. (2022): the overlap of explanations under attack."""

import torch
from torch import Tensor

from interp_core.attacks.base import AttackBatch, LossAndGradient, compute_loss_and_gradient
from interp_core.attacks.signed_gradient import ascend_signed_gradient
from interp_core.config import Budget
from interp_core.model import ConceptModel, compute_top_k_mask
from interp_core.runtime.device import apply_in_batches
from interp_core.runtime.seeding import create_generator

MAX_SWAP_MARGIN = 0.5
"""A pair of concepts that is swapped by this margin contributes no further gradient."""


@torch.no_grad()
def compute_min_intersection(
    model: ConceptModel, x: Tensor, *, eps: float, k: int = 3, budget: Budget = Budget()
) -> Tensor:
    """Return the minimum fraction [N] of the top `k` concepts of `x` that remains under PGD.

    The label may change. Raises InputError if `x`, `eps` or `k` is invalid.
    """
    model.check_shape(x)
    model.domain.validate_inputs(x, eps)
    explanation = compute_top_k_mask(apply_in_batches(model.concept_scores, x), k)
    explanation_size = min(k, explanation.shape[1])
    max_swaps = min(explanation_size, explanation.shape[1] - explanation_size)
    swap_counts = x.new_zeros(len(x), dtype=torch.int64)
    generator = create_generator(0)
    indices = torch.arange(len(x), device=x.device)
    # The loss uses no labels, so `indices` is a placeholder for them.
    batch = AttackBatch(
        indices,
        x,
        indices,
        model.domain.get_perturbation_box(x, eps),
        model.domain.get_perturbation_radius(x, eps),
    )

    def evaluate_swaps(inputs: Tensor, clean_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Pair the i-th lowest score in the top k with the i-th highest outside it."""
        scores = model.concept_scores(inputs)
        inside = scores.masked_fill(~clean_mask, torch.inf).topk(max_swaps, largest=False).values
        swap_margins = scores.masked_fill(clean_mask, -torch.inf).topk(max_swaps).values - inside
        return swap_margins.clamp(max=MAX_SWAP_MARGIN).sum(1), (swap_margins > 0).sum(1)

    def evaluate_loss(points: Tensor, active_batch: AttackBatch) -> LossAndGradient:
        return compute_loss_and_gradient(evaluate_swaps, points, explanation[active_batch.rows])

    def record_swaps(_points: Tensor, active_batch: AttackBatch, result: LossAndGradient) -> Tensor:
        nonlocal batch
        batch = active_batch  # the next restart draws its noise for the last evaluated batch
        swap_counts[batch.rows] = swap_counts[batch.rows].maximum(result.broken)
        return swap_counts[batch.rows] < max_swaps

    for _ in range(budget.restarts):
        start = batch.sample_random_start(generator)
        is_active = swap_counts[batch.rows] < max_swaps
        batch = batch[is_active]
        ascend_signed_gradient(
            evaluate_loss,
            batch,
            start[is_active],
            iterations=budget.steps + 1,
            step_size=budget.step_fraction * batch.radius,
            on_evaluation=record_swaps,
        )
    remaining_fraction: Tensor = 1 - swap_counts / explanation_size
    return remaining_fraction
