"""Two controls for an image classifier: a linear model on its features, and random concepts."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from interp_core.config import RunConfig
from interp_core.data.dataset import Dataset
from interp_core.families.parts.training import fit_rule_head
from interp_core.model import ConceptModel
from interp_core.runtime.device import apply_in_batches
from interp_core.runtime.seeding import create_generator
from interp_core.training.logistic_regression import predict_by_logistic_regression

MAX_TRAINING_SAMPLE_COUNT = 5000
CENTRING_SAMPLE_COUNT = 64


@dataclass(frozen=True)
class ControlPredictions:
    logistic_regression: Tensor  # [test samples]
    random_concepts: Tensor


def predict_by_controls(
    model: ConceptModel, data: Dataset, config: RunConfig
) -> ControlPredictions:
    """Fit both controls to evenly spaced training images, and return their test labels.

    The random concepts get a rule head with the model's budget of terms, or else a dense head.
    """
    device = next(model.parameters()).device
    generator = create_generator(config.seed, 2)
    train, validation = (
        split.take_evenly_spaced(MAX_TRAINING_SAMPLE_COUNT)
        for split in (data.train, data.validation)
    )
    labels = [torch.tensor(split.labels, device=device) for split in (train, validation)]
    class_count = len(data.classes)

    @torch.no_grad()
    def compute_features(function: Callable[[Tensor], Tensor]) -> list[Tensor]:
        return [
            torch.cat(
                [
                    apply_in_batches(function, torch.from_numpy(batch).to(device)).flatten(1)
                    for batch in split.iter_batches()
                ]
            )
            for split in (train, validation, data.test)
        ]

    features = compute_features(model.get_feature_extractor())
    linear = predict_by_logistic_regression(features, labels, class_count, config.training)
    x = torch.from_numpy(train.take_evenly_spaced(CENTRING_SAMPLE_COUNT).to_inputs()).to(device)
    with torch.no_grad():
        random_concepts = model.build_random_concepts(x, generator)
    features = compute_features(random_concepts)
    if not config.rules.terms:
        random = predict_by_logistic_regression(features, labels, class_count, config.training)
        return ControlPredictions(linear, random)
    scale = 1 / features[0].std(0).clamp(min=1e-6)
    head = fit_rule_head(
        features[0] * scale, labels[0], class_count, config, generator, limits_concepts=False
    )
    return ControlPredictions(linear, head(features[2] * scale).argmax(1))
