"""Explanations of individual inputs, as data and as a self-contained HTML page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name

import torch
from pydantic import ConfigDict, Field

from interp_core.calibration.assessment import assess_inputs
from interp_core.data.dataset import to_model_inputs
from interp_core.data.readers.unlabelled import UnlabelledSamples
from interp_core.data.schema import format_number
from interp_core.errors import InputError
from interp_core.families.base import get_family
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.parts.network import PartsNetwork
from interp_core.inference.attribution import (
    ConceptAttribution,
    LayerAttribution,
)
from interp_core.inference.effects import compute_pixel_causes
from interp_core.inference.predictions import Prediction
from interp_core.inference.predictor import Predictor
from interp_core.inference.prototype_similarity import (
    PrototypeSimilarity,
)
from interp_core.inference.rules import AppliedTerm, apply_rule, compute_top_k_fractions
from interp_core.inference.waterfall import Alternative, Waterfall, find_counterexample
from review.data_urls import encode_data_url
from review.drawing import draw_marks, encode_png, to_pil_image
from review.part_drawing import PartExample
from tasks.report.templates import render_template

MAX_INPUT_COUNT = 200
IMAGE_SIDE_PIXELS = 192


class AblatedPrediction(Prediction):
    """The prediction with the concepts in `removed` ablated."""

    removed: list[str]
    removed_ids: list[str]
    """The card ids of all concepts that `removed` matches."""
    changed: bool
    original_probability: float | None
    """The probability, after ablation, of the class that was predicted before it."""


class Explanation(Prediction):
    """A prediction with its attributions: `path`, `prototypes` or `waterfall`, by family."""

    logit: float
    eps: float
    concept_ids: list[list[str]]
    """The card ids by layer. `place` in `path` and `prototypes` is an index into a layer."""
    path: list[LayerAttribution] | None = None
    prototypes: list[PrototypeSimilarity] | None = None
    waterfall: Waterfall | None = None
    counterexample: Alternative | None = None
    """With exact bounds, an input within ε that has another label, unless it is certified."""
    rule: list[AppliedTerm] | None = None
    """The predicted class's terms, if the model has a rule head."""
    top_k_fraction: float | None = None
    """The fraction of the summed absolute scores that `concepts` carry. Only with `path`."""
    without: AblatedPrediction | None = None
    x: torch.Tensor = Field(exclude=True)

    model_config = ConfigDict(arbitrary_types_allowed=True)


def explain_inputs(
    predictor: Predictor, inputs: Iterable[UnlabelledSamples], ablated_concepts: Sequence[str] = ()
) -> list[Explanation]:
    """Explain every readable sample in `inputs`.

    If `ablated_concepts` (concept names or card ids) is not empty, an explanation also holds the
    prediction with those concepts ablated.

    Raises:
        InputError: There are more than `MAX_INPUT_COUNT` samples, a concept is unknown, or an
            input overflows the model.
    """
    batches = [batch for batch in inputs if batch.is_readable]
    if (input_count := sum(map(len, batches))) > MAX_INPUT_COUNT:
        raise InputError(
            f"Got {input_count:,} inputs, and the maximum for one page is {MAX_INPUT_COUNT}. "
            "Pass fewer inputs, select some with --row, or use `interp predict`."
        )
    model = predictor.model
    ablated_predictor = predictor.ablate_concepts(ablated_concepts) if ablated_concepts else None
    concept_ids = [[concept.id for concept in layer] for layer in predictor.concepts_by_layer]
    results = []
    for sample in (
        batch.slice_rows(row, row + 1) for batch in batches for row in range(len(batch))
    ):
        (prediction,) = predictor.iterate_predictions([sample])
        if prediction.label is None:
            raise InputError(f"{prediction.input} has no output. {' '.join(prediction.warnings)}")
        x = torch.from_numpy(to_model_inputs(sample.values))
        with torch.no_grad():
            logit, class_index = model(x)[0].max(0)
        explanation = Explanation(
            **dict(prediction), logit=logit.item(), eps=predictor.eps, concept_ids=concept_ids, x=x
        )
        if explainer := get_family(model.family).explainer:
            key, function = explainer
            details = resolve_name(function)(model, x, predictor.names_by_layer)
            setattr(explanation, key, details)
        if model.has_exact_bounds and prediction.certified is False:
            explanation.counterexample = find_counterexample(model, x, predictor.eps)
        explanation.rule = apply_rule(model, x)
        if explanation.path:
            scores = model.concept_scores(x).detach()
            explanation.top_k_fraction = compute_top_k_fractions(
                scores, len(prediction.concepts)
            ).item()
        if ablated_predictor:
            (ablated,) = ablated_predictor.iterate_predictions([sample])
            probabilities = assess_inputs(ablated_predictor.model, x).probabilities
            explanation.without = AblatedPrediction(
                **dict(ablated),
                removed=list(ablated_concepts),
                removed_ids=[concept.id for concept in ablated_predictor.ablated_concepts],
                changed=ablated.label != explanation.label,
                original_probability=ablated.probability and probabilities[0, class_index].item(),
            )
        results.append(explanation)
    return results


def select_input_rows(
    inputs: Iterable[UnlabelledSamples], row_numbers: Sequence[int]
) -> list[UnlabelledSamples]:
    """Select samples by one-based row number across all `inputs`.

    Raises:
        InputError: A row number is out of range.
    """
    sample_by_number = {}
    row_count = 0
    for batch in inputs:
        for number in row_numbers:
            if 0 <= (row := number - 1 - row_count) < len(batch):
                sample_by_number[number] = batch.slice_rows(row, row + 1)
        row_count += len(batch)
    for number in row_numbers:
        if number not in sample_by_number:
            raise InputError(f"There is no row {number}. Use a row from 1 to {row_count}.")
    return [sample_by_number[number] for number in row_numbers]


def render_explanation_page(predictor: Predictor, results: Sequence[Explanation]) -> bytes:
    """Render `results` as a UTF-8 HTML page with embedded images."""
    renderer = _ExplanationRenderer(predictor)
    return render_template(
        "explanation", predictor=predictor, explanations=results, renderer=renderer
    ).encode()


@dataclass(frozen=True)
class _ExplanationRenderer:
    """Callbacks for the page template. Images are returned as data URLs."""

    predictor: Predictor

    def render_input(self, explanation: Explanation) -> str:
        image = to_pil_image(explanation.x[0].numpy(), *self._compute_image_size())
        return encode_data_url(encode_png(image))

    def render_activation(
        self, explanation: Explanation, layer_index: int, attribution: ConceptAttribution
    ) -> str:
        model = self.predictor.model
        if isinstance(model, PartsNetwork):
            example = PartExample(explanation.x[0].numpy(), attribution.position_contributions)
            return encode_data_url(encode_png(example.draw_outline(self._compute_image_size())))
        assert isinstance(model, LayerwiseNetwork)
        weights = torch.from_numpy(attribution.position_contributions[None]).abs()
        (causes,) = compute_pixel_causes(
            model, layer_index, attribution.place, explanation.x, weights
        )
        image = draw_marks(explanation.x[0].numpy(), causes, self._compute_image_size())
        return encode_data_url(encode_png(image))

    def render_card(self, layer_index: int, concept_index: int) -> str | None:
        """Return None for an export without samples, which has no cards."""
        concept = self.predictor.concepts_by_layer[layer_index][concept_index]
        image = self.predictor.find_card_image(concept.id)
        return encode_data_url(image) if image else None

    def format_cells(self, explanation: Explanation) -> list[tuple[str, str]]:
        model = self.predictor.model
        column_values = zip(model.columns, explanation.x[0].tolist(), strict=True)
        return [(name, model.preparation.format_cell(name, value)) for name, value in column_values]

    def format_tolerances(self) -> str:
        """State ε in the units of each perturbed column of a table."""
        model = self.predictor.model
        tolerances = torch.as_tensor(model.domain.span) * self.predictor.eps
        pairs = zip(model.columns, tolerances.tolist(), strict=True)
        return ", ".join(f"{name} ± {format_number(value)}" for name, value in pairs if value)

    def _compute_image_size(self) -> tuple[int, int]:
        """Return (width, height), scaled so that the longer side is `IMAGE_SIDE_PIXELS`."""
        height, width = self.predictor.model.input_shape[1:]
        longer_side = max(height, width)
        return (
            max(1, IMAGE_SIDE_PIXELS * width // longer_side),
            max(1, IMAGE_SIDE_PIXELS * height // longer_side),
        )
