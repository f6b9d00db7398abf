"""The steps that fit a curve model. All its terms are reviewed as layer 0."""

from functools import cache, partial

import numpy as np

from interp_core.data.dataset import Dataset
from interp_core.evaluation.scores import compute_scores
from interp_core.families.curves.near_duplicates import find_near_duplicates
from interp_core.families.curves.network import CurveNetwork
from interp_core.families.curves.proposal import (
    Decisions,
    build_network,
    extract_term,
    propose_terms,
)
from interp_core.families.curves.solver import Term
from interp_core.families.serialization import serialise_model
from review.curve_descriptions import describe_term, name_term
from review.curve_drawing import draw_curve_card
from review.curve_verdicts import find_demanded_direction
from review.descriptions import describe_task
from review.evidence import CurveEvidence
from review.reviewer import EVIDENCE_FILE_NAME, get_card_file_name
from review.text_drawing import encode_card
from review.verdicts import FORBIDDEN, Card
from tasks.datasets.storage import load_run_data
from tasks.runs.model_io import (
    build_model_record,
    check_accepted_fingerprints,
    compute_split_accuracy,
    load_round_network,
)
from tasks.runs.records import RoundRecord, ScoresRecord
from tasks.runs.review_state import LayerReviewState, compute_card_budget, load_review_state
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, StepOutput, TrainReference, TrainRound
from tasks.runs.superseded import get_round_offset

OUTDATED_STANDARD_ERRORS = 2


def train_round(run: Run, step: TrainRound) -> StepOutput:
    """Fit the terms that the verdicts so far call for, and build a card for each."""
    data = load_run_data(run)
    state = load_review_state(run, 0, before_round=step.number)
    decisions = _load_decisions(run, state, data)
    proposal = propose_terms(data, run.config, decisions, compute_card_budget(run, 0, state))
    terms = [fitted.term for fitted in proposal]
    proposed_columns = {term.columns for term in terms}
    terms += [term for term in decisions.accepted if term.columns not in proposed_columns]
    if not terms:
        return RoundRecord(cards=(), validation_accuracy=0), {}
    network = build_network(terms, data, run.config)
    fingerprints = network.compute_all_fingerprints()
    round_offset = get_round_offset(run, 0)
    heading = describe_task(data, run.data.account.target)
    curve_axes = [term.axes[0] for term in terms if len(term.axes) == 1]
    near_duplicates = find_near_duplicates(curve_axes, data.train)
    cards, files = [], serialise_model(network)
    for index, fitted in enumerate(proposal):
        axes = fitted.term.axes
        card = Card(
            layer=0,
            round=step.number,
            round_offset=round_offset,
            neuron=index,
            fingerprint=fingerprints[index],
            about=describe_term(fitted, data, near_duplicates.get(axes[0].column, ())),
            suggestion=name_term(fitted, data),
            columns=tuple(data.columns[axis.column] for axis in axes),
            takes_direction=len(axes) == 1 and len(axes[0].knots) > 1 and len(data.classes) <= 2,
        )
        cards.append(card)
        files[get_card_file_name(card)] = encode_card(heading, draw_curve_card(fitted, data))
    if run.config.review.reviewer == "simulated":
        files[EVIDENCE_FILE_NAME] = CurveEvidence(
            effects=np.array([fitted.importance for fitted in proposal]),
            errors=np.array([fitted.compute_rms(fitted.errors) for fitted in proposal]),
        ).to_bytes()
    accuracy = compute_split_accuracy(network, data.validation)
    return RoundRecord(cards=tuple(cards), validation_accuracy=accuracy), files


def has_outdated_curve(run: Run, round_count: int) -> bool:
    """Return whether a refit on the run's data moves a curve by more than sampling noise."""
    data = load_run_data(run)
    decisions = _load_decisions(run, load_review_state(run, 0, before_round=round_count), data)
    without_pairs = run.config.curves.model_copy(update={"pairs": 0})
    proposal = propose_terms(
        data, run.config.model_copy(update={"curves": without_pairs}), decisions
    )
    accepted = {term.columns: term for term in decisions.accepted}
    return any(
        fitted.compute_rms(fitted.term.values - old_term.values)
        > OUTDATED_STANDARD_ERRORS * fitted.compute_rms(fitted.errors)
        for fitted in proposal
        if (old_term := accepted.get(fitted.term.columns))
    )


def finish_model(run: Run, step: FinishModel) -> StepOutput:
    """Assemble the accepted terms unchanged, fit the bias, and audit the forbidden columns."""
    from interp_core.families.curves.column_audit import summarise_columns  # scikit-learn is slow

    data = load_run_data(run)
    state = load_review_state(run, 0)
    network = build_network(_load_accepted_terms(run, state), data, run.config)
    check_accepted_fingerprints(run, network.compute_all_fingerprints(), state.concepts)
    network.concept_names = tuple(concept.name for concept in state.concepts)
    forbidden_cards = [
        verdict.card
        for verdict in state.verdicts
        if any(vote.choice == FORBIDDEN for vote in verdict.votes)
    ]
    forbidden_names = {*run.config.curves.forbid} | {
        card.columns[0]
        for card in (*forbidden_cards, *state.revoked_cards)
        if len(card.columns) == 1
    }
    summary = summarise_columns(network, data, run.config, forbidden_names)
    record = build_model_record(state.concepts).model_copy(update={"columns": summary})
    return record, serialise_model(network)


def train_reference(run: Run, step: TrainReference) -> StepOutput:
    """Score gradient boosting on all columns, forbidden ones included."""
    from interp_core.families.curves.boosting import predict_with_boosting

    data = load_run_data(run)
    predicted = predict_with_boosting(data, run.config)
    return ScoresRecord(scores=compute_scores(data.test.labels, predicted, data.classes)), {}


def _load_accepted_terms(run: Run, state: LayerReviewState) -> list[Term]:
    load_network = cache(partial(load_round_network, run, 0, network_type=CurveNetwork))
    cards = [concept.card for concept in state.concepts]
    return [extract_term(load_network(card.round), card.neuron) for card in cards]


def _load_decisions(run: Run, state: LayerReviewState, data: Dataset) -> Decisions:
    excluded_cards = set(state.revoked_cards)
    directions = {}
    for verdict in state.verdicts:
        if direction := find_demanded_direction(verdict):
            directions[data.columns.index(verdict.card.columns[0])] = direction
            excluded_cards.discard(verdict.card)  # a changed answer also revokes the acceptance
        elif not verdict.accepted:
            excluded_cards.add(verdict.card)
    excluded = frozenset(tuple(map(data.columns.index, card.columns)) for card in excluded_cards)
    return Decisions(_load_accepted_terms(run, state), excluded, directions)
