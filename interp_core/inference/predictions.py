"""Predictions with their top concepts, their certificates, and the reasons to abstain."""

import math
from collections.abc import Sequence

import torch
from pydantic import BaseModel
from torch import Tensor

from interp_core.calibration.assessment import Assessment, assess_inputs
from interp_core.config import OcclusionConfig
from interp_core.data.dataset import to_model_inputs
from interp_core.data.readers.unlabelled import UnlabelledSamples
from interp_core.data.schema import OTHER_CATEGORY, format_number
from interp_core.model import ConceptModel
from interp_core.verification.certificates import bound_output, certify
from interp_core.verification.occlusion import certify_occlusion

UNFAMILIAR_WARNING = "The input is unlike the training data."
OCCLUSION_WARNING = "The label changes when part of the image is masked."
EMPTY_ROW_WARNING = "The row is empty."


class Prediction(BaseModel):
    input: str
    label: str | float | None
    """A class name, or the value of a numeric target. None if the input is unreadable."""
    probability: float | None = None
    """The calibrated probability that `label` is correct. None for regression."""
    concepts: list[str] = []
    scores: list[float] = []
    certified: bool | None = None
    """None on abstention, for a model with a backbone, and for regression, which has `bounds`."""
    explanation_certified: bool | None = None
    occlusion_certified: bool | None = None
    """For a guarded prediction: no square of its side can lead to another label. Otherwise None."""
    bounds: tuple[float, float] | None = None
    abstained: bool = False
    """If True, `label` is only a best guess, and `warnings` has the reasons."""
    warnings: list[str] = []

    @property
    def formatted_concepts(self) -> str:
        """The top concepts as text. An inactive neuron scores 0, which can rank in the top k."""
        pairs = zip(self.concepts, self.scores, strict=True)
        return "; ".join(name if score else f"{name} (absent)" for name, score in pairs)


@torch.no_grad()
def compute_predictions(
    model: ConceptModel,
    samples: UnlabelledSamples,
    concept_names: Sequence[str],
    *,
    eps: float,
    k: int,
    unablated_model: ConceptModel | None = None,
    occlusion: OcclusionConfig | None = None,
) -> list[Prediction]:
    """Predict `samples`, and certify each prediction that does not abstain.

    Args:
        model: A finished model on the CPU.
        samples: One batch of inputs.
        concept_names: The names of the model's concept scores.
        eps: The radius of the certificates.
        k: The number of concepts in an explanation.
        unablated_model: If `model` has ablated concepts, the original, which decides abstention.
        occlusion: If given, also abstain unless all masked copies get the same label.
    """
    predictions = [
        Prediction(input=name, label=None, abstained=True, warnings=[samples.defects[row]])
        for row, name in enumerate(() if samples.is_readable else samples.names)
    ]
    if predictions or not len(samples):
        return predictions
    x = torch.from_numpy(to_model_inputs(samples.values))
    assessment = assess_inputs(model, x)
    familiarity = assess_inputs(unablated_model, x) if unablated_model else assessment
    abstained = familiarity.abstained.clone()
    abstained[list(samples.defects)] = True
    logits, scores = assessment.output.logits, assessment.output.scores
    top = scores.topk(min(k, scores.shape[1]))
    if model.preparation.is_numeric:
        labels, probabilities = logits[:, 0].tolist(), [None] * len(x)
    else:
        labels = [model.classes[index] for index in logits.argmax(1).tolist()]
        probabilities = assessment.confidence.tolist()
    top_indices, top_scores = top.indices.tolist(), top.values.tolist()
    is_finite = logits.isfinite().all(1).tolist()
    for row, is_abstained in enumerate(abstained.tolist()):
        has_warnings = is_abstained or row in samples.unknown_categories
        prediction = Prediction(
            input=samples.names[row],
            label=None,
            abstained=is_abstained or not is_finite[row],
            warnings=_list_warnings(model, samples, familiarity, row) if has_warnings else [],
        )
        if is_finite[row]:  # an extreme cell can overflow, and JSON has no NaN
            prediction.label = labels[row]
            prediction.probability = probabilities[row]
            prediction.concepts = [concept_names[index] for index in top_indices[row]]
            prediction.scores = top_scores[row]
        elif not prediction.warnings:
            prediction.warnings = [UNFAMILIAR_WARNING]
        predictions.append(prediction)
    if occlusion:
        is_unanimous = certify_occlusion(model, x, logits.argmax(1), occlusion).tolist()
        for prediction, flag in zip(predictions, is_unanimous, strict=True):
            prediction.abstained |= not flag
            prediction.occlusion_certified = not prediction.abstained
            prediction.warnings += [] if flag else [OCCLUSION_WARNING]
    rows = [row for row, prediction in enumerate(predictions) if not prediction.abstained]
    if model.has_bounds and rows:
        _add_certificates(model, x[rows], [predictions[row] for row in rows], eps, k)
    return predictions


def _add_certificates(
    model: ConceptModel, x: Tensor, predictions: Sequence[Prediction], eps: float, k: int
) -> None:
    if model.preparation.is_numeric:
        bounds = bound_output(model, x, eps=eps, k=k)
        is_explanation_certified = bounds.explanation
        ranges = zip(bounds.lower.tolist(), bounds.upper.tolist(), strict=True)
        for prediction, output_range in zip(predictions, ranges, strict=True):
            prediction.bounds = output_range
    else:
        certificate = certify(model, x, eps=eps, k=k)
        is_explanation_certified = certificate.explanation
        for prediction, flag in zip(predictions, certificate.prediction.tolist(), strict=True):
            prediction.certified = flag
    for prediction, flag in zip(predictions, is_explanation_certified.tolist(), strict=True):
        prediction.explanation_certified = flag


def _list_warnings(
    model: ConceptModel, samples: UnlabelledSamples, assessment: Assessment, row: int
) -> list[str]:
    """Return the specific causes, or else the general one."""
    warnings = [samples.defects[row]] if row in samples.defects else []
    if assessment.rejected_cells is not None:
        values = samples.values[row].tolist()
        if all(map(math.isnan, values)):
            return [EMPTY_ROW_WARNING]
        unknown_categories = samples.unknown_categories.get(row, {})
        cells = zip(model.columns, values, assessment.rejected_cells[row].tolist(), strict=True)
        for column, value, is_rejected in cells:
            if value == OTHER_CATEGORY and column in model.preparation.categories:
                text = unknown_categories.get(column, "(other)")
                warnings.append(f"Column {column!r} has the unknown category {text!r}.")
            elif is_rejected and math.isnan(value):
                warnings.append(f"Column {column!r} is empty, which it never was in training.")
            elif is_rejected:
                warnings.append(
                    f"Column {column!r} is {format_number(value)}, far outside its training range."
                )
    has_rejected_cell = (
        assessment.rejected_cells is not None and assessment.rejected_cells[row].any()
    )
    if assessment.is_unfamiliar[row] and not has_rejected_cell:
        warnings.append(UNFAMILIAR_WARNING)
    return warnings
