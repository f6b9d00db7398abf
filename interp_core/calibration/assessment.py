"""A model's output with its probabilities and abstentions, for prediction, evaluation and ONNX."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from interp_core.data.schema import OTHER_CATEGORY, InputSchema
from interp_core.model import ConceptModel, ModelOutput
from interp_core.nn.familiarity import (
    ColumnLimits,
    compute_image_statistics,
    summarise_features,
)


@dataclass(frozen=True)
class Assessment:
    output: ModelOutput  # without features
    probabilities: Tensor  # [N, classes]
    is_unfamiliar: Tensor  # bool [N]
    rejected_cells: Tensor | None  # bool [N, columns]; None for images

    @property
    def abstained(self) -> Tensor:
        """bool [N]."""
        if self.rejected_cells is None:
            return self.is_unfamiliar
        return self.is_unfamiliar | (self.rejected_cells.sum(1) > 0)

    @property
    def confidence(self) -> Tensor:
        """[N]: the probability of the predicted class, which is the one with the largest logit."""
        return self.probabilities.gather(1, self.output.logits.argmax(1, keepdim=True))[:, 0]


def assess_inputs(model: ConceptModel, x: Tensor) -> Assessment:
    """Run `model` on raw inputs `x` [N, ...].

    A model without a calibration abstains only on table cells that it cannot represent.
    """
    output = model.forward_with_scores(x)
    calibration = model.calibration
    limits = calibration.columns if calibration else create_schema_limits(model)
    is_unfamiliar = torch.zeros_like(output.logits[:, 0], dtype=torch.bool)
    if calibration:
        is_unfamiliar = calibration.features.is_outside(extract_features(model, x, output))
        if calibration.image_statistics:
            statistics = compute_image_statistics(x)
            is_unfamiliar = is_unfamiliar | calibration.image_statistics.is_outside(statistics)
    scaling = calibration.scaling if calibration else None
    return Assessment(
        replace(output, features=None),
        scaling.compute_probabilities(output.logits) if scaling else output.logits.softmax(1),
        is_unfamiliar,
        limits.find_rejected_cells(x) if limits else None,
    )


def extract_features(model: ConceptModel, x: Tensor, output: ModelOutput) -> Tensor:
    """Return the features [N, D] that the familiarity test reads, given `output` for `x`."""
    features = model.get_feature_extractor()(x) if output.features is None else output.features
    return summarise_features(features)


def create_schema_limits(schema: InputSchema) -> ColumnLimits | None:
    """Return limits that reject only what `schema` has no feature for, or None for images."""
    if not schema.columns:
        return None
    preparation = schema.preparation
    is_categorical = torch.tensor([name in preparation.categories for name in schema.columns])
    last_codes = [len(preparation.categories.get(name, ())) - 1.0 for name in schema.columns]
    max_value = torch.finfo(torch.float32).max
    return ColumnLimits(
        lower=torch.where(is_categorical, OTHER_CATEGORY, -max_value),
        upper=torch.tensor(last_codes).where(is_categorical, max_value),
        rejects_missing=torch.tensor(
            [name not in preparation.with_empties for name in schema.columns]
        ),
        rejects_other=is_categorical,
    )
