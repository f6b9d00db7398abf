"""The cards of a trained round: those with a verdict from the pool, and those to review."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from interp_core.concepts.matching import SIMILAR_CORRELATION, Match
from interp_core.data.dataset import Dataset, Split, scale_sample_count
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.inference.effects import compute_ablation_effects
from review.descriptions import (
    describe_activation_frequency,
    describe_effect,
    describe_task,
    suggest_name,
)
from review.evidence import EVIDENCE_SAMPLE_COUNT, Evidence, RowEvidence
from review.reviewer import EVIDENCE_FILE_NAME, get_card_file_name
from review.text_drawing import encode_card
from review.verdicts import Card, Inheritance, Verdict
from tasks.runs.concept_pool import Concept
from tasks.runs.model_io import compute_split_accuracy
from tasks.runs.records import RoundRecord
from tasks.runs.review_state import compute_card_budget, load_review_state
from tasks.runs.run import Run
from tasks.runs.step_specs import StepOutput, TrainRound
from tasks.runs.superseded import get_round_offset
from tasks.steps.neuron_cards import CardRenderer

MIN_CARD_SAMPLE_COUNT = 128


def build_review_cards(
    run: Run,
    step: TrainRound,
    network: LayerwiseNetwork,
    data: Dataset,
    matches: dict[int, Match | None],
    pool_concepts: Sequence[Concept],
) -> StepOutput:
    """Return the record of a trained round, and its card images as files.

    A candidate that agrees closely enough with a pool concept inherits its verdict. The others
    are sent for review, up to the card budget, unless the inherited ones fill the layer.

    Args:
        run: The run that `step` belongs to.
        step: Identifies the layer and the round.
        network: The trained network, on the CPU.
        data: The run's dataset.
        matches: The closest pool detector, or None, by candidate neuron index, in descending order
            of importance.
        pool_concepts: The pinned pool concepts that the matches index into.
    """
    inherited_matches = {
        neuron: match
        for neuron, match in matches.items()
        if match and match.agreement.meets_thresholds(run.config.pool)
    }
    review_state = load_review_state(run, step.layer, before_round=step.number)
    remaining_capacity = run.config.layers[step.layer].neurons - len(review_state.concepts)
    review_neurons = []
    if len(inherited_matches) < remaining_capacity:
        review_neurons = [neuron for neuron in matches if neuron not in inherited_matches]
    review_neurons = review_neurons[: compute_card_budget(run, step.layer, review_state)]
    review_count = len(review_neurons)

    card_neurons = [*review_neurons, *inherited_matches]
    samples = select_card_samples(data)
    evidence = _collect_evidence(network, step.layer, samples, card_neurons)
    inputs = torch.from_numpy(samples.to_inputs())
    effects = compute_ablation_effects(network, step.layer, inputs, card_neurons)
    fingerprints = network.compute_fingerprints(step.layer)

    round_offset = get_round_offset(run, step.layer)

    def build_card(card_index: int, neuron: int) -> Card:
        match = matches[neuron]
        similar_concept_name = (
            pool_concepts[match.detector_index].name
            if match and match.agreement.correlation >= SIMILAR_CORRELATION
            else ""
        )
        frequency = describe_activation_frequency(
            evidence.responses[:, card_index], samples.labels, data.classes
        )
        return Card(
            layer=step.layer,
            round=step.number,
            round_offset=round_offset,
            neuron=neuron,
            fingerprint=fingerprints[neuron],
            about=f"{describe_effect(effects[card_index], data.classes)} {frequency}",
            is_dense=bool(data.columns),
            suggestion=similar_concept_name or suggest_name(evidence, card_index),
        )

    cards = [build_card(index, neuron) for index, neuron in enumerate(card_neurons)]
    renderer = CardRenderer(network, step.layer, data, samples, evidence)
    heading = describe_task(data, run.data.account.target)
    files = {}
    examples = {}
    for index, card in enumerate(cards):
        image, examples[card.id] = renderer.render_card(index, card.neuron, effects[index])
        files[get_card_file_name(card)] = encode_card(heading, image)
    if run.config.review.reviewer == "simulated":
        review_evidence = replace(evidence, responses=evidence.responses[:, :review_count])
        if isinstance(review_evidence, Evidence):
            accepted_neurons = [*range(len(review_state.concepts)), *inherited_matches]
            accepted = _collect_evidence(network, step.layer, samples, accepted_neurons)
            review_evidence = replace(review_evidence, accepted_responses=accepted.responses)
        files[EVIDENCE_FILE_NAME] = review_evidence.to_bytes()
    inherited_verdicts = (
        _inherit_verdict(run, card, pool_concepts[match.detector_index], match)
        for card, match in zip(cards[review_count:], inherited_matches.values(), strict=True)
    )
    record = RoundRecord(
        cards=tuple(cards[:review_count]),
        inherited=tuple(inherited_verdicts),
        examples=examples,
        validation_accuracy=compute_split_accuracy(network, data.validation),
    )
    return record, files


def select_card_samples(data: Dataset) -> Split:
    """Return the samples that cards are computed from: validation samples, then training ones."""
    sample_count = scale_sample_count(EVIDENCE_SAMPLE_COUNT, data.input_shape)
    if not data.columns:
        sample_count = min(sample_count, max(MIN_CARD_SAMPLE_COUNT, len(data.validation)))
    return data.take_validation_then_train(sample_count)


def _collect_evidence(
    network: LayerwiseNetwork, layer_index: int, samples: Split, neurons: list[int]
) -> Evidence | RowEvidence:
    x = torch.from_numpy(samples.to_inputs())
    with torch.no_grad():
        responses = network.compute_responses(layer_index, x)[:, neurons].numpy()
    if not network.columns:
        return Evidence(
            x.numpy(), responses, network.architecture.compute_geometry()[layer_index].field
        )
    standardised = network.stem(x).requires_grad_()
    activations = network.layers[: layer_index + 1](standardised).flatten(1)
    mean_gradients = np.zeros((len(neurons), standardised.shape[1]), np.float32)
    for index, neuron in enumerate(neurons):
        (gradients,) = torch.autograd.grad(
            activations[:, neuron].sum(), standardised, retain_graph=True
        )
        mean_gradients[index] = gradients.mean(0).flatten().numpy()
    return RowEvidence(
        rows=network.standardise.encode_features(x).numpy(),
        responses=responses[..., 0, 0],
        pulls=mean_gradients,
        names=network.preparation.list_feature_names(network.columns),
        is_flag=tuple(
            category is not None
            for _, category in network.preparation.list_features(network.columns)
        ),
    )


def _inherit_verdict(run: Run, card: Card, concept: Concept, match: Match) -> Verdict:
    inheritance = Inheritance(
        pool=run.config.pool.name,
        concept=concept.id,
        name=concept.name,
        run_id=concept.run_id,
        card=concept.verdict.card,
        correlation=match.agreement.correlation,
        degree=match.agreement.degree,
        other_data="" if concept.data == run.data.name else concept.data,
    )
    return concept.verdict.model_copy(update={"card": card, "inherited": inheritance})
