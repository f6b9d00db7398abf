"""Evaluation of one classifier on one shard of the test split."""

from copy import deepcopy
from typing import Literal

import torch
from torch import Tensor

from interp_core.attacks.api import attack
from interp_core.attacks.base import compute_cross_entropy_loss, compute_loss_and_gradient
from interp_core.attacks.epsilon_sweep import attack_at_each
from interp_core.attacks.intersection import compute_min_intersection
from interp_core.calibration.assessment import assess_inputs
from interp_core.config import LABEL_ATTACKS, EvaluationConfig, LabelAttack
from interp_core.data.dataset import scale_sample_count
from interp_core.errors import UnsoundBoundError
from interp_core.evaluation.outcomes import MISCLASSIFIED, NOT_BROKEN, Outcomes
from interp_core.model import ConceptModel, compute_top_k_mask
from interp_core.runtime.device import apply_in_batches, choose_batch_size
from interp_core.runtime.seeding import create_generator
from interp_core.verification.certificates import certified_radius, certify

EXAMPLES_PER_EPS = 6
"""The number of adversarial examples stored for each ε."""
UNBOUNDED_SAMPLE_COUNT = 32
"""The number of samples attacked at ε = 1, as a check for gradient masking."""
INTERSECTION_SAMPLE_COUNT = 250
"""The approximate number of samples per shard on which the top-k intersection is measured."""
BACKBONE_INTERSECTION_SAMPLE_COUNT = 12
SEARCH_SAMPLE_COUNT = 2000
"""With exact bounds, every sample is certified or broken without a search. The searches for the
certified radius and for a change of the explanation then run on this many samples per shard."""


@torch.no_grad()
def evaluate_shard(
    model: ConceptModel,
    x: Tensor,
    labels: Tensor,
    config: EvaluationConfig,
    *,
    max_certificate_checks: int,
    attack_mask: Tensor | None = None,
) -> Outcomes:
    """Certify, then run each attack at each ε on the samples neither certified nor broken yet.

    Args:
        model: The classifier.
        x: Inputs [N, ...].
        labels: Class indices [N].
        config: The values of ε, the attacks, their budget and k.
        max_certificate_checks: How many certified samples to attack as a soundness check.
        attack_mask: bool [N]: the samples to attack; by default all.

    Raises:
        UnsoundBoundError: An attack broke a certified sample.
    """
    assessments = [assess_inputs(model, batch) for batch in x.split(choose_batch_size(x))]
    logits = torch.cat([assessment.output.logits for assessment in assessments])
    scores = torch.cat([assessment.output.scores for assessment in assessments])
    predicted = logits.argmax(1)
    is_correct = predicted == labels
    is_searched = torch.ones_like(is_correct)
    if model.has_exact_bounds:
        ranks = torch.randperm(len(x), generator=create_generator(1))
        is_searched = (ranks < SEARCH_SAMPLE_COUNT).to(x.device)
    radius = x.new_zeros(len(x)).double()
    if model.has_bounds:
        radius[is_searched] = certified_radius(model, x[is_searched])
    certified = x.new_zeros(len(x), len(config.eps), dtype=torch.bool)
    explanation_certified = torch.zeros_like(certified)
    similarity_certified = torch.zeros_like(certified)
    certificate = None
    for eps_index, eps in enumerate(config.eps if model.has_bounds else ()):
        is_candidate = certified[:, eps_index - 1] if eps_index else is_correct
        certificate = certify(model, x[is_candidate], eps=eps, k=config.k)
        certified[is_candidate, eps_index] = certificate.prediction
        explanation_certified[is_candidate, eps_index] = certificate.explanation
        if certificate.similarity is not None:
            similarity_certified[is_candidate, eps_index] = certificate.similarity
    is_checked = _check_certificates(
        model, x, labels, config, radius * is_correct, explanation_certified, max_certificate_checks
    )

    is_attacked = torch.ones_like(is_correct) if attack_mask is None else attack_mask
    is_skipped = ~is_attacked[:, None]
    sweep = attack_at_each(
        model,
        x,
        labels,
        eps=config.eps,
        methods=config.attacks,
        budget=config.budget,
        certified=certified | is_skipped,
    )
    broken_at = sweep.broken_at.to(torch.int8)
    adversarial = sweep.inputs
    attack_indices = sweep.broken_by.where(is_correct, MISCLASSIFIED)[:, None]
    broken_by = torch.where(sweep.standing, NOT_BROKEN, attack_indices).to(torch.int8)
    explanation_broken = torch.zeros_like(certified)
    for eps_index, eps in enumerate(config.eps):
        is_decided = (explanation_certified | explanation_broken | is_skipped)[:, eps_index]
        rows = (sweep.standing[:, eps_index] & is_searched & ~is_decided).nonzero().squeeze(1)
        result = attack(
            model,
            x[rows],
            labels[rows],
            method="explanation",
            eps=eps,
            budget=config.budget,
            k=config.k,
            seed=(eps_index + 1) * (len(config.attacks) + 1) - 1,
        )
        explanation_broken[rows[result.broken], eps_index:] = True

    examples = torch.cat(
        [
            (broken_at == eps_index).nonzero().squeeze(1)[:EXAMPLES_PER_EPS]
            for eps_index in range(len(config.eps))
        ]
    )
    is_flat = torch.zeros_like(is_correct)
    # An exact attack does not rely on gradients, so masking is no concern.
    is_probed = is_attacked & (not model.has_exact_bounds)
    if is_probed.any():
        is_flat[is_probed] = _has_zero_gradient(model, x[is_probed], labels[is_probed])
    rows = (is_correct & is_probed).nonzero().squeeze(1)[:UNBOUNDED_SAMPLE_COUNT]
    unbounded = attack(model, x[rows], labels[rows], method="pgd", eps=1, budget=config.budget)
    arrays = {
        "labels": labels,
        "predicted": predicted,
        "explanation": compute_top_k_mask(scores, config.k),
        "radius": radius,
        "certified": certified,
        "explanation_certified": explanation_certified,
        "broken_by": broken_by,
        "broken_at": broken_at,
        "explanation_broken": explanation_broken,
        "flat": is_correct & is_flat,
        "checked": is_checked,
        "unbounded_survivors": ~unbounded.broken,
        "example_rows": torch.stack(
            [labels[examples], broken_at[examples], model(adversarial[examples]).argmax(1)], 1
        ),
        "example_images": torch.stack([x[examples], adversarial[examples]], 1),
        "confidence": torch.cat([assessment.confidence for assessment in assessments]),
        "abstained": torch.cat([assessment.abstained for assessment in assessments]),
        "first": scores.argmax(1),
        "falls": _compute_deletion_drop(model, x, logits, scores, config.k),
        "intersection": _measure_top_k_intersection(
            model, x[is_attacked], explanation_certified[is_attacked], config
        ),
    }
    if config.attack_samples:
        arrays["attacked"] = is_attacked
    if model.has_exact_bounds:
        arrays["searched"] = is_searched
    if certificate and certificate.similarity is not None:
        arrays["similarity_certified"] = similarity_certified
    return Outcomes(**{name: tensor.numpy(force=True) for name, tensor in arrays.items()})


def _compute_deletion_drop(
    model: ConceptModel, x: Tensor, logits: Tensor, scores: Tensor, k: int
) -> Tensor:
    """Return [N, 2]: the drop in the predicted probability without the top k, and a random k."""
    probability, predicted = logits.softmax(1).max(1, keepdim=True)
    random_scores = torch.rand(scores.shape, generator=create_generator(0)).to(scores)
    ablated_probabilities = [
        apply_in_batches(model.forward_ablated, x, compute_top_k_mask(ranking, k))
        .softmax(1)
        .gather(1, predicted)
        for ranking in (scores, random_scores)
    ]
    return probability - torch.cat(ablated_probabilities, dim=1)


def _measure_top_k_intersection(
    model: ConceptModel, x: Tensor, explanation_certified: Tensor, config: EvaluationConfig
) -> Tensor:
    """Return [P, E] for P evenly spaced samples. An attack at one ε is valid at every larger ε."""
    sample_count = (
        scale_sample_count(INTERSECTION_SAMPLE_COUNT, tuple(x.shape[1:]))
        if model.has_bounds
        else BACKBONE_INTERSECTION_SAMPLE_COUNT
    )
    stride = max(1, len(x) // sample_count)
    x = x[::stride]
    explanation_certified = explanation_certified[::stride]
    intersection = x.new_ones(explanation_certified.shape)
    for eps_index, eps in enumerate(config.eps):
        rows = ~explanation_certified[:, eps_index] & (intersection[:, eps_index] > 0)
        attacked = compute_min_intersection(
            model, x[rows], eps=eps, k=config.k, budget=config.budget
        )
        intersection[rows, eps_index:] = intersection[rows, eps_index:].minimum(attacked[:, None])
    return intersection


def _has_zero_gradient(model: ConceptModel, x: Tensor, labels: Tensor) -> Tensor:
    result = compute_loss_and_gradient(
        lambda inputs, y: (compute_cross_entropy_loss(model(inputs), y), y < 0), x, labels
    )
    return (result.gradient == 0).flatten(1).all(1)


def _check_certificates(
    model: ConceptModel,
    x: Tensor,
    labels: Tensor,
    config: EvaluationConfig,
    radius: Tensor,
    explanation_certified: Tensor,
    max_count: int,
) -> Tensor:
    """Attack up to `max_count` certified samples, and return their mask [N].

    Each is attacked at its largest certified ε, where an unsound bound is easiest to detect.
    """
    eps = radius.new_tensor(config.eps)
    is_reported = radius >= eps[eps > 0].min() if eps.any() else radius > 0
    rows = (is_reported.int() + (radius > 0)).argsort(descending=True, stable=True)[:max_count]
    rows = rows[radius[rows] > 0]
    trials: list[tuple[LabelAttack | Literal["explanation"], Tensor]] = [
        *((method, radius[rows]) for method in LABEL_ATTACKS),
        ("explanation", (explanation_certified[rows] * eps).amax(1)),
    ]
    for method, sample_eps in trials:
        result = attack(
            model,
            x[rows],
            labels[rows],
            method=method,
            eps=sample_eps,
            budget=config.budget,
            k=config.k,
        )
        if not result.broken.any():
            continue
        # Certificates hold in real arithmetic, so a counterexample must also hold in float64.
        float64_model = deepcopy(model).double()
        broken_rows = rows[result.broken]
        box = model.domain.get_perturbation_box(x[broken_rows].double(), sample_eps[result.broken])
        clean = float64_model.forward_with_scores(x[broken_rows].double())
        attacked = float64_model.forward_with_scores(
            box.clip_point(result.inputs[result.broken].double())
        )
        is_broken = attacked.logits.argmax(1) != labels[broken_rows]
        if method == "explanation":
            is_broken |= (
                compute_top_k_mask(clean.scores, config.k)
                != compute_top_k_mask(attacked.scores, config.k)
            ).any(1)
        if is_broken.any():
            raise UnsoundBoundError(
                f"The {method} attack broke {int(is_broken.sum())} certified samples. The bounds "
                "are unsound, so no metrics are reported. Please report this as a bug, with the "
                "model."
            )
    return torch.zeros_like(labels, dtype=torch.bool).index_fill(0, rows, True)
