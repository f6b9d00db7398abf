"""The test images that a classifier gets wrong, with their file names."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from interp_core.data.dataset import to_model_inputs
from interp_core.evaluation.outcomes import NumericOutcomes, Outcomes
from review.data_urls import encode_data_url
from review.drawing import to_pil_image
from tasks.datasets.storage import load_split
from tasks.runs.evaluations import Evaluation

MAX_THUMBNAIL_COUNT = 24
MAX_LISTED_COUNT = 1000
THUMBNAIL_SIDE = 160


@dataclass(frozen=True)
class Misclassification:
    source: str
    label: str
    predicted: str
    probability: float | None
    thumbnail_url: str | None


def build_error_gallery(
    evaluation: Evaluation, outcomes: Outcomes | NumericOutcomes
) -> list[Misclassification]:
    """Return the most confident errors first, or nothing for a table or a numeric target."""
    data = evaluation.data
    if data.columns or not isinstance(outcomes, Outcomes):
        return []
    test = load_split(evaluation.run.store, data.name, "test")
    rows = np.flatnonzero(outcomes.predicted != outcomes.labels)
    if (confidence := outcomes.confidence) is not None:
        rows = rows[np.argsort(-confidence[rows], kind="stable")]
    return [
        Misclassification(
            source=test.get_source(row) or f"test image {row + 1}",
            label=data.classes[outcomes.labels[row]],
            predicted=data.classes[outcomes.predicted[row]],
            probability=None if confidence is None else float(confidence[row]),
            thumbnail_url=_encode_jpeg(test.values[row]) if rank < MAX_THUMBNAIL_COUNT else None,
        )
        for rank, row in enumerate(rows[:MAX_LISTED_COUNT].tolist())
    ]


def _encode_jpeg(pixels: NDArray[np.uint8]) -> str:
    _, height, width = pixels.shape
    scale = THUMBNAIL_SIDE / max(height, width)
    size = (max(1, round(scale * side)) for side in (width, height))
    buffer = io.BytesIO()
    to_pil_image(to_model_inputs(pixels), *size).save(buffer, "JPEG", quality=85)
    return encode_data_url(buffer.getvalue(), "jpeg")
