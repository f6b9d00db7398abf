"""Attacks over a sweep of ε that skip the samples which are certified or already broken."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from interp_core.attacks.api import adapt_model, attack, validate_arguments
from interp_core.attacks.classifier import use_eval_mode
from interp_core.config import ATTACK_CODES, LABEL_ATTACKS, Budget, LabelAttack
from interp_core.domain import Domain
from interp_core.errors import InputError
from interp_core.model import ConceptModel
from interp_core.runtime.progress import track_progress
from interp_core.verification.certificates import is_robust_approximate

PILOT_SAMPLE_COUNT = 64
"""If none of this many samples is certified, attacking the rest is cheaper than bounding them."""


@dataclass(frozen=True)
class EpsilonSweepResult:
    standing: Tensor  # bool [N, E]: correct, and unbroken at this ε and all smaller ones
    broken_at: Tensor  # [N]: the index of the first ε at which an attack succeeded, or −1
    broken_by: Tensor  # [N]: that attack's code in ATTACK_CODES, or −1
    inputs: Tensor  # the adversarial example, or else x itself


@torch.no_grad()
def attack_at_each(
    model: torch.nn.Module,
    x: Tensor,
    labels: Tensor,
    *,
    eps: Sequence[float],
    methods: Sequence[LabelAttack] = LABEL_ATTACKS,
    budget: Budget = Budget(),
    certified: Tensor | None = None,
    domain: Domain | None = None,
) -> EpsilonSweepResult:
    """Run all `methods` at every ε on the samples that are neither certified nor broken.

    Args:
        model: A classifier, as for `attack`.
        x: Raw inputs [N, ...].
        labels: int64 class indices [N].
        eps: E perturbation radii in ascending order.
        methods: The attacks, in execution order. A model with exact bounds gets "exact" first.
        budget: Step, restart and query limits.
        certified: bool [N, E], the samples to skip. By default IBP decides, if `model` supports it.
        domain: The input domain, as for `attack`.

    Raises:
        InputError: `eps` is empty or unsorted, or `attack` rejects an argument.
    """
    if list(eps) != sorted(eps) or not len(eps):
        raise InputError(f"eps must be non-empty and in ascending order, not {list(eps)}.")
    validate_arguments(model, x, labels, "fgsm")
    model = adapt_model(model, x)
    unbroken = ~attack(model, x, labels, method="fgsm", eps=0, domain=domain).broken
    broken_at = torch.full_like(labels, -1)
    broken_by = broken_at.clone()
    adversarial_inputs = x.clone()
    is_robust = unbroken.clone()
    is_exact = isinstance(model, ConceptModel) and model.has_exact_bounds and domain is None
    all_methods: list[LabelAttack | Literal["exact"]] = (
        ["exact", *methods] if is_exact else [*methods]
    )
    unbroken_by_eps = []
    for eps_index in track_progress(range(len(eps)), "Attacking"):
        if certified is not None:
            is_robust = certified[:, eps_index]
        elif domain is None:
            with use_eval_mode(model):
                is_robust = _find_robust_samples(model, x, is_robust, eps[eps_index])
        else:  # IBP would bound the model's own domain
            is_robust = torch.zeros_like(unbroken)
        for method_index, method in enumerate(all_methods):
            indices = (unbroken & ~is_robust).nonzero().squeeze(1)
            result = attack(
                model,
                x[indices],
                labels[indices],
                method=method,
                eps=eps[eps_index],
                budget=budget,
                domain=domain,
                seed=eps_index * (len(methods) + 1) + method_index,
            )
            broken_indices = indices[result.broken]
            unbroken[broken_indices] = False
            broken_at[broken_indices] = eps_index
            broken_by[broken_indices] = ATTACK_CODES[method]
            adversarial_inputs[broken_indices] = result.inputs[result.broken]
        unbroken_by_eps.append(unbroken.clone())
    return EpsilonSweepResult(
        torch.stack(unbroken_by_eps, 1), broken_at, broken_by, adversarial_inputs
    )


def _find_robust_samples(
    model: torch.nn.Module, x: Tensor, candidate_mask: Tensor, eps: float
) -> Tensor:
    """Return bool [N]: the samples of `candidate_mask` that IBP shows to be robust at `eps`."""
    is_robust = torch.zeros_like(candidate_mask)
    indices = candidate_mask.nonzero().squeeze(1)
    if isinstance(model, ConceptModel) and model.has_bounds:
        for subset in (indices[:PILOT_SAMPLE_COUNT], indices[PILOT_SAMPLE_COUNT:]):
            is_robust[subset] = is_robust_approximate(model, x[subset], eps=eps)
            if not is_robust.any():
                break
    return is_robust
