"""An unconstrained reference network of the same size, to measure the cost of interpretability."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from interp_core.config import RunConfig
from interp_core.data.dataset import Dataset, Split
from interp_core.families.base import get_family
from interp_core.runtime.device import get_default_device
from interp_core.runtime.memmap import concatenate_to_memmap
from interp_core.runtime.seeding import create_generator
from interp_core.training.augmentation import Augmentation
from interp_core.training.gradients import Batch
from interp_core.training.loader import BatchLoader, iterate_split_outputs
from interp_core.training.loop import compute_per_sample_loss, fit
from interp_core.training.sampling import compute_class_weights

VALIDATION_COUNT = 12
"""Validation passes per training. The best state is restored at the end, against overfitting."""


def compute_reference_outputs(data: Dataset, config: RunConfig) -> NDArray[np.float32]:
    """Train the reference network, and return its outputs [N, K] on `data.test`.

    It has the architecture, augmentation and optimiser of `config`, but no review, robust loss or
    interpretability regulariser.
    """
    generator = create_generator(config.seed, 9, 9, 9)
    network, epochs = get_family(config.family).create_reference_network(config, data, generator)
    network = network.to(get_default_device())
    train, validation, test = data.train, data.validation, data.test
    augmentation = Augmentation(config.augmentation, data.input_shape, generator)
    if config.backbone.name and augmentation.is_identity:
        stem = network.get_submodule("stem")
        network.stem = nn.Identity()
        train, validation, test = (
            _precompute_features(stem, split) for split in (train, validation, test)
        )
    loader = BatchLoader(train)
    target_scale = float(train.labels.std()) if data.preparation.is_numeric else 1
    validation_labels = torch.tensor(validation.labels, device=loader.device)
    validation_weights = torch.ones(len(validation), device=loader.device)
    class_weights = compute_class_weights(loader.labels, config.training, len(data.classes))
    if class_weights is not None:
        validation_weights = class_weights.to(loader.device)[validation_labels]
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    current_state = [*parameters, *network.buffers()]
    best_state = [tensor.detach().clone() for tensor in current_state]
    # Validation passes so far, then the best error count and loss. A tensor, to be checkpointed.
    validation_record = torch.tensor([0, math.inf, math.inf])

    def compute_loss(batch: Batch) -> Tensor:
        outputs = network(augmentation(loader[batch.rows], batch.augmentation_parameters))
        return compute_per_sample_loss(outputs, loader.labels[batch.rows]).mean() / target_scale**2

    def validate_if_due(progress: float) -> None:
        if progress * VALIDATION_COUNT < validation_record[0] + 1:
            return
        outputs = torch.cat(list(iterate_split_outputs(network.eval(), validation)))
        is_regression = validation_labels.is_floating_point()
        errors = validation_weights * (outputs.argmax(1) != validation_labels)
        losses = validation_weights * compute_per_sample_loss(outputs, validation_labels)
        metrics = [0 if is_regression else float(errors.sum()), float(losses.mean())]
        if metrics < validation_record[1:].tolist():
            validation_record[1:] = torch.tensor(metrics)
            _copy_tensors(current_state, destinations=best_state)
        validation_record[0] += 1
        network.train()

    fit(
        parameters,
        compute_loss,
        sample_augmentation=augmentation.sample_parameters,
        sample_count=len(loader),
        labels=loader.labels,
        epochs=epochs,
        config=config.training,
        generator=generator,
        description="Training without constraints",
        on_step_end=validate_if_due,
        extra_state=[*network.buffers(), *best_state, validation_record],
    )
    validate_if_due(1)
    _copy_tensors(best_state, destinations=current_state)
    return torch.cat(list(iterate_split_outputs(network.eval(), test))).numpy(force=True)


@torch.no_grad()
def _copy_tensors(sources: list[Tensor], *, destinations: list[Tensor]) -> None:
    for source, destination in zip(sources, destinations, strict=True):
        destination.copy_(source)


def _precompute_features(stem: nn.Module, split: Split) -> Split:
    features = concatenate_to_memmap(
        batch.numpy(force=True) for batch in iterate_split_outputs(stem, split)
    )
    return Split(features, split.labels)
