"""The training schedule of a prototype network: warm up, grow, train, prune and fine-tune."""

import torch

from interp_core.config import RunConfig
from interp_core.data.dataset import Dataset
from interp_core.data.outliers import compute_clipping_limits
from interp_core.families.prototypes.architecture import PrototypeArchitecture
from interp_core.families.prototypes.embeddings import embed_split
from interp_core.families.prototypes.growth import grow_prototypes
from interp_core.families.prototypes.history import History
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.families.prototypes.objective import Objective
from interp_core.families.prototypes.pruning import find_redundant_prototypes
from interp_core.nn.standardise import STATISTICS_IMAGE_COUNT
from interp_core.runtime.device import get_default_device
from interp_core.runtime.seeding import create_generator
from interp_core.training.loop import fit

GROWTH_PROGRESS, PRUNING_PROGRESS = 0.1, 0.6
"""The fractions of the epochs after which the prototypes are grown and pruned."""


def create_initial_network(config: RunConfig, data: Dataset) -> PrototypeNetwork:
    """Create an untrained network from `config.seed`, with the input statistics of `data`.

    Raises:
        InputError: `config` does not fit `data`.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.set_state(create_generator(config.seed).get_state())
        architecture = PrototypeArchitecture.from_config(config, data)
        limits = compute_clipping_limits(data)
        network = PrototypeNetwork(architecture.model_copy(update={"limits": limits}))
    minimum, span = network.standardise.fit_statistics(data.train)
    mean = network.standardise.mean
    if not data.columns:
        sample = data.train[:: max(1, len(data.train) // STATISTICS_IMAGE_COUNT)]
        mean = torch.from_numpy(sample.values.mean(0, dtype="f4") / 255)
    network.decoder.initialise_from_statistics(mean, minimum, span)
    return network


def train_prototypes(data: Dataset, config: RunConfig) -> tuple[PrototypeNetwork, History]:
    """Train a prototype network deterministically.

    Returns:
        The network, on the CPU, and the record of its growth and pruning.

    Raises:
        InputError: `config` does not fit `data`, or training diverged.
    """
    network = create_initial_network(config, data).to(get_default_device())
    generator = create_generator(config.seed, 0)
    objective = Objective(network, data.train, config, generator)

    def train_phase(start_progress: float, end_progress: float, description: str) -> None:
        network.train()
        fit(
            list(network.parameters()),
            objective,
            sample_count=len(data.train),
            labels=torch.tensor(data.train.labels),
            epochs=config.training.epochs,
            config=config.training,
            generator=generator,
            description=description,
            sample_augmentation=objective.augmentation.sample_parameters,
            extra_state=list(network.buffers()),
            progress_range=(start_progress, end_progress),
        )
        network.eval()

    train_phase(0, GROWTH_PROGRESS, "Warming up")
    train_embeddings = embed_split(network, data.train)
    validation_embeddings = embed_split(network, data.validation)
    grown, growth_steps = grow_prototypes(
        network.prototypes.detach_tensors(),
        train_embeddings,
        validation_embeddings,
        config,
        generator,
    )
    network.set_prototypes(grown)
    train_phase(GROWTH_PROGRESS, PRUNING_PROGRESS, f"Training {len(grown)} prototypes")
    unused, duplicates = find_redundant_prototypes(
        network.prototypes.detach_tensors(),
        embed_split(network, data.train),
        config.prototypes.distance,
        min_count=len(grown) if config.prototypes.per_class else 2 * config.evaluation.k,
    )
    network.set_prototypes(network.prototypes[~(unused | duplicates)])
    train_phase(PRUNING_PROGRESS, 1, f"Finishing {len(network.prototypes)} prototypes")
    history = History(
        growth=tuple(growth_steps),
        chosen=len(grown),
        unused=int(unused.sum()),
        duplicates=int(duplicates.sum()),
    )
    return network.cpu(), history
