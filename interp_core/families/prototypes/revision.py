"""Updates after review. The encoder, the decoder and all accepted prototypes stay frozen."""

from dataclasses import replace

import torch
from torch import Tensor

from interp_core.config import RunConfig
from interp_core.data.dataset import Dataset
from interp_core.families.prototypes.embeddings import embed_split
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.families.prototypes.objective import Objective
from interp_core.families.prototypes.prototypes import Prototypes, compute_squared_distances
from interp_core.runtime.device import get_default_device
from interp_core.runtime.seeding import create_generator
from interp_core.training.loop import fit

CANDIDATES_PER_CLASS = 3
MAX_SAMPLES_PER_CLASS = 1024
"""The number of a class's samples from which its candidates are selected."""
REFIT_OVERRIDES = {"optimiser": "adam", "learning_rate": 0.02, "weight_decay": 0}


@torch.no_grad()
def add_candidates(
    network: PrototypeNetwork, data: Dataset, config: RunConfig, *, rejected: Tensor
) -> None:
    """Append up to `CANDIDATES_PER_CLASS` prototypes, in place, for each class that has none.

    Candidates are embeddings of training samples, selected greedily to cover the class. Where
    possible, they are at least half of `prototypes.distance` from each other and from the vectors
    `rejected` [R, latent].
    """
    train = embed_split(network, data.train)
    prototypes = network.prototypes.detach_tensors()
    for class_index in sorted(
        set(range(len(data.classes))) - set(prototypes.class_indices.tolist())
    ):
        z = train.z[train.labels == class_index][:MAX_SAMPLES_PER_CLASS]
        distances = compute_squared_distances(z, z)
        exclusion_distances = z.new_full((len(z),), torch.inf)
        if len(rejected):
            exclusion_distances = compute_squared_distances(z, rejected).amin(1)
        coverage_distances = distances.amax(1)
        for candidate_index in range(CANDIDATES_PER_CLASS):
            is_eligible = exclusion_distances >= (config.prototypes.distance / 2) ** 2
            if candidate_index and not is_eligible.any():
                break
            cost = distances.minimum(coverage_distances).sum(1).masked_fill(~is_eligible, torch.inf)
            best = cost.argmin() if is_eligible.any() else exclusion_distances.argmax()
            coverage_distances = coverage_distances.minimum(distances[best])
            exclusion_distances = exclusion_distances.minimum(distances[best])
            prototypes += Prototypes(
                z[best][None], z.new_zeros(1), train.labels.new_tensor([class_index])
            )
    network.set_prototypes(prototypes)


def refit_weights(network: PrototypeNetwork, data: Dataset, config: RunConfig) -> None:
    """Train only the log-weights, in place, to compensate for removed prototypes."""
    generator = create_generator(config.seed, 1)
    objective = Objective(network.to(get_default_device()).eval(), data.train, config, generator)
    fit(
        [network.log_weights],
        lambda batch: objective(replace(batch, progress=1)),
        sample_augmentation=objective.augmentation.sample_parameters,
        sample_count=len(data.train),
        labels=torch.tensor(data.train.labels),
        epochs=config.training.head_epochs,
        config=config.training.model_copy(update=REFIT_OVERRIDES),
        generator=generator,
        extra_state=[],
        description="Refitting the importances",
    )
    network.cpu()
