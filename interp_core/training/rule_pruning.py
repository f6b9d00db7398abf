"""Gradual pruning (Zhu and Gupta 2017) of a rule head: whole concepts, and each class's terms."""

import torch
from torch import Tensor

from interp_core.nn.rule_head import RuleHead
from interp_core.training.gradients import StepScalar, clamp_to_unit_interval

CONCEPT_SCHEDULE = (0.15, 0.45)
TERM_SCHEDULE = (0.1, 0.7)
"""The training progress at which the pruning of concepts, and of terms, starts and ends."""
FISHER_UPDATE_RATE = 0.02


class RulePruner:
    """Keeps the weights of `head` non-negative, and prunes them until they fit the limits.

    A term's saliency is its weight times the root mean square of its gradient, which estimates
    how much the loss rises without it (LeCun et al. 1989). A pruned term does not return.
    With SOAP, pass the head's weight in the `sparse_parameters` of `fit`.

    Args:
        head: The head, on the device where it is trained.
        max_terms: The maximum number of terms per class.
        max_concepts: The maximum number of concepts that all rules use. None means no limit.
        protected_count: The number of leading concepts that rank first for `max_concepts`.
    """

    def __init__(
        self,
        head: RuleHead,
        *,
        max_terms: int,
        max_concepts: int | None = None,
        protected_count: int = 0,
    ) -> None:
        self._head = head
        self._max_terms = max_terms
        self._max_concepts = max_concepts or head.term_weights.shape[1]
        self._protected_count = protected_count
        self._mask = torch.ones_like(head.term_weights)
        self._fisher = torch.zeros_like(self._mask)
        self.state = [self._mask, self._fisher]
        """The tensors that `step` modifies, for the `extra_state` of `fit`."""

    def get_concept_mask(self) -> Tensor:
        """Return [concepts]: 1 for a concept that some rule may still use, otherwise 0."""
        return self._mask.amax((0, 2))

    @torch.no_grad()
    def step(self, progress: StepScalar) -> None:
        """Call after each optimiser step, with `progress` from 0 to 1. A CUDA graph can hold it."""
        assert self._head.weight.grad is not None
        self._fisher.lerp_(self._head.weight.grad.square().view_as(self._mask), FISHER_UPDATE_RATE)
        self.prune(progress)

    @torch.no_grad()
    def prune(self, progress: StepScalar = 1.0) -> None:
        """Enforce the limits that apply at `progress`. Call it once more after training."""
        weights = self._head.term_weights.clamp_(min=0)
        saliency = weights * (self._fisher.sqrt() + 1e-12) * self._mask
        concept_saliency = saliency.sum((0, 2)) + self.get_concept_mask()
        concept_saliency[: self._protected_count].fill_(torch.inf)
        concept_fraction = _compute_fraction(progress, CONCEPT_SCHEDULE)
        self._mask *= _select_top(concept_saliency, self._max_concepts, concept_fraction)[:, None]
        # The count falls fastest at first, while most terms are of no use.
        term_fraction = 1 - (1 - _compute_fraction(progress, TERM_SCHEDULE)) ** 2
        term_saliency = saliency.where(self._mask > 0, -1).flatten(1)
        self._mask *= _select_top(term_saliency, self._max_terms, term_fraction).view_as(weights)
        weights *= self._mask


def _compute_fraction(progress: StepScalar, schedule: tuple[float, float]) -> StepScalar:
    start, end = schedule
    return clamp_to_unit_interval((progress - start) / (end - start))


def _select_top(saliency: Tensor, final_count: int, fraction: StepScalar) -> Tensor:
    """Mask the top of the last axis. The count falls geometrically to `final_count` at 1."""
    count = saliency.shape[-1]
    ranks = saliency.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    is_selected: Tensor = ranks + 0.5 < count * (final_count / count) ** fraction
    return is_selected
