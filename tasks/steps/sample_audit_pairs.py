"""The step that samples a blind audit's image pairs from the test split, which no card shows."""

import secrets

import numpy as np
import torch

from interp_core.concepts.pairs import (
    sample_neuron_pairs,
    sample_part_pairs,
    sample_prototype_pairs,
)
from interp_core.data.dataset import scale_sample_count
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.parts.network import PartsNetwork
from interp_core.runtime.device import apply_in_batches
from review.audit import AuditPair
from review.drawing import draw_pair
from review.names import compute_name_key
from tasks.datasets.storage import load_split
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import PairsRecord
from tasks.runs.review_state import load_review_states
from tasks.runs.run import Run
from tasks.runs.step_specs import SampleAuditPairs, StepOutput

AUDIT_SAMPLE_COUNT = 2000


@torch.no_grad()
def sample_audit_pairs(run: Run, step: SampleAuditPairs) -> StepOutput:
    """Return the audit's answer key, and one PNG per pair.

    If `step.budget` does not cover all concepts, a random subset gets `step.pairs` pairs apiece.
    If it is less than `step.pairs`, one concept gets all of it.
    """
    network = load_finished_model(run)
    test = load_split(run.store, run.data.name, "test")
    rng = np.random.default_rng(step.seed)
    test = test[
        rng.permutation(len(test))[: scale_sample_count(AUDIT_SAMPLE_COUNT, run.data.input_shape)]
    ]
    images = test.to_inputs()
    x = torch.from_numpy(images)
    indexed_concepts = [
        (neuron_index, concept)
        for review_state in load_review_states(run)
        for neuron_index, concept in enumerate(review_state.concepts)
    ]
    if isinstance(network, PartsNetwork):
        scores = apply_in_batches(network.compute_features, x).numpy()
    else:
        scores = apply_in_batches(network.concept_scores, x).numpy()
    sampled_pairs = []
    pairs_per_concept = min(step.pairs, step.budget)
    remaining_concept_count = step.budget // pairs_per_concept
    for concept_index in rng.permutation(len(indexed_concepts)).tolist():
        if not remaining_concept_count:
            break
        neuron_index, concept = indexed_concepts[concept_index]
        layer_index = concept.card.layer
        same_name_indices = [
            index
            for index, other in indexed_concepts
            if other.card.layer == layer_index
            and compute_name_key(other.name) == compute_name_key(concept.name)
        ]
        field = None
        if isinstance(network, LayerwiseNetwork):
            field = network.architecture.compute_geometry()[layer_index].field
            activation_maps = torch.cat(
                [
                    network.compute_responses(layer_index, batch)[:, same_name_indices]
                    for batch in x.split(256)
                ]
            ).numpy()
            neuron_maps = activation_maps[:, same_name_indices.index(neuron_index)]
            location_pairs = sample_neuron_pairs(
                images, test.labels, neuron_maps, activation_maps, field, pairs_per_concept, rng
            )
        else:
            is_part = isinstance(network, PartsNetwork)
            location_pairs = (sample_part_pairs if is_part else sample_prototype_pairs)(
                scores, neuron_index, same_name_indices, test.labels, pairs_per_concept, rng
            )
        remaining_concept_count -= bool(location_pairs)
        sampled_pairs += [
            (concept_index, concept.name, field, locations) for locations in location_pairs
        ]

    pairs = []
    files = {}
    for number, pair_index in enumerate(rng.permutation(len(sampled_pairs)).tolist(), 1):
        concept_index, name, field, (positive, negative) = sampled_pairs[pair_index]
        # The seed is visible in the project's title, so it must not determine the side.
        is_left = secrets.choice((True, False))
        pair_id = f"pair-{number}"
        pairs.append(
            AuditPair(
                id=pair_id, concept=concept_index, name=name, side="left" if is_left else "right"
            )
        )
        files[f"{pair_id}.png"] = draw_pair(
            images, (positive, negative) if is_left else (negative, positive), field
        )
    return PairsRecord(pairs=tuple(pairs)), files
