"""The step that adds a finished model's concepts to the pool."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from interp_core.concepts.agreement import measure_agreement, normalise_maps
from interp_core.concepts.detector import Detector, extract_detectors
from interp_core.concepts.interpretability import degree, interpretable_in_sequence
from interp_core.concepts.matching import MATCHING_IMAGE_COUNT
from interp_core.data.dataset import scale_sample_count
from interp_core.families.layerwise.network import LayerwiseNetwork
from tasks.datasets.storage import load_run_data
from tasks.runs.concept_pool import (
    CARD_FILE,
    DETECTOR_FILE,
    READER_THREAD_COUNT,
    Concept,
    Pool,
    compute_concept_id,
    get_run_pool,
)
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import DetectorsRecord
from tasks.runs.review_state import load_review_states, read_card_image
from tasks.runs.run import Run
from tasks.runs.step_specs import StepOutput, StoreConcepts


def _load_detector(pool: Pool, concept: Concept) -> Detector:
    return Detector.from_bytes(concept.layers, pool.read_file(concept.id, DETECTOR_FILE))


def load_detectors(pool: Pool, concepts: Sequence[Concept]) -> list[Detector]:
    """Load the detectors of `concepts` concurrently, and return them in the same order."""
    with ThreadPoolExecutor(READER_THREAD_COUNT) as executor:
        return list(executor.map(partial(_load_detector, pool), concepts))


@torch.no_grad()
def store_concepts(run: Run, step: StoreConcepts) -> StepOutput:
    """Commit the new concepts to the pool, and measure every detector against its neuron.

    An inherited concept is already in the pool, so its stored detector is measured.
    """
    pool = get_run_pool(run)
    network = load_finished_model(run)
    data = load_run_data(run)
    assert pool is not None
    assert isinstance(network, LayerwiseNetwork)
    sample_count = scale_sample_count(MATCHING_IMAGE_COUNT, data.input_shape)
    train_inputs = torch.from_numpy(data.train[:sample_count].to_inputs())
    validation_inputs = torch.from_numpy(data.validation[:sample_count].to_inputs())
    delta = run.config.pool.delta
    concept_degrees = []
    detector_layers = []
    neuron_layers = []
    for layer_index, (review_state, geometry) in enumerate(
        zip(load_review_states(run), network.architecture.compute_geometry(), strict=True)
    ):
        neuron_maps = network.compute_responses(layer_index, validation_inputs).unbind(1)
        detector_maps = []
        new_detectors = extract_detectors(network, layer_index, train_inputs)
        for neuron, (verdict, neuron_map) in enumerate(
            zip(review_state.concepts, neuron_maps, strict=True)
        ):
            key = pool.build_key(compute_concept_id(verdict))
            existing = run.store.find_record(key, Concept)
            detector = _load_detector(pool, existing.body) if existing else new_detectors[neuron]
            detector_maps.append(detector.compute_preactivation(validation_inputs, geometry).relu())
            detector_agreement = measure_agreement(detector_maps[-1], neuron_map, delta=delta)
            concept_degrees.append(detector_agreement.degree)
            if not existing:
                concept = Concept.from_verdict(
                    run,
                    verdict,
                    layers=detector.layers,
                    ignores_colour=detector.is_grey,
                    fidelity=detector_agreement.correlation,
                )
                files = {
                    DETECTOR_FILE: detector.to_bytes(),
                    CARD_FILE: read_card_image(run, verdict.card),
                }
                run.store.commit_record(key, concept, files)
        detector_layers.append(_stack_normalised_maps(detector_maps))
        neuron_layers.append(_stack_normalised_maps(neuron_maps))
    is_interpretable = interpretable_in_sequence(
        detector_layers, neuron_layers, delta=delta, distance=_compute_max_neuron_distance
    )
    return DetectorsRecord(degrees=tuple(concept_degrees), degree=degree(is_interpretable)), {}


def _stack_normalised_maps(activation_maps: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack(
        [normalise_maps(activation_map) for activation_map in activation_maps], dim=1
    )


def _compute_max_neuron_distance(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Return the largest per-neuron L2 distance [N] between two layers' maps [N, neurons, ...]."""
    distances: torch.Tensor = (first - second).flatten(2).norm(dim=2).amax(1)
    return distances
