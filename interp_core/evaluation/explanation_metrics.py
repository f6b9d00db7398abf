"""Checks that explanations are informative. A constant one is easy to certify, and fails them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from interp_core.evaluation.metrics import ExplanationMetrics
from interp_core.evaluation.outcomes import Outcomes

MIN_NEAREST_CLASS_AGREEMENT = 0.9


def compute_mean_overlap(explanations: NDArray[np.bool_]) -> float:
    """Return the mean fraction of the top k that two samples have in common, over all pairs.

    `explanations` is the top-k mask [N, concepts].
    """
    counts = explanations.sum(axis=0)
    sample_count = len(explanations)
    return float((counts * (counts - 1)).sum() / max(1, (sample_count - 1) * counts.sum()))


def compute_explanation_metrics(
    outcomes: Outcomes, nearest_classes: Sequence[int] = ()
) -> ExplanationMetrics | None:
    """Compute the explanation metrics, or return None if `outcomes` lacks `first` or `falls`.

    `nearest_classes` holds the class of each prototype's nearest training sample.
    """
    if outcomes.first is None or outcomes.falls is None:
        return None
    explanations = outcomes.explanation
    predicted = outcomes.predicted
    modal_count = sum(
        np.unique(explanations[predicted == label], axis=0, return_counts=True)[1].max()
        for label in np.unique(predicted)
    )
    top_drop, random_drop = outcomes.falls.mean(axis=0)
    metrics = ExplanationMetrics(
        in_use=len(np.unique(outcomes.first)) / explanations.shape[1],
        usual_for_class=modal_count / len(predicted),
        fall_without_top=top_drop,
        fall_without_random=random_drop,
        nearest_agrees=(
            (np.take(nearest_classes, outcomes.first) == predicted).mean()
            if nearest_classes
            else None
        ),
    )
    return metrics.model_copy(update={"doubts": _collect_warnings(metrics, outcomes)})


def _collect_warnings(metrics: ExplanationMetrics, outcomes: Outcomes) -> list[str]:
    explanations = outcomes.explanation
    warnings = []
    mean_overlap = compute_mean_overlap(explanations)
    # If all concepts were used equally often, the overlap would be k / concept_count.
    min_overlap = explanations.mean()
    if (explanations == explanations[0]).all():
        warnings.append(
            "The explanation is the same for every input, so its certificate says nothing."
        )
    elif mean_overlap > (1 + min_overlap) / 2:
        warnings.append(f"Unrelated inputs share {mean_overlap:.0%} of their explanation.")
    concept_count = explanations.shape[1]
    used_count = round(metrics.in_use * concept_count)
    if used_count < min(len(np.unique(outcomes.predicted)), concept_count) / 2:
        warnings.append(f"Only {used_count} of {concept_count} concepts ever come first.")
    if metrics.fall_without_top <= metrics.fall_without_random:
        warnings.append(
            "Removing the explanation costs the prediction no more than removing others."
        )
    if metrics.nearest_agrees is not None and metrics.nearest_agrees < MIN_NEAREST_CLASS_AGREEMENT:
        warnings.append(
            f"For {1 - metrics.nearest_agrees:.0%} of the inputs, the real sample that stands for "
            "the first prototype is not of the predicted class."
        )
    return warnings
