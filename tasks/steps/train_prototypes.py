"""The steps that train a prototype network. All its prototypes are reviewed as layer 0."""

import numpy as np
import torch
from numpy.typing import NDArray

from interp_core.data.dataset import Dataset, Split, scale_sample_count
from interp_core.families.prototypes import revision
from interp_core.families.prototypes.embeddings import find_nearest_rows
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.families.prototypes.train import train_prototypes
from interp_core.families.serialization import serialise_model
from interp_core.runtime.device import apply_in_batches
from review.descriptions import describe_prototype, describe_task
from review.evidence import PrototypeEvidence
from review.prototype_drawing import NEAREST_ROW_COUNT, draw_prototype_card
from review.reviewer import EVIDENCE_FILE_NAME, get_card_file_name
from review.text_drawing import encode_card
from review.verdicts import Card
from tasks.datasets.storage import load_run_data
from tasks.runs.model_io import (
    build_model_record,
    check_accepted_fingerprints,
    compute_split_accuracy,
    load_round_network,
)
from tasks.runs.records import RoundRecord
from tasks.runs.review_state import load_review_state
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, StepOutput, TrainRound
from tasks.runs.superseded import get_round_offset
from tasks.steps.build_cards import select_card_samples
from tasks.steps.neuron_cards import locate_example
from tasks.steps.repaired_data import load_card_data, load_training_data

NEAREST_SAMPLE_COUNT = 6
BACKGROUND_SAMPLE_COUNT = 128
RECONSTRUCTION_SAMPLE_COUNT = 4096


def train_round(run: Run, step: TrainRound) -> StepOutput:
    """Train one round, and build a card for every new prototype.

    The first round trains the whole network. A later round adds candidates for the classes that
    have no accepted prototype.
    """
    data = load_card_data(run)
    history = None
    accepted_count = 0
    if step.number > load_review_state(run, 0, before_round=step.number).first_round_index:
        network = _load_accepted_network(run, before_round=step.number)
        accepted_count = len(network.prototypes)
        rejected_vectors = _load_rejected_vectors(run, step.number)
        revision.add_candidates(network, data, run.config, rejected=rejected_vectors)
    else:
        network, history = train_prototypes(load_training_data(run), run.config)
    nearest_rows = [
        _select_distinct_rows(network, data.train, rows)
        for rows in find_nearest_rows(network, data.train, 8 * NEAREST_SAMPLE_COUNT).numpy()
    ][accepted_count:]
    samples = select_card_samples(data)
    with torch.no_grad():
        evidence = PrototypeEvidence(
            decoded=network.decoder(network.vectors[accepted_count:]).numpy(),
            nearest=np.stack(
                [_compute_features(network, data.train[rows]) for rows in nearest_rows]
            ),
            others=_compute_features(network, data.validation[:BACKGROUND_SAMPLE_COUNT]),
            spread=network.standardise.scale.numpy(),
            columns=data.preparation.list_feature_names(data.columns),
        )
        distances = apply_in_batches(network.distances, torch.from_numpy(samples.to_inputs()))
    round_offset = get_round_offset(run, 0)
    cards = tuple(
        Card(
            layer=0,
            round=step.number,
            round_offset=round_offset,
            neuron=index,
            fingerprint=fingerprint,
            of_class=data.classes[class_index],
            about=describe_prototype(
                distances.argmin(1).numpy() == index,
                samples.labels == class_index,
                data.classes[class_index],
                "rows" if data.columns else "images",
            ),
        )
        for index, (fingerprint, class_index) in enumerate(
            zip(network.compute_all_fingerprints(), network.owners.tolist(), strict=True)
        )
        if index >= accepted_count
    )
    heading = describe_task(data, run.data.account.target)
    files = {
        get_card_file_name(card): encode_card(heading, draw_prototype_card(evidence, index))
        for index, card in enumerate(cards)
    }
    box = None if data.columns else (0, 0, 1, 1)
    examples = {
        card.id: tuple(
            locate_example(data, len(data.validation) + row, box)
            for row in rows[: NEAREST_ROW_COUNT if data.columns else None].tolist()
        )
        for card, rows in zip(cards, nearest_rows, strict=True)
    }
    record = RoundRecord(
        cards=cards,
        validation_accuracy=compute_split_accuracy(network, data.validation),
        history=history,
        examples=examples,
    )
    if run.config.review.reviewer == "simulated":
        files[EVIDENCE_FILE_NAME] = evidence.to_bytes()
    return record, serialise_model(network) | files


def finish_model(run: Run, step: FinishModel) -> StepOutput:
    """Finish the reviewed model, or train a baseline with `robustness.method=none`.

    The reviewed model's weights are refitted only if review removed a prototype, or for new data.
    """
    data = load_run_data(run)
    review_state = load_review_state(run, 0)
    if step.model == "ours":
        network = _load_accepted_network(run)
        concepts = review_state.concepts
        if len(concepts) < len(review_state.verdicts) or review_state.update_round_index:
            revision.refit_weights(network, load_training_data(run), run.config)
        check_accepted_fingerprints(run, network.compute_all_fingerprints(), concepts)
        network.concept_names = tuple(concept.name for concept in concepts)
    else:
        baseline_robustness = run.config.robustness.model_copy(update={"method": "none"})
        baseline_config = run.config.model_copy(update={"robustness": baseline_robustness})
        network, _ = train_prototypes(data, baseline_config)
        concepts = ()
    nearest_indices = find_nearest_rows(network, data.train, 1)[:, 0].numpy()
    prototype_fields = {
        "nearest_classes": tuple(data.train.labels[nearest_indices].tolist()),
        "reconstruction_error": _compute_reconstruction_error(network, data),
    }
    return build_model_record(concepts).model_copy(update=prototype_fields), serialise_model(
        network
    )


def _compute_features(network: PrototypeNetwork, split: Split) -> NDArray[np.float32]:
    return network.standardise.encode_features(torch.from_numpy(split.to_inputs())).numpy()


def _select_distinct_rows(
    network: PrototypeNetwork, split: Split, rows: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Return the first `NEAREST_SAMPLE_COUNT` of `rows`, after moving duplicates to the end."""
    contents = [sample.tobytes() for sample in _compute_features(network, split[rows])]
    order = sorted(range(len(contents)), key=lambda index: contents[index] in contents[:index])
    return rows[order[:NEAREST_SAMPLE_COUNT]]


def _load_accepted_network(run: Run, *, before_round: int | None = None) -> PrototypeNetwork:
    """Load the network of the last reviewed round, with only its accepted prototypes."""
    review_state = load_review_state(run, 0, before_round=before_round)
    network = load_round_network(run, 0, review_state.round_count - 1, PrototypeNetwork)
    network.set_prototypes(network.prototypes[list(review_state.neuron_indices)])
    return network


def _load_rejected_vectors(run: Run, round_count: int) -> torch.Tensor:
    """Stack the vectors of the prototypes that the first `round_count` rounds did not keep."""
    review_state = load_review_state(run, 0, before_round=round_count)
    vectors_by_round = [
        load_round_network(run, 0, round_index, PrototypeNetwork).vectors.detach()
        for round_index in range(round_count)
    ]
    cards = [
        verdict.card for verdict in review_state.verdicts if verdict not in review_state.concepts
    ]
    vectors = [vectors_by_round[card.round][card.neuron] for card in cards]
    return torch.stack(vectors) if vectors else torch.empty(0)


@torch.no_grad()
def _compute_reconstruction_error(network: PrototypeNetwork, data: Dataset) -> float:
    """Return the squared validation error, as a fraction of the error of predicting the mean."""
    samples = data.validation.take_evenly_spaced(
        scale_sample_count(RECONSTRUCTION_SAMPLE_COUNT, data.input_shape)
    )
    scale = network.standardise.scale
    x = torch.from_numpy(samples.to_inputs())
    target = torch.from_numpy(_compute_features(network, samples))
    decoded = apply_in_batches(lambda batch: network.decoder(network.encode_inputs(batch)), x)
    model_error, baseline_error = (
        ((estimate - target) / scale).square().nansum() for estimate in (decoded, target.nanmean(0))
    )
    return float(model_error / baseline_error.clamp(min=1e-30))
