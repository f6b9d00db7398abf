"""The steps that train a layer-wise network."""

import torch

from interp_core.concepts import matching
from interp_core.concepts.matching import DetectorActivations
from interp_core.data.dataset import scale_sample_count
from interp_core.families.layerwise import rounds, surgery
from interp_core.families.layerwise.baselines import train_baseline
from interp_core.families.layerwise.candidates import select_candidates
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.layerwise.rejections import (
    MAX_FORBIDDEN_CORRELATION,
    MAX_REJECTED_CORRELATION,
    Rejections,
)
from interp_core.families.serialization import serialise_model
from review.verdicts import FORBIDDEN
from tasks.datasets.storage import load_run_data
from tasks.runs.concept_pool import compute_training_hash, get_run_pool, load_pinned_concepts
from tasks.runs.model_io import build_model_record, check_accepted_fingerprints, load_round_network
from tasks.runs.repairs import is_first_repaired_round
from tasks.runs.review_state import LayerReviewState, load_accepted_concepts, load_review_state
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, StepOutput, TrainRound
from tasks.steps.build_cards import build_review_cards, select_card_samples
from tasks.steps.repaired_data import load_card_data, load_training_data
from tasks.steps.store_concepts import load_detectors


def train_round(run: Run, step: TrainRound) -> StepOutput:
    """Initialise neurons from the pool, train one round, match against the pool and build cards."""
    data = load_card_data(run)
    config = run.config
    layer_index = step.layer
    if is_first_repaired_round(run, step):  # What the shortcut stood in for is yet to be learned.
        epochs = config.training.epochs * config.layers[layer_index].effort
        training = config.training.model_copy(update={"retry_epochs": epochs})
        config = config.model_copy(update={"training": training})
    review_state = load_review_state(run, layer_index, before_round=step.number)
    round_index = step.number - review_state.first_round_index
    if round_index:
        network = load_round_network(run, layer_index, step.number - 1, LayerwiseNetwork)
    elif layer_index:
        network = _load_accepted_network(run, layer_index - 1)
    else:
        network = rounds.create_initial_network(config, data)
    card_samples = select_card_samples(data)
    card_inputs = torch.from_numpy(card_samples.to_inputs())
    card_labels = torch.tensor(card_samples.labels)

    pool = get_run_pool(run)
    pool_concepts = [concept for concept in load_pinned_concepts(run) if concept.layers]
    detectors = load_detectors(pool, pool_concepts) if pool else []
    matching_samples = data.take_validation_then_train(
        scale_sample_count(matching.MATCHING_IMAGE_COUNT, data.input_shape)
    )
    matching_inputs = torch.from_numpy(matching_samples.to_inputs())
    retired_indices = [index for index, concept in enumerate(pool_concepts) if concept.retired]
    geometry = network.architecture.compute_geometry()[layer_index]
    detector_activations = DetectorActivations(
        detectors, matching_inputs, geometry, retired=retired_indices
    )
    initial_neurons = None
    if not round_index:
        training_hash = compute_training_hash(run)
        is_same_config = [
            concept.recipe == training_hash and concept.verdict.card.layer == layer_index
            for concept in pool_concepts
        ]
        initial_neurons = detector_activations.fit_initial_neurons(
            network,
            layer_index,
            torch.tensor(matching_samples.labels),
            config.pool,
            max_count=config.layers[layer_index].neurons,
            is_same_config=is_same_config,
        )

    rejections = _build_rejections(run, layer_index, review_state)
    # Cards are computed on the CPU, where convolutions are not rounded to TF32.
    network = rounds.train_round(
        network,
        load_training_data(run),
        config,
        layer=layer_index,
        round_index=round_index,
        accepted=review_state.neuron_indices,
        initial_neurons=initial_neurons,
        rejections=rejections,
    ).cpu()
    candidate_indices = select_candidates(
        network,
        layer_index,
        card_inputs,
        card_labels,
        accepted_count=len(review_state.neuron_indices),
        initial_count=len(initial_neurons.bias) if initial_neurons else 0,
        is_anchored=config.layers[layer_index].is_anchored,
        rejections=rejections,
    )
    with torch.no_grad():
        responses = network.compute_responses(
            layer_index, matching_inputs if detectors else matching_inputs[:1]
        )
    matches = detector_activations.find_best_matches(responses[:, candidate_indices], config.pool)
    match_by_neuron = dict(zip(candidate_indices, matches, strict=True))
    record, card_files = build_review_cards(
        run, step, network, data, match_by_neuron, pool_concepts
    )
    return record, serialise_model(network) | card_files


def finish_model(run: Run, step: FinishModel) -> StepOutput:
    """Refit the head on the accepted neurons, or train a baseline of Pan and Zhang (2021)."""
    if step.model != "ours":
        return build_model_record(), serialise_model(
            train_baseline(load_run_data(run), run.config, sparse=step.model == "sparse")
        )
    last_layer_index = len(run.config.layers) - 1
    network = _load_accepted_network(run, last_layer_index)
    network = rounds.refit_head(network, load_training_data(run), run.config)
    concepts = tuple(load_accepted_concepts(run))
    check_accepted_fingerprints(run, network.compute_all_fingerprints(), concepts)
    last_layer_concepts = load_review_state(run, last_layer_index).concepts
    network.concept_names = tuple(concept.name for concept in last_layer_concepts)
    return build_model_record(concepts), serialise_model(network)


def _load_accepted_network(run: Run, layer_index: int) -> LayerwiseNetwork:
    """Load the network of a layer's last round, pruned to the accepted neurons."""
    review_state = load_review_state(run, layer_index)
    network = load_round_network(run, layer_index, review_state.round_count - 1, LayerwiseNetwork)
    return surgery.select_neurons(network, layer_index, review_state.neuron_indices)


def _build_rejections(
    run: Run, layer_index: int, review_state: LayerReviewState
) -> Rejections | None:
    """Return the weights and correlation limits of the forbidden, rejected and revoked neurons.

    A neuron with only unsure votes, or with no vote, is not included and may be proposed again.
    """
    limit_by_card = {}
    for verdict in review_state.verdicts:
        choices = [] if verdict.accepted else [vote.choice for vote in verdict.votes]
        if FORBIDDEN in choices:
            limit_by_card[verdict.card] = MAX_FORBIDDEN_CORRELATION
        elif "reject" in choices or verdict.card in review_state.revoked_cards:
            limit_by_card[verdict.card] = MAX_REJECTED_CORRELATION
    if not limit_by_card:
        return None
    state_dicts = {}
    for round_index in {card.round for card in limit_by_card}:
        network = load_round_network(run, layer_index, round_index, LayerwiseNetwork)
        state_dicts[round_index] = network.get_conv(layer_index).state_dict()
    weight, bias = (
        torch.stack([state_dicts[card.round][name][card.neuron] for card in limit_by_card])
        for name in ("weight", "bias")
    )
    return Rejections(
        surgery.NeuronWeights(weight, bias), torch.tensor(list(limit_by_card.values()))
    )
