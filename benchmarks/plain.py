"""The baseline: our networks, losses, batch sizes and steps in a plain PyTorch script.

It uses a DataLoader over tensors, standard layers, eager float32 and torch's Adam. The loss terms
are our own functions, so that both implementations minimise the same objective.
"""

import math
from collections.abc import Callable, Iterable
from itertools import chain, islice, repeat

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from interp_core.bounds.interval import propagate_interval
from interp_core.config import RunConfig
from interp_core.data.dataset import Dataset
from interp_core.families.layerwise import losses, rounds
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.layerwise.regularisers import InterpretabilityRegulariser
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.families.prototypes.objective import Objective
from interp_core.model import compute_top_k_gap, compute_top_k_mask
from interp_core.nn.pooling import MaxPool
from interp_core.runtime.device import get_default_device
from interp_core.runtime.seeding import create_generator
from interp_core.training.augmentation import Augmentation
from interp_core.training.gradients import MAX_GRADIENT_NORM
from interp_core.training.loader import BatchLoader
from interp_core.training.loop import (
    DECAY_FRACTION,
    EXPLANATION_MARGIN,
    compute_generalised_cross_entropy,
)


def convert_to_stock_layers(network: LayerwiseNetwork) -> LayerwiseNetwork:
    """Convert in place to torch's Conv2d, ReLU and pooling, with contiguous parameters."""
    for index in range(len(network.layers)):
        conv, pool, relu = network.get_block(index)
        conv.__class__ = nn.Conv2d
        stock = nn.MaxPool2d(pool.side) if isinstance(pool, MaxPool) else pool
        network.layers[index] = nn.Sequential(conv, relu, stock)
    for parameter in network.parameters():
        parameter.data = parameter.data.flatten().clone().view(parameter.shape)
    return network


def run_training_loop(
    parameters: Iterable[nn.Parameter],
    loss_fn: Callable[[Tensor, Tensor, float], Tensor],
    samples: TensorDataset,
    config: RunConfig,
    *,
    epochs: float,
    learning_rate_scale: float = 1,
) -> None:
    training = config.training
    parameters = list(parameters)
    device = get_default_device()
    loader = DataLoader(samples, training.batch_size, shuffle=True, drop_last=True)
    steps = math.ceil(epochs * len(loader))
    optimiser = torch.optim.Adam(
        parameters, learning_rate_scale * training.learning_rate, weight_decay=training.weight_decay
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (1 - step / steps) / DECAY_FRACTION)
    )
    for step, (x, labels) in enumerate(islice(chain.from_iterable(repeat(loader)), steps)):
        optimiser.zero_grad()
        loss_fn(x.to(device), labels.to(device), step / steps).backward()
        nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
        optimiser.step()
        schedule.step()


def to_tensor_dataset(data: Dataset) -> TensorDataset:
    return TensorDataset(torch.tensor(data.train.to_inputs()), torch.tensor(data.train.labels))


def train_layers(data: Dataset, config: RunConfig) -> LayerwiseNetwork:
    """Train one round per layer with the earlier layers frozen, and then the head."""
    network = convert_to_stock_layers(rounds.create_initial_network(config, data)).to(
        get_default_device()
    )
    samples = to_tensor_dataset(data)
    depth = len(config.layers)
    reference_samples = BatchLoader(data.train[:512])
    training, robustness = config.training, config.robustness
    regularisers = [
        InterpretabilityRegulariser(layer_config, geometry, reference_samples)
        for layer_config, geometry in zip(
            config.layers, network.architecture.compute_geometry(), strict=True
        )
    ]
    for layer in range(depth + 1):

        def compute_loss(x: Tensor, labels: Tensor, progress: float, layer: int = layer) -> Tensor:
            ramp = (
                1
                if layer == depth
                else min(
                    1,
                    progress
                    / (rounds.LATER_RAMP_FRACTION if layer else rounds.FIRST_RAMP_FRACTION),
                )
            )
            clean_count = len(x) if robustness.method == "none" else len(x) // 4
            hidden = x[:clean_count]
            penalty = x.new_zeros(())
            for index in range(depth):
                conv, relu, pool = network.get_block(index)
                hidden = pool(relu(preactivation := conv(hidden)))
                if index >= layer:
                    regulariser = regularisers[index]
                    images = x[: min(clean_count, regulariser.image_count)]
                    regulariser_loss = regulariser.compute_penalty(
                        network.get_conv(index).weight,
                        preactivation[: len(images)],
                        images,
                        progress,
                    )
                    penalty = penalty + training.clarity * regulariser_loss
                if index == layer and training.sparsity:
                    penalty = penalty + ramp * training.sparsity * losses.compute_sparsity_loss(
                        hidden
                    )
            triage_strength = ramp * training.triage
            sample_losses = cross_entropy(
                network.apply_head(hidden), labels[:clean_count], reduction="none"
            )
            clean_loss = compute_generalised_cross_entropy(sample_losses, triage_strength)
            if robustness.method == "none":
                return clean_loss + penalty
            box = propagate_interval(
                network.layers, network.domain.get_perturbation_box(x, ramp * robustness.eps)
            )
            robust_loss = compute_generalised_cross_entropy(
                cross_entropy(
                    -network.compute_label_margins(box, labels), labels, reduction="none"
                ),
                triage_strength,
            )
            if layer >= depth - 1:
                scores = network.compute_score_bounds(box, labels)
                margin_violation = EXPLANATION_MARGIN - compute_top_k_gap(
                    scores, compute_top_k_mask(scores.centre, config.evaluation.k)
                )
                robust_loss = (
                    robust_loss
                    + ramp
                    * robustness.explanation
                    * compute_generalised_cross_entropy(margin_violation.relu(), triage_strength)
                )
            return robust_loss.lerp(clean_loss, robustness.clean_share) + penalty

        network.layers[:layer].requires_grad_(False)
        trainable = (parameter for parameter in network.parameters() if parameter.requires_grad)
        if layer < depth:
            run_training_loop(
                trainable,
                compute_loss,
                samples,
                config,
                epochs=training.epochs * config.layers[layer].effort,
            )
        else:
            run_training_loop(
                trainable,
                compute_loss,
                samples,
                config,
                epochs=training.head_epochs,
                learning_rate_scale=training.head_rate,
            )
    return network


class _Float32Objective(Objective):
    @staticmethod
    def _create_autocast(x: Tensor) -> torch.autocast:
        return torch.autocast(x.device.type, enabled=False)


def train_prototypes(
    network: PrototypeNetwork, data: Dataset, config: RunConfig
) -> PrototypeNetwork:
    network = network.to(get_default_device())
    generator = create_generator(config.seed)
    for parameter in network.parameters():
        parameter.data = parameter.data.flatten().clone().view(parameter.shape)
    objective = _Float32Objective(network, data.train[:1], config, generator)
    augmentation = Augmentation(config.augmentation, data.input_shape, generator)

    def compute_loss(x: Tensor, labels: Tensor, progress: float) -> Tensor:
        return objective.compute_loss(
            augmentation(x, augmentation.sample_parameters(len(x))), labels, progress
        )

    run_training_loop(
        network.parameters(),
        compute_loss,
        to_tensor_dataset(data),
        config,
        epochs=config.training.epochs,
    )
    return network
