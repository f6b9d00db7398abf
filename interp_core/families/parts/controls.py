"""The models that part concepts are compared with, over the same backbone features."""

import torch
from torch import Tensor

from interp_core.config import RunConfig
from interp_core.families.parts.concepts import GAIN, Parts
from interp_core.families.parts.tokens import TokenSplit
from interp_core.families.parts.training import fit_rule_head
from interp_core.training.logistic_regression import predict_by_logistic_regression


def predict_by_pooled_token(
    train: TokenSplit, validation: TokenSplit, test: TokenSplit, class_count: int, config: RunConfig
) -> Tensor:
    """Return test labels [N] from logistic regression on the token of the whole image."""
    features = [split.stack_pooled_tokens() for split in (train, validation, test)]
    labels = (train.labels, validation.labels)
    return predict_by_logistic_regression(features, labels, class_count, config.training)


def predict_by_random_directions(
    train: TokenSplit,
    test: TokenSplit,
    token_mean: Tensor,
    concept_count: int,
    class_count: int,
    config: RunConfig,
    generator: torch.Generator,
) -> Tensor:
    """Return test labels [N] from the same rule head over `concept_count` random directions."""
    directions = torch.randn(concept_count, len(token_mean), generator=generator).to(token_mean)
    train_scores, test_scores = (
        split.compute_scores(directions, token_mean) for split in (train, test)
    )
    # Random directions have small cosines, so their scores are scaled to use the sigmoid's range.
    scale = 1 / (GAIN * train_scores.std(0).clamp(min=1e-6))
    parts = Parts(directions, train_scores.mean(0) * scale)
    head = fit_rule_head(
        parts.compute_activations(train_scores * scale),
        train.labels,
        class_count,
        config,
        generator,
    )
    predicted: Tensor = head(parts.compute_activations(test_scores * scale)).argmax(1)
    return predicted
