"""The training steps of Algorithm 1 in Pan and Zhang (2021). Each is deterministic."""

from collections.abc import Sequence

import torch

from interp_core.config import RunConfig
from interp_core.data.dataset import Dataset, scale_sample_count
from interp_core.families.layerwise import surgery
from interp_core.families.layerwise.architecture import Architecture
from interp_core.families.layerwise.candidates import compute_taylor_importance
from interp_core.families.layerwise.constraints import Constraints
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.layerwise.objective import Objective
from interp_core.families.layerwise.rejections import Rejections
from interp_core.nn.backbone import Backbone
from interp_core.runtime.device import get_default_device
from interp_core.runtime.seeding import create_generator
from interp_core.training.loader import BatchLoader
from interp_core.training.loop import fit

FIRST_RAMP_FRACTION, LATER_RAMP_FRACTION = 0.5, 0.25
"""The fraction of a round over which ε rises, so cards always show neurons trained at full ε."""
CLUSTERED_IMAGE_COUNT = 1024


def create_initial_network(config: RunConfig, data: Dataset) -> LayerwiseNetwork:
    """Create an untrained network from `config.seed`, with input and target statistics of `data`.

    Raises:
        InputError: `config` does not fit `data`.
        ServiceError: The backbone's weights could not be downloaded.
    """
    architecture = Architecture.from_config(config, data)
    network = surgery.create_random_network(architecture, create_generator(config.seed))
    if architecture.backbone:
        network.stem = Backbone(architecture.backbone, pretrained=True)
    if architecture.standardises:
        network.standardise.fit_statistics(data.train)
    if data.columns:
        network.spans = network.standardise.compute_column_spans(
            network.standardise.fit_statistics(data.train)[1]
        )
    if data.preparation.is_numeric:
        network.target_mean.fill_(data.train.labels.mean(dtype=float))
        network.target_scale.fill_(data.train.labels.std(dtype=float) or 1)
    # MNIST has a black background. On any other, a random neuron is always or never active.
    if config.resolve_conditioning().data_biases:
        for layer in range(len(config.layers)):
            surgery.initialise_biases_from_data(
                network, layer, torch.from_numpy(data.train[:64].to_inputs())
            )
    return network


def train_round(
    network: LayerwiseNetwork,
    data: Dataset,
    config: RunConfig,
    *,
    layer: int,
    round_index: int,
    accepted: Sequence[int] = (),
    initial_neurons: surgery.NeuronWeights | None = None,
    rejections: Rejections | None = None,
) -> LayerwiseNetwork:
    """Train the unaccepted neurons of `layer`, all later layers and the head.

    In a layer's first round, live neurons continue from the weights that they learned during
    earlier layers' rounds. In later rounds, the unaccepted neurons are reinitialised.

    Args:
        network: The result of the previous round. It may be modified in place.
        data: The dataset, of which the training split is used.
        config: The run's configuration.
        layer: The zero-based layer index.
        round_index: The zero-based round index within the layer.
        accepted: The indices of the accepted neurons.
        initial_neurons: Weights from the pool, for a first round. They are frozen too.
        rejections: Neurons that the new candidates must not correlate with.

    Returns:
        The trained network. The `accepted` neurons come first in `layer`, and are bit-identical.
    """
    network = network.to(get_default_device())
    generator = create_generator(config.seed, layer, round_index)
    loader = BatchLoader(data.train)
    layer_config = config.layers[layer]
    if layer or round_index:
        images = loader.get_first_inputs(scale_sample_count(512, data.input_shape))
        importance = compute_taylor_importance(network, layer, images, loader.labels[: len(images)])
        live_indices = importance.nonzero().flatten().tolist()
        network = surgery.reinitialise_neurons(
            network,
            layer,
            kept_indices=accepted if round_index else live_indices,
            width=layer_config.neurons + layer_config.spare,
            images=images[:256],
            generator=generator,
        )
    frozen_count = len(initial_neurons.bias) if initial_neurons else len(accepted)
    if initial_neurons:
        surgery.copy_neuron_weights(network, layer, initial_neurons)
        if frozen_count == layer_config.neurons:
            network = surgery.select_neurons(network, layer, range(frozen_count))
            if layer + 1 < len(config.layers):
                return network
    is_last_layer = layer == len(config.layers) - 1
    constraints = Constraints(
        network, config, is_head_final=is_last_layer, frozen_count=frozen_count
    )
    constraints.anchor_layers(
        layer,
        _sample_images(loader, data, config),
        generator,
        frozen_count=frozen_count,
        rejections=rejections,
    )
    constraints.constrain_layer(layer, frozen_count=frozen_count, round_index=round_index)
    epochs = config.training.epochs * layer_config.effort
    if round_index:
        # Anchored neurons start close to their result, so a retry needs no more than a first round.
        retry_epochs = config.training.retry_epochs
        epochs = min(epochs, retry_epochs) if layer_config.is_anchored else retry_epochs
    objective = Objective(
        network,
        loader,
        config,
        generator,
        layer=layer,
        accepted_count=frozen_count,
        ramp_fraction=LATER_RAMP_FRACTION if layer or round_index else FIRST_RAMP_FRACTION,
        rejections=rejections,
    )
    fit(
        [*network.layers[layer:].parameters(), *network.head.parameters()],
        objective,
        sample_augmentation=objective.augmentation.sample_parameters,
        extra_state=[*objective.state, *constraints.state],
        sample_count=len(loader),
        labels=loader.labels,
        epochs=epochs,
        config=config.training,
        generator=generator,
        description=f"Layer {layer + 1}, round {round_index + 1}",
        apply_constraints=constraints.apply,
        sparse_parameters=constraints.sparse_parameters,
    )
    constraints.finish()
    return network


def refit_head(network: LayerwiseNetwork, data: Dataset, config: RunConfig) -> LayerwiseNetwork:
    """Train only the head, in place, on the neurons that remain after every layer's review."""
    network = network.to(get_default_device())
    layer_count = len(config.layers)
    loader = BatchLoader(data.train)
    generator = create_generator(config.seed, layer_count)
    learning_rate = config.training.head_rate * config.training.learning_rate
    constraints = Constraints(network, config, is_head_final=True)
    objective = Objective(network, loader, config, generator, layer=layer_count, ramp_fraction=0)
    fit(
        list(network.head.parameters()),
        objective,
        sample_augmentation=objective.augmentation.sample_parameters,
        extra_state=[*objective.state, *constraints.state],
        sample_count=len(loader),
        labels=loader.labels,
        epochs=config.training.head_epochs,
        config=config.training.model_copy(
            update={"weight_decay": 0, "learning_rate": learning_rate}
        ),
        generator=generator,
        description="Refitting the head",
        apply_constraints=constraints.apply,
        sparse_parameters=constraints.sparse_parameters,
    )
    constraints.finish()
    return network


def train_end_to_end(
    network: LayerwiseNetwork, data: Dataset, config: RunConfig
) -> LayerwiseNetwork:
    """Train all layers and the head jointly, in place, without review."""
    network = network.to(get_default_device())
    loader = BatchLoader(data.train)
    generator = create_generator(config.seed, 0, 0)
    constraints = Constraints(network, config, is_head_final=True)
    constraints.anchor_layers(0, _sample_images(loader, data, config), generator, end_to_end=True)
    objective = Objective(
        network,
        loader,
        config,
        generator,
        layer=0,
        ramp_fraction=FIRST_RAMP_FRACTION,
        end_to_end=True,
    )
    fit(
        [*network.layers.parameters(), *network.head.parameters()],
        objective,
        sample_augmentation=objective.augmentation.sample_parameters,
        extra_state=[*objective.state, *constraints.state],
        sample_count=len(loader),
        labels=loader.labels,
        epochs=config.training.epochs,
        config=config.training,
        generator=generator,
        description="Training at once",
        apply_constraints=constraints.apply,
        sparse_parameters=constraints.sparse_parameters,
    )
    constraints.finish()
    return network


def _sample_images(loader: BatchLoader, data: Dataset, config: RunConfig) -> torch.Tensor:
    """Return random training inputs, whose patches are clustered."""
    count = scale_sample_count(CLUSTERED_IMAGE_COUNT, data.input_shape)
    rows = torch.randperm(len(loader), generator=create_generator(config.seed))[:count]
    return loader[rows.to(loader.device)]
