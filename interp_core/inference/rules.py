"""Evaluation of a rule head's terms on samples."""

import torch
from torch import Tensor

from interp_core.evaluation.rule_summary import NamedTerm, RuleSummary
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.parts.network import PartsNetwork
from interp_core.model import ConceptModel
from interp_core.nn.rule_head import RuleHead
from interp_core.runtime.device import apply_in_batches


class AppliedTerm(NamedTerm):
    """A term on one input. `fraction` is its fraction of the sum of the terms on that input."""

    contribution: float


@torch.no_grad()
def summarise_rules(model: ConceptModel, x: Tensor, k: int) -> RuleSummary | None:
    """Return the rules of `model` with their fractions on inputs `x`, or None without a rule head.

    The terms of a class that is predicted for none of `x` have a fraction of 0.
    """
    if not (
        isinstance(model, LayerwiseNetwork | PartsNetwork)
        and isinstance(head := model.head, RuleHead)
    ):
        return None
    activations = apply_in_batches(model.compute_features, x)
    labels = head(activations).argmax(1)
    terms = head.compute_terms(activations, labels)
    totals = terms.new_zeros(head.term_weights.shape).index_add(0, labels, terms)
    fractions = (totals / totals.sum((1, 2), keepdim=True).clamp(min=1e-30)).cpu()
    rules: dict[str, list[NamedTerm]] = {name: [] for name in model.classes}
    for term in head.get_rules():
        rules[model.classes[term.class_index]].append(
            NamedTerm(
                concept=model.concept_names[term.concept_index],
                region=term.region,
                weight=term.weight,
                concept_index=term.concept_index,
                fraction=fractions[term.class_index, term.concept_index, term.region_index].item(),
            )
        )
    return RuleSummary(
        rules={name: sorted(rule, key=lambda term: -term.fraction) for name, rule in rules.items()},
        biases=dict(zip(model.classes, head.bias.tolist(), strict=True)),
        sample_count=len(x),
        k=k,
        top_k_fraction=compute_top_k_fractions(terms.sum(2), k).mean().item(),
    )


@torch.no_grad()
def apply_rule(model: ConceptModel, x: Tensor) -> list[AppliedTerm] | None:
    """Return the predicted class's terms on one input `x` [1, ...], or None without a rule head.

    Their contributions and the class's bias sum to its logit. They are in descending order.
    """
    if (summary := summarise_rules(model, x, k=1)) is None:
        return None
    logit, label = model(x)[0].max(0)
    class_name = model.classes[int(label)]
    total = logit.item() - summary.biases[class_name]
    return [
        AppliedTerm(**dict(term), contribution=term.fraction * total)
        for term in summary.rules[class_name]
    ]


def compute_top_k_fractions(scores: Tensor, k: int) -> Tensor:
    """Return the fraction [N] of Σ|`scores`| [N, concepts] that the `k` highest scores carry."""
    top_scores = scores.topk(min(k, scores.shape[1])).values
    return top_scores.abs().sum(1) / scores.abs().sum(1).clamp(min=1e-30)
