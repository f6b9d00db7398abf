"""Classification and regression metrics on clean test samples."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.evaluation.metrics import ClassScore, Scores
from interp_core.evaluation.outcomes import NumericOutcomes, Outcomes

CALIBRATION_BIN_COUNT = 10


def compute_scores(
    labels: NDArray[Any], predicted: NDArray[Any], classes: tuple[str, ...]
) -> Scores:
    """Score `predicted` [N] against `labels` [N], as regression if `labels` is floating-point.

    Balanced accuracy is the mean recall of the classes that have test samples.
    """
    if labels.dtype.kind == "f":
        residuals = predicted.astype(float) - labels
        variance = labels.var(dtype=float)
        return Scores(
            rmse=compute_rmse(residuals),
            mae=abs(residuals).mean(),
            r2=1 - compute_rmse(residuals) ** 2 / variance if variance else None,
        )
    confusion = np.zeros((len(classes),) * 2, int)
    np.add.at(confusion, (labels, predicted), 1)
    rows = zip(classes, confusion.diagonal(), confusion.sum(1), confusion.sum(0), strict=True)
    per_class = [
        ClassScore(
            name=name,
            samples=sample_count,
            recall=correct_count / sample_count if sample_count else None,
            precision=correct_count / predicted_count if predicted_count else None,
        )
        for name, correct_count, sample_count, predicted_count in rows
    ]
    recalls = [score.recall for score in per_class if score.recall is not None]
    return Scores(
        accuracy=confusion.trace() / len(labels),
        balanced_accuracy=float(np.mean(recalls)),
        per_class=per_class,
        confusion=confusion.tolist(),
    )


def score_outcomes(outcomes: Outcomes | NumericOutcomes, classes: tuple[str, ...]) -> Scores:
    """Return `compute_scores`, with the calibration error and abstention rate if recorded."""
    scores = compute_scores(outcomes.labels, outcomes.predicted, classes)
    if outcomes.abstained is not None:
        scores.abstention_rate = float(outcomes.abstained.mean())
    if isinstance(outcomes, Outcomes) and outcomes.confidence is not None:
        is_correct = outcomes.predicted == outcomes.labels
        scores.calibration_error = compute_calibration_error(outcomes.confidence, is_correct)
    return scores


def compute_calibration_error(confidence: NDArray[Any], is_correct: NDArray[np.bool_]) -> float:
    """Return the mean |accuracy − confidence| over equal-width bins, weighted by their sizes."""
    bins = np.minimum(confidence * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    return float(abs(np.bincount(bins, is_correct - confidence)).sum() / len(confidence))


def compute_rmse(residuals: NDArray[Any]) -> float:
    """Return the root mean square of `residuals`, computed in float64."""
    return float(np.sqrt(np.square(residuals, dtype=float).mean()))
