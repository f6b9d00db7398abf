"""Decides which convolutional neurons show one new, nameable pattern.

The thresholds are calibrated by `benchmarks.reviewer_calibration`. Every published result that uses
the simulated reviewer depends on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from review.evidence import Evidence
from review.simulated.measurements import (
    Measurements,
    compute_shifted_correlations,
    measure_neurons,
)
from review.simulated.naming import list_shape_names, name_colour

MAX_SMALL_FIELD_SIZE = 8
MIN_COLOUR_CORRELATION = 0.7
MIN_CHROMA = 0.1
MAX_BORDER_FRACTION = 0.85
"""A neuron with this fraction of its examples within `border_width` marks the border alone."""
SIMILAR_NAME_DUPLICATE_CORRELATION = 0.72
"""The response correlation from which two neurons of one name, or two lines, are one idea."""


@dataclass(frozen=True)
class Thresholds:
    small_field_consistency: float
    large_field_consistency: float
    brightness_correlation: float
    mean_brightness: float
    """Of the mean patch. Strokes above it are solid ink, which has no shape."""
    border_width: float
    duplicate_correlation: float


STROKE_THRESHOLDS = Thresholds(
    small_field_consistency=0.8,
    large_field_consistency=0.6,
    brightness_correlation=0.82,
    mean_brightness=0.75,
    border_width=0.1,
    duplicate_correlation=0.83,
)
PHOTOGRAPH_THRESHOLDS = Thresholds(
    small_field_consistency=0.5,
    large_field_consistency=0.43,
    brightness_correlation=0.7,
    mean_brightness=1,
    border_width=0.15,
    duplicate_correlation=0.7,
)


@dataclass(frozen=True)
class Judgement:
    name: str
    """Empty if the card is rejected."""
    remark: str


def judge_patterns(
    evidence: Evidence, accepted_names: Sequence[str], *, is_photograph: bool
) -> list[Judgement]:
    """Judge the cards of `evidence` in order, so that the first of two duplicates is accepted.

    Args:
        evidence: The images, and the responses of the cards and of the layer's accepted concepts.
        accepted_names: The names of those concepts. If `evidence` was stored without their
            responses, a card is their duplicate only if it gets the same name.
        is_photograph: False for bright strokes on a black background.
    """
    card_count = evidence.responses.shape[1]
    responses = evidence.responses
    if evidence.accepted_responses is not None:
        responses = np.concatenate([responses, evidence.accepted_responses], axis=1)
    correlations = compute_shifted_correlations(responses, evidence.field)
    name_by_index = dict(zip(range(card_count, len(correlations)), accepted_names, strict=False))
    compares_all_concepts = len(name_by_index) == len(accepted_names)
    thresholds = PHOTOGRAPH_THRESHOLDS if is_photograph else STROKE_THRESHOLDS
    measurements = measure_neurons(
        evidence.images, evidence.responses, evidence.field, is_photograph=is_photograph
    )
    judgements = []
    for index, measured in enumerate(measurements):
        names = _name_without_shape(measured, evidence)
        if not names:
            if defect := _find_defect(measured, thresholds, evidence.field.size):
                judgements.append(Judgement("", defect))
                continue
            names = list_shape_names(measured.mean_patch, is_photograph=is_photograph)
            is_stroke_line = names[0].endswith(" line") and not is_photograph
            is_small_field = evidence.field.size <= MAX_SMALL_FIELD_SIZE
            if is_stroke_line or is_small_field or not compares_all_concepts:
                names = names[:1]
        duplicates = [
            other_name
            for other, other_name in name_by_index.items()
            if correlations[index, other] >= _get_duplicate_threshold(names, other_name, thresholds)
        ]
        used_names = {*accepted_names, *name_by_index.values()}
        unused_names = [name for name in names if name not in used_names]
        if duplicates or not unused_names:
            judgements.append(Judgement("", f"the same as “{(duplicates or names)[0]}”"))
            continue
        name_by_index[index] = unused_names[0]
        remark = f"its examples correlate by {measured.consistency:.2f}"
        judgements.append(Judgement(unused_names[0], remark))
    return judgements


def _name_without_shape(measured: Measurements, evidence: Evidence) -> list[str]:
    """Return the one name of a colour detector or a one-pixel threshold, or else []."""
    if measured.colour_correlation >= MIN_COLOUR_CORRELATION and abs(measured.chroma) >= MIN_CHROMA:
        return [name_colour(measured.chroma)]
    # A one-pixel layer can only threshold its input, so brightness is no defect there.
    if evidence.field.size == 1 and measured.brightness_correlation:
        return ["light pixel" if measured.mean_patch > evidence.images.mean() else "dark pixel"]
    return []


def _get_duplicate_threshold(names: list[str], other_name: str, thresholds: Thresholds) -> float:
    if other_name in names or (other_name.endswith(" line") and names[0].endswith(" line")):
        return min(SIMILAR_NAME_DUPLICATE_CORRELATION, thresholds.duplicate_correlation)
    return thresholds.duplicate_correlation


def _find_defect(measured: Measurements, thresholds: Thresholds, field_size: int) -> str:
    """Return why the neuron is not one nameable shape, or "" if it is."""
    if (
        measured.brightness_correlation >= thresholds.brightness_correlation
        or measured.mean_patch.mean() > thresholds.mean_brightness
    ):
        return "marks nearly all ink, or brightness alone"
    if (measured.border_distances < thresholds.border_width).mean() >= MAX_BORDER_FRACTION:
        return "marks the border alone"
    min_consistency = thresholds.large_field_consistency
    if field_size <= MAX_SMALL_FIELD_SIZE:
        min_consistency = thresholds.small_field_consistency
    if measured.consistency < min_consistency:
        return f"its examples correlate by {measured.consistency:.2f}; needs {min_consistency}"
    return ""
