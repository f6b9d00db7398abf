"""Metrics and gradient-masking warnings, computed from the outcomes on a whole test split."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.config import ATTACK_CODES, EvaluationConfig, LabelAttack
from interp_core.evaluation.explanation_metrics import (
    compute_explanation_metrics,
    compute_mean_overlap,
)
from interp_core.evaluation.metrics import NumericRobustness, NumericSummary, Robustness, Summary
from interp_core.evaluation.outcomes import NOT_BROKEN, NumericOutcomes, Outcomes
from interp_core.evaluation.scores import compute_rmse

MASKING_THRESHOLD = 0.01
"""The minimum fraction of the test split for which a sign of gradient masking is reported."""
MASKING_WARNINGS: dict[LabelAttack, str] = {
    "fgsm": "One step beats many: FGSM broke {} that PGD left standing.",
    "auto-pgd": "More steps still help: Auto-PGD broke {} that PGD left standing.",
    "square": "A gradient-free attack beats the others: Square broke {} that they left standing.",
}


def summarise_outcomes(
    outcomes: Outcomes,
    config: EvaluationConfig,
    nearest_classes: Sequence[int] = (),
    *,
    has_bounds: bool = True,
) -> Summary:
    """Aggregate a classifier's per-sample outcomes into metrics.

    Args:
        outcomes: The outcomes of the whole test split.
        config: The config that produced them.
        nearest_classes: The class of each prototype's nearest training sample, if any.
        has_bounds: If False, the certified metrics are None.
    """
    attacked_rows = slice(None) if outcomes.attacked is None else outcomes.attacked
    is_robust = outcomes.broken_by[attacked_rows] == NOT_BROKEN
    is_searched = outcomes.searched
    if is_searched is None:
        is_searched = np.ones(len(outcomes.labels), bool)

    def estimate_explanation_robustness(eps_index: int) -> float:
        """Extend the attack's success rate on the searched samples to all uncertified ones."""
        is_certified = outcomes.explanation_certified[attacked_rows, eps_index]
        is_open = is_robust[:, eps_index] & ~is_certified
        is_broken = outcomes.explanation_broken[attacked_rows, eps_index]
        trials = is_broken[is_open & is_searched[attacked_rows]]
        broken_count = is_open.sum() * trials.sum() / max(1, len(trials))
        return float((is_robust[:, eps_index].sum() - broken_count) / max(1, len(is_robust)))

    has_exact_attack = (outcomes.broken_by == ATTACK_CODES["exact"]).any()
    attack_names = ["exact", *config.attacks] if has_exact_attack else config.attacks
    robustness = [
        Robustness(
            eps=eps,
            attacked=_compute_fraction(is_robust[:, eps_index]),
            certified=_compute_fraction(outcomes.certified[:, eps_index]) if has_bounds else None,
            explanation_attacked=estimate_explanation_robustness(eps_index),
            explanation_certified=(
                _compute_fraction(outcomes.explanation_certified[:, eps_index])
                if has_bounds
                else None
            ),
            broken_by={
                name: int(_is_first_broken_by(outcomes, eps_index, name).sum())
                for name in attack_names
            },
            similarity_certified=_compute_column_mean(outcomes.similarity_certified, eps_index),
            intersection=_compute_column_mean(outcomes.intersection, eps_index),
        )
        for eps_index, eps in enumerate(config.eps)
    ]
    is_correct = outcomes.predicted == outcomes.labels
    return Summary(
        samples=len(is_correct),
        accuracy=_compute_fraction(is_correct),
        robustness=robustness,
        median_radius=float(np.median((outcomes.radius * is_correct)[is_searched])),
        searched_samples=None if is_searched.all() else int(is_searched.sum()),
        overlap=compute_mean_overlap(outcomes.explanation),
        distinct_explanations=len(np.unique(outcomes.explanation, axis=0)),
        attacked_samples=None if outcomes.attacked is None else len(is_robust),
        certificates_attacked=int(outcomes.checked.sum()),
        warnings=_collect_masking_warnings(outcomes, config),
        meaning=compute_explanation_metrics(outcomes, nearest_classes),
    )


def summarise_regression_outcomes(
    outcomes: NumericOutcomes, config: EvaluationConfig
) -> NumericSummary:
    """Aggregate a regression model's per-sample outcomes into metrics."""
    labels = outcomes.labels
    attacked_range = (outcomes.least, outcomes.greatest)
    bounds = (outcomes.lower, outcomes.upper)
    has_bounds = outcomes.lower is not None
    robustness = [
        NumericRobustness(
            eps=eps,
            attacked_rmse=compute_rmse(_compute_max_distance(*attacked_range, labels, eps_index)),
            certified_rmse=(
                compute_rmse(_compute_max_distance(*bounds, labels, eps_index))
                if has_bounds
                else None
            ),
            reach=(
                np.median(_compute_max_distance(*bounds, outcomes.predicted, eps_index))
                if has_bounds
                else None
            ),
            explanation_certified=_compute_column_mean(outcomes.explanation, eps_index),
        )
        for eps_index, eps in enumerate(config.eps)
    ]
    clean_rmse = compute_rmse(outcomes.predicted - labels)
    return NumericSummary(samples=len(labels), rmse=clean_rmse, robustness=robustness)


def _compute_max_distance(
    lower: Any, upper: Any, origin: NDArray[Any], eps_index: int
) -> NDArray[Any]:
    """Return the distance [N] from `origin` to the farther end of each interval at one ε."""
    return np.asarray(
        np.maximum(abs(lower[:, eps_index] - origin), abs(upper[:, eps_index] - origin))
    )


def _collect_masking_warnings(outcomes: Outcomes, config: EvaluationConfig) -> list[str]:
    warnings = []
    for name, template in MASKING_WARNINGS.items() if "pgd" in config.attacks else ():
        fractions = [
            _compute_fraction(_is_first_broken_by(outcomes, eps_index, name))
            for eps_index in range(len(config.eps))
        ]
        if (max_fraction := max(fractions)) >= MASKING_THRESHOLD:
            eps = config.eps[fractions.index(max_fraction)]
            warnings.append(template.format(f"{max_fraction:.1%} of the samples at ε = {eps:g}"))
    if survivor_count := int(outcomes.unbounded_survivors.sum()):
        warnings.append(
            f"Accuracy does not reach 0: {survivor_count} of {len(outcomes.unbounded_survivors)} "
            "samples withstood PGD at ε = 1, where any sample can be turned into any other."
        )
    if (zero_gradient_fraction := _compute_fraction(outcomes.flat)) >= MASKING_THRESHOLD:
        warnings.append(f"Gradients are zero on {zero_gradient_fraction:.1%} of the samples.")
    return warnings


def _is_first_broken_by(outcomes: Outcomes, eps_index: int, attack: str) -> NDArray[np.bool_]:
    by_attack: NDArray[np.bool_] = outcomes.broken_by[:, eps_index] == ATTACK_CODES[attack]
    at_eps: NDArray[np.bool_] = outcomes.broken_at == eps_index
    return by_attack & at_eps


def _compute_fraction(mask: NDArray[np.bool_]) -> float:
    return float(mask.mean())


def _compute_column_mean(values: NDArray[Any] | None, column: int) -> float | None:
    return None if values is None else float(values[:, column].mean(dtype=np.float64))
