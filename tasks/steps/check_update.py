"""The steps that decide what new data requires of a layer, and that show its drifted concepts."""

import json

import numpy as np

from interp_core.concepts.drift import find_drift
from interp_core.data.dataset import scale_sample_count
from interp_core.data.splitting import compute_sample_digests
from review.card_example import CardExample
from review.drawing import TILES_PER_ROW
from review.recheck_card import MAX_ROW_COUNT, describe_recheck, draw_recheck_card
from review.reviewer import EVIDENCE_FILE_NAME, SIMILARITIES_FILE_NAME, get_card_file_name
from review.verdicts import Card
from tasks.datasets.storage import load_split
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import RoundRecord, UpdateRecord
from tasks.runs.review_state import load_review_state, read_card_image
from tasks.runs.run import Run
from tasks.runs.step_specs import CheckUpdate, StepOutput, TrainRound
from tasks.runs.superseded import get_round_offset
from tasks.steps.concept_responses import compute_responses

DRIFT_SAMPLE_COUNT = 2048


def check_update(run: Run, step: CheckUpdate) -> StepOutput:
    """Return the layer's `UpdateRecord`, with a card for each concept that has drifted."""
    parent = Run(run.settings, run.store, str(run.record.parent))
    is_last_layer = step.layer == run.config.reviewed_layer_count - 1
    adds_concepts = is_last_layer and run.data.classes != parent.data.classes
    state = load_review_state(parent, step.layer)
    if state.concepts[0].card.columns:  # A curve always reads the same thing, but it can be wrong.
        from tasks.steps.train_curves import has_outdated_curve  # matplotlib is slow

        reopens = adds_concepts or has_outdated_curve(run, step.number)
        return UpdateRecord(adds_concepts=reopens, discards_concepts=adds_concepts), {}
    old_train, train = (load_split(run.store, owner.data.name, "train") for owner in (parent, run))
    is_new = ~np.isin(
        compute_sample_digests(train.values), compute_sample_digests(old_train.values)
    )
    sample_count = scale_sample_count(DRIFT_SAMPLE_COUNT, run.data.input_shape)
    rows = np.flatnonzero(is_new)[:sample_count]
    old_rows = np.arange(min(sample_count, len(old_train)))
    model = load_finished_model(parent)
    old = compute_responses(model, step.layer, parent, old_rows) if len(rows) else None
    if old is None or (new := compute_responses(model, step.layer, run, rows)) is None:
        return UpdateRecord(adds_concepts=adds_concepts), {}

    cards: list[Card] = []
    examples, files, similarities = {}, {}, {}
    for index, concept in enumerate(state.concepts):
        if (drift := find_drift(old, new, index)) is None:
            continue
        fields = {
            "round": step.number,
            "round_offset": get_round_offset(run, step.layer),
            "neuron": state.neuron_indices[index],
            "about": describe_recheck(concept.name, len(drift.novel_rows), drift.firing_count),
            "suggestion": concept.name,
            "rechecks": concept.card.id,
        }
        cards.append(card := concept.card.model_copy(update=fields))
        shown = drift.novel_rows[: MAX_ROW_COUNT if run.data.columns else TILES_PER_ROW]
        boxes = [new.locate_peak(index, row) for row in shown]
        files[get_card_file_name(card)] = draw_recheck_card(
            read_card_image(run, concept.card), train[rows[shown]], boxes, run.data
        )
        examples[card.id] = tuple(
            CardExample(
                split="train",
                index=row,
                source=train.get_source(row),
                box=box and np.clip(box, 0, 1).round(4).tolist(),
            )
            for row, box in zip(rows[shown].tolist(), boxes, strict=True)
        )
        similarities[card.id] = drift.similarity
    files[SIMILARITIES_FILE_NAME] = json.dumps(similarities).encode()
    return UpdateRecord(adds_concepts=adds_concepts, cards=tuple(cards), examples=examples), files


def build_recheck_round(run: Run, step: TrainRound) -> StepOutput:
    """Return a round that trains nothing: the previous round's weights, and the update's cards."""
    update_name = CheckUpdate(layer=step.layer, number=step.number).record_name
    update = run.read_record(update_name, UpdateRecord)
    previous_name = TrainRound(layer=step.layer, number=step.number - 1).record_name
    previous = run.read_record(previous_name, RoundRecord)
    weight_names = [
        name
        for name in previous.checksums
        if not name.endswith(".png") and name not in (EVIDENCE_FILE_NAME, SIMILARITIES_FILE_NAME)
    ]
    record = RoundRecord(
        cards=load_review_state(run, step.layer, before_round=step.number).pending_rechecks,
        examples=update.body.examples,
        validation_accuracy=previous.body.validation_accuracy,
    )
    return record, previous.read_files(*weight_names) | update.read_files(*update.checksums)
