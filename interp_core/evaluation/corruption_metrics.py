"""The severities of the image corruptions, and the metrics under them and under occlusion."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from interp_core.config import CorruptionKind, EvaluationConfig, PhotometricKind
from interp_core.evaluation.arrays import ArrayRecord
from interp_core.evaluation.metrics import compute_wilson_interval

SEVERITIES: dict[CorruptionKind, tuple[float, ...]] = {
    "brightness": (0.6, 0.8, 1.2),
    "contrast": (0.6, 0.8, 1.2),
    "blur": (0.005, 0.01, 0.02),
    "noise": (0.02, 0.05, 0.1),
    "jpeg": (75, 40, 15),
    "shift": (0.03, 0.06, 0.12),
    "rotation": (5, 10, 20),
}
"""Stored shards have one column per entry, so a change needs a new evaluation name."""
CERTIFIED_CHANGES = (0.1, 0.2)


@dataclass(frozen=True)
class CorruptionOutcomes(ArrayRecord):
    labels: NDArray[np.int64]  # [N]
    clean_predicted: NDArray[np.int64]  # [N]
    predicted: NDArray[np.int64]  # [N, conditions], in the order of `list_conditions`
    same_explanation: NDArray[np.bool_]  # [N, conditions]: the top k are those of the clean image
    certified_change: NDArray[np.float64] | None = None  # [N, certified kinds]; 0 if misclassified


@dataclass(frozen=True)
class OcclusionOutcomes(ArrayRecord):
    is_correct: NDArray[np.bool_]  # [N]
    is_unanimous: NDArray[np.bool_]  # [N]: the guarded prediction does not abstain


class CorruptionMetrics(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: CorruptionKind
    severity: float
    samples: int
    accuracy: float
    interval: tuple[float, float]
    """The 95% Wilson interval of `accuracy`."""
    clean_accuracy: float
    """On the same samples."""
    label_stability: float
    """The fraction whose label is that of the clean image, right or wrong."""
    explanation_stability: float
    """The fraction whose label and top k are those of the clean image."""


class CertifiedAccuracy(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: PhotometricKind | Literal["occlusion"]
    severity: float
    """The largest distance of the factor from 1, or the side of the square in pixels."""
    samples: int
    certified: float
    """The fraction that is classified correctly and certified."""
    interval: tuple[float, float]
    clean_accuracy: float
    abstention_rate: float | None = None
    """For occlusion: the fraction of clean images on which the guarded prediction abstains."""


def list_conditions(config: EvaluationConfig) -> list[tuple[CorruptionKind, float]]:
    return [(kind, severity) for kind in config.corruptions for severity in SEVERITIES[kind]]


def list_certified_kinds(config: EvaluationConfig) -> list[PhotometricKind]:
    return [kind for kind in get_args(PhotometricKind) if kind in config.corruptions]


def summarise_corruptions(
    outcomes: CorruptionOutcomes, config: EvaluationConfig
) -> list[CorruptionMetrics]:
    sample_count = len(outcomes.labels)
    accuracies = (outcomes.predicted == outcomes.labels[:, None]).mean(0)
    has_same_label = outcomes.predicted == outcomes.clean_predicted[:, None]
    return [
        CorruptionMetrics(
            kind=kind,
            severity=severity,
            samples=sample_count,
            accuracy=accuracies[index],
            interval=compute_wilson_interval(accuracies[index], sample_count),
            clean_accuracy=(outcomes.clean_predicted == outcomes.labels).mean(),
            label_stability=has_same_label[:, index].mean(),
            explanation_stability=(has_same_label & outcomes.same_explanation)[:, index].mean(),
        )
        for index, (kind, severity) in enumerate(list_conditions(config))
    ]


def summarise_photometric_certificates(
    outcomes: CorruptionOutcomes, config: EvaluationConfig
) -> list[CertifiedAccuracy]:
    """Return one entry per kind and certified change, or none for a model without bounds."""
    if outcomes.certified_change is None:
        return []
    is_correct = outcomes.clean_predicted == outcomes.labels
    return [
        _summarise_certificates(kind, change, is_correct, changes >= change)
        for kind, changes in zip(
            list_certified_kinds(config), outcomes.certified_change.T, strict=True
        )
        for change in CERTIFIED_CHANGES
    ]


def summarise_occlusion(outcomes: OcclusionOutcomes, side: int) -> CertifiedAccuracy:
    summary = _summarise_certificates("occlusion", side, outcomes.is_correct, outcomes.is_unanimous)
    return summary.model_copy(update={"abstention_rate": float((~outcomes.is_unanimous).mean())})


def _summarise_certificates(
    kind: PhotometricKind | Literal["occlusion"],
    severity: float,
    is_correct: NDArray[np.bool_],
    is_certified: NDArray[np.bool_],
) -> CertifiedAccuracy:
    fraction = float((is_correct & is_certified).mean())
    return CertifiedAccuracy(
        kind=kind,
        severity=severity,
        samples=len(is_correct),
        certified=fraction,
        interval=compute_wilson_interval(fraction, len(is_correct)),
        clean_accuracy=is_correct.mean(),
    )
