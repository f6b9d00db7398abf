"""Multinomial logistic regression, the linear control that models are compared with."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from interp_core.config import TrainingConfig
from interp_core.training.sampling import compute_class_weights

L2_WEIGHTS = (1, 1e-1, 1e-2, 1e-3, 1e-4)


def predict_by_logistic_regression(
    features: Sequence[Tensor], labels: Sequence[Tensor], class_count: int, config: TrainingConfig
) -> Tensor:
    """Return test labels [N], with the L2 weight chosen on the validation split.

    Args:
        features: [N, D] of the training, validation and test splits.
        labels: [N] of the training and validation splits.
        class_count: The number of classes.
        config: Decides whether the classes are balanced.
    """
    train_labels, validation_labels = labels
    mean = features[0].mean(0)
    std = features[0].std().clamp(min=1e-12)
    x_train, x_validation, x_test = ((x - mean) / std for x in features)
    class_weights = compute_class_weights(train_labels, config, class_count)
    weights = x_train.new_zeros(class_count, x_train.shape[1], requires_grad=True)
    biases = x_train.new_zeros(class_count, requires_grad=True)

    def fit_and_predict(l2_weight: float) -> tuple[tuple[float, float], Tensor]:
        optimiser = torch.optim.LBFGS([weights, biases], max_iter=60, line_search_fn="strong_wolfe")

        def compute_loss() -> Tensor:
            optimiser.zero_grad()
            logits = functional.linear(x_train, weights, biases)
            loss = functional.cross_entropy(logits, train_labels, class_weights)
            (loss := loss + l2_weight * weights.square().sum() / 2).backward()
            return loss

        optimiser.step(compute_loss)
        with torch.no_grad():
            logits = functional.linear(x_validation, weights, biases)
            errors = (logits.argmax(1) != validation_labels).float()
            if class_weights is not None:
                errors *= class_weights[validation_labels]
            loss = functional.cross_entropy(logits, validation_labels, class_weights)
            predicted = functional.linear(x_test, weights, biases).argmax(1)
        return (float(errors.sum()), float(loss)), predicted

    return min(map(fit_and_predict, L2_WEIGHTS), key=lambda result: result[0])[1]
