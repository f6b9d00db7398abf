"""The steps of the parts family. A round stores its concepts; only the model holds the backbone."""

import safetensors.torch
import torch
from torch import Tensor

from interp_core.evaluation.scores import compute_scores
from interp_core.families.parts import controls, training
from interp_core.families.parts.concepts import Parts
from interp_core.families.parts.faithfulness import measure_faithfulness
from interp_core.families.parts.network import PartsArchitecture, PartsNetwork
from interp_core.families.parts.tokens import TokenSplit
from interp_core.families.parts.training import ScoredParts
from interp_core.families.serialization import serialise_model
from interp_core.nn.rule_head import RuleHead
from interp_core.repair.part_detector import select_independent
from interp_core.runtime.device import get_default_device
from interp_core.runtime.seeding import create_generator
from review.part_drawing import encode_part_evidence
from review.reviewer import EVIDENCE_FILE_NAME, get_card_file_name
from tasks.datasets.storage import load_split
from tasks.runs.model_io import build_model_record, check_accepted_fingerprints
from tasks.runs.records import DetectorsRecord, RoundRecord, ScoresRecord
from tasks.runs.repairs import load_repaired_concepts
from tasks.runs.review_state import compute_card_budget, load_review_state
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, StepOutput, StoreConcepts, TrainReference, TrainRound
from tasks.steps.extract_features import load_token_split
from tasks.steps.part_cards import build_part_cards
from tasks.steps.part_pool import commit_pooled_parts, inherit_verdict, load_pooled_parts
from tasks.steps.repaired_data import load_reweighted_presence, load_training_tokens

PARTS_FILE = "parts.safetensors"
"""A round's concepts, by `Card.neuron`, with their training scores and initial directions."""
CANDIDATES_FILE = "candidates.safetensors"


def train_round(run: Run, step: TrainRound) -> StepOutput:
    """Complete the accepted concepts up to the budget: from the pool, then from clusters."""
    train = load_training_tokens(run)
    state = load_review_state(run, 0, before_round=step.number)
    generator = create_generator(run.config.seed, 0, step.number)
    is_repaired = bool(load_repaired_concepts(run))
    if step.number:
        inherited, files = [], {}
        tensors = _load_tensors(run, 0, CANDIDATES_FILE)
        token_mean, candidates = tensors["token_mean"], _to_scored_parts(tensors)
        frozen = _load_accepted_parts(run, step.number)
        if is_repaired or state.update_round_index:  # The stored scores may be of other samples.
            frozen = _score_parts(frozen.parts, train, token_mean)
            candidates = training.cluster_patches(train, token_mean, generator)
        shown = [_load_tensors(run, index, PARTS_FILE) for index in range(step.number)]
        excluded = torch.cat(
            [tensors[name] for tensors in shown for name in ("anchors", "directions")]
        )
    else:
        pooled = load_pooled_parts(run, train)
        inherited, frozen, token_mean = pooled.concepts, pooled.scored, pooled.token_mean
        candidates = training.cluster_patches(train, token_mean, generator)
        files = {CANDIDATES_FILE: _serialise_parts(candidates, token_mean=token_mean)}
        excluded = candidates.parts.directions if pooled.is_whole_model else pooled.all_directions
    directions = candidates.parts.directions
    candidates = candidates[training.select_distinct(directions, range(len(directions)), excluded)]
    epochs = run.config.training.retry_epochs if step.number else run.config.training.epochs
    for is_present in load_reweighted_presence(run):
        candidates = candidates[select_independent(candidates.scores, is_present)]
        epochs = 0  # Tuning would memorise the few counter-examples, and keep the shortcut.
    proposed, cluster_indices = training.propose_parts(
        frozen,
        candidates,
        train,
        token_mean,
        len(run.data.classes),
        run.config,
        generator,
        epochs=epochs,
    )
    proposed = proposed[: compute_card_budget(run, 0, state)]
    scored = frozen + _score_parts(proposed, train, token_mean)
    anchors = candidates.parts.directions[cluster_indices[: len(proposed)]]
    files[PARTS_FILE] = _serialise_parts(scored, anchors=anchors)

    unedited = load_token_split(run, "train")
    card_parts = _score_parts(scored.parts, unedited, token_mean) if is_repaired else scored
    part_cards = build_part_cards(run, step, card_parts, len(state.concepts), unedited, token_mean)
    files |= {get_card_file_name(part_card.card): part_card.png for part_card in part_cards}
    to_review = part_cards[len(inherited) :]
    if crops := [part_card.crops for part_card in to_review if part_card.crops is not None]:
        files[EVIDENCE_FILE_NAME] = encode_part_evidence(crops)
    record = RoundRecord(
        cards=tuple(part_card.card for part_card in to_review),
        inherited=tuple(
            inherit_verdict(run, part_card.card, concept)
            for part_card, concept in zip(part_cards, inherited, strict=False)
        ),
        examples={part_card.card.id: part_card.examples for part_card in part_cards},
        validation_accuracy=_measure_validation_accuracy(run, scored, train, token_mean),
    )
    return record, files


def finish_model(run: Run, step: FinishModel) -> StepOutput:
    """Fit the rule head over the accepted concepts, and measure each concept's region."""
    state = load_review_state(run, 0)
    parts = _load_accepted_parts(run, state.round_count).parts
    network = _build_network(run, parts, load_training_tokens(run))
    check_accepted_fingerprints(run, network.compute_all_fingerprints(), state.concepts)
    network.concept_names = tuple(concept.name for concept in state.concepts)
    faithfulness = measure_faithfulness(network, load_split(run.store, run.data.name, "validation"))
    record = build_model_record(state.concepts).model_copy(
        update={"faithfulness": tuple(faithfulness)}
    )
    return record, serialise_model(network)


def build_round_model(run: Run, round_index: int) -> PartsNetwork:
    """Return all of a round's concepts under a head that is fitted to the data as it was given."""
    parts = _to_scored_parts(_load_tensors(run, round_index, PARTS_FILE)).parts
    return _build_network(run, parts, load_token_split(run, "train"))


def train_reference(run: Run, step: TrainReference) -> StepOutput:
    """Score logistic regression, and the rule head over random directions, on the test split."""
    train, validation, test = (
        load_token_split(run, name) for name in ("train", "validation", "test")
    )
    classes, config = run.data.classes, run.config
    linear = controls.predict_by_pooled_token(train, validation, test, len(classes), config)
    random = controls.predict_by_random_directions(
        train,
        test,
        _load_tensors(run, 0, CANDIDATES_FILE)["token_mean"],
        len(load_review_state(run, 0).concepts),
        len(classes),
        config,
        create_generator(config.seed, 2),
    )
    linear_scores, random_scores = (
        compute_scores(test.labels.numpy(force=True), predicted.numpy(force=True), classes)
        for predicted in (linear, random)
    )
    return ScoresRecord(scores=linear_scores, random_directions=random_scores), {}


def store_concepts(run: Run, step: StoreConcepts) -> StepOutput:
    """Commit the new concepts to the pool. A detector is the concept itself, so it is exact."""
    state = load_review_state(run, 0)
    parts = _load_accepted_parts(run, state.round_count).parts
    commit_pooled_parts(
        run, state.concepts, parts, _load_tensors(run, 0, CANDIDATES_FILE)["token_mean"]
    )
    return DetectorsRecord(degrees=(1,) * len(parts), degree=1), {}


def _build_network(run: Run, parts: Parts, train: TokenSplit) -> PartsNetwork:
    architecture = PartsArchitecture(
        input_shape=run.data.input_shape,
        classes=run.data.classes,
        preparation=run.data.preparation,
        backbone=run.config.backbone,
        concept_count=len(parts),
    )
    network = (
        PartsNetwork(architecture, pretrained=True).to(get_default_device()).requires_grad_(False)
    )
    network.token_mean.copy_(_load_tensors(run, 0, CANDIDATES_FILE)["token_mean"])
    network.directions.copy_(parts.directions)
    network.thresholds.copy_(parts.thresholds)
    network.head = _fit_final_head(run, _score_parts(parts, train, network.token_mean), train)
    return network


def _score_parts(parts: Parts, train: TokenSplit, token_mean: Tensor) -> ScoredParts:
    return ScoredParts(parts, train.compute_scores(parts.directions, token_mean))


def _fit_final_head(run: Run, scored: ScoredParts, train: TokenSplit) -> RuleHead:
    generator = create_generator(run.config.seed, 1)
    return training.fit_rule_head(
        scored.activations, train.labels, len(run.data.classes), run.config, generator
    )


def _measure_validation_accuracy(
    run: Run, scored: ScoredParts, train: TokenSplit, token_mean: Tensor
) -> float:
    validation = load_token_split(run, "validation")
    scores = validation.compute_scores(scored.parts.directions, token_mean)
    logits = _fit_final_head(run, scored, train)(scored.parts.compute_activations(scores))
    return float((logits.argmax(1) == validation.labels).float().mean())


def _load_accepted_parts(run: Run, round_count: int) -> ScoredParts:
    indices = load_review_state(run, 0, before_round=round_count).neuron_indices
    return _to_scored_parts(_load_tensors(run, round_count - 1, PARTS_FILE))[indices]


def _load_tensors(run: Run, round_index: int, file_name: str) -> dict[str, Tensor]:
    record = run.read_record(TrainRound(layer=0, number=round_index).record_name, RoundRecord)
    tensors = safetensors.torch.load(record.read_file(file_name))
    return {name: tensor.to(get_default_device()) for name, tensor in tensors.items()}


def _to_scored_parts(tensors: dict[str, Tensor]) -> ScoredParts:
    return ScoredParts(Parts(tensors["directions"], tensors["thresholds"]), tensors["scores"])


def _serialise_parts(scored: ScoredParts, **extra_tensors: Tensor) -> bytes:
    tensors = vars(scored.parts) | {"scores": scored.scores} | extra_tensors
    return safetensors.torch.save(
        {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    )
