"""Submission of a round's cards to its reviewer, and storage of the verdicts."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from interp_core.concepts.sign_off import HUMAN_SOURCE
from interp_core.config import ReviewerName
from interp_core.errors import InputError, ServiceError
from review.changes import is_acceptance_withdrawn
from review.names import compute_name_key, deduplicate_names, normalise_vote_names
from review.reviewer import NoReviewer, PendingReview, ReviewBatch, Reviewer
from review.scripted import ScriptedReviewer
from review.verdicts import Verdict
from tasks.runs.amendments import commit_amendments, list_own_verdicts, list_retracted
from tasks.runs.concept_pool import compute_concept_id, get_run_pool, load_pinned_concepts
from tasks.runs.late_changes import (
    commit_late_change,
    describe_withdrawal,
    list_changed_answers,
    load_late_changes,
)
from tasks.runs.records import RoundRecord, VerdictsRecord
from tasks.runs.review_progress import describe_closed_rounds, describe_open_round, describe_subject
from tasks.runs.review_state import LayerReviewState, load_accepted_concepts, load_review_states
from tasks.runs.run import Run
from tasks.runs.scripted_votes import load_votes
from tasks.runs.step_specs import FinishModel
from tasks.settings import Settings
from tasks.store import keys
from tasks.store.record_store import StoreError

if TYPE_CHECKING:
    from review.label_studio.reviewer import LabelStudioReviewer

log = logging.getLogger("interp")


def check_reviewer(settings: Settings, reviewer_name: ReviewerName) -> None:
    """Check that the reviewer is available, so that a run can fail before it trains.

    Raises:
        InputError: Label Studio is required but not configured.
        ServiceError: Label Studio is unreachable or rejects the token.
    """
    if reviewer_name == "label-studio":
        url, token = get_label_studio_credentials(settings)
        from review.label_studio.project import connect_to_label_studio

        with connect_to_label_studio(url, token) as client:
            client.users.whoami()


def create_reviewer(run: Run) -> Reviewer:
    """Create the reviewer that `review.reviewer` selects."""
    match run.config.review.reviewer:
        case "label-studio":
            return _create_label_studio_reviewer(run)
        case "api":
            return ScriptedReviewer(partial(load_votes, run), votes=run.config.review.votes)
        case "simulated":
            from review.simulated.reviewer import SimulatedReviewer

            if run.config.family == "parts":
                return SimulatedReviewer("parts", run.config.backbone.name)
            if run.config.backbone.name:
                return SimulatedReviewer("backbone")
            is_digit_dataset = run.config.dataset in ("mnist", "cmnist")
            return SimulatedReviewer("strokes" if is_digit_dataset else "photographs")
        case "none":
            return NoReviewer()


def find_pending_round(run: Run) -> str | None:
    """Return the name of the round that is trained but has no verdicts, or None."""
    review_states = load_review_states(run)
    if (layer_index := _find_pending_layer(run, review_states)) is None:
        return None
    return keys.format_round_name(layer_index, review_states[layer_index].round_count)


def advance_review(run: Run, *, closing: bool = False) -> PendingReview | None:
    """Submit the pending round's cards, and commit the verdicts once all votes are in.

    Changed answers of earlier rounds are committed with them. If one takes a concept out of an
    earlier layer, the round closes at once, since its cards depend on that concept.

    With `closing=True`, commit the votes cast so far.

    Returns:
        The pending review, or None if the run can continue. Both the flow and the watcher branch
        on this result.
    """
    review_states = load_review_states(run)
    if (layer_index := _find_pending_layer(run, review_states)) is None:
        return None
    round_name = keys.format_round_name(layer_index, review_states[layer_index].round_count)
    record = run.read_record(keys.format_round_record_name(round_name, "training"), RoundRecord)
    used_names = [concept.name for state in review_states for concept in state.concepts]
    used_names += [verdict.name for verdict in record.body.inherited]
    used_names += [concept.name for concept in load_pinned_concepts(run) if not concept.retired]
    known_names = sorted(deduplicate_names(used_names).values(), key=compute_name_key)
    changed_verdicts = _find_changed_verdicts(run, list_own_verdicts(review_states))
    is_obsolete = any(
        verdict.card.layer < layer_index
        for verdict in list_retracted(review_states, changed_verdicts)
    )
    round_label, outlook = describe_open_round(run, review_states)
    accepted_verdicts = [*review_states[layer_index].concepts, *record.body.inherited]
    batch = ReviewBatch(
        record.body.cards,
        record.read_file,
        known_names,
        is_closing=closing or is_obsolete,
        subject=describe_subject(run),
        round_label=round_label,
        outlook=outlook,
        accepted_names=[verdict.name for verdict in accepted_verdicts],
    )
    verdicts = create_reviewer(run).review_batch(batch) if batch.cards else []
    if isinstance(verdicts, PendingReview):
        return verdicts
    verdicts_name = keys.format_round_record_name(round_name, "verdicts")
    if run.has_record(verdicts_name):  # Another process closed the round meanwhile.
        return None
    changed_verdicts = normalise_vote_names(changed_verdicts, known_names)
    commit_amendments(run, review_states, changed_verdicts, open_layer_index=layer_index)
    verdicts = [*record.body.inherited, *normalise_vote_names(verdicts, known_names)]
    run.commit_record(verdicts_name, VerdictsRecord(verdicts=tuple(verdicts)))
    if batch.is_closing:
        create_reviewer(run).withdraw_cards(partly_answered=True)
    return None


def publish_review_status(run: Run) -> None:
    """Tell reviewers in Label Studio whether more cards will come. An open round says so itself."""
    if run.config.review.reviewer != HUMAN_SOURCE:
        return
    review_states = load_review_states(run)
    event = run.find_last_event()
    is_cancelled = event is not None and event.state == "cancelled"
    if is_cancelled or _find_pending_layer(run, review_states) is None:
        _create_label_studio_reviewer(run).publish_status(
            describe_closed_rounds(run, review_states)
        )


def record_late_changes(run: Run) -> None:
    """Store the answers that have changed in Label Studio since the run's model was finished.

    A concept whose acceptance is withdrawn is also retired from the pool.

    Raises:
        ServiceError: Label Studio is unreachable.
    """
    if not (run.settings.label_studio_url and run.has_record(FinishModel().record_name)):
        return
    review_states = load_review_states(run)
    stored_changes = load_late_changes(run.store, review_states)
    verdicts = {verdict.card: verdict for verdict in list_own_verdicts(review_states)}
    known_verdicts = [stored_changes.get(verdict, verdict) for verdict in verdicts.values()]
    changed_verdicts = _find_changed_verdicts(run, known_verdicts)
    for current in changed_verdicts:
        verdict = verdicts[current.card]
        if (pool := get_run_pool(run)) and is_acceptance_withdrawn(verdict, current):
            pool.retire_concept(compute_concept_id(verdict))
        commit_late_change(run.store, verdict, current)
    if changed_verdicts:
        publish_review_status(run)


def refresh_sign_off(run: Run) -> None:
    """Record the late changes of `run`, and of the runs that its verdicts come from.

    If Label Studio is down, this logs a warning: the store alone suffices to read a run.
    """
    if run.config.review.reviewer != HUMAN_SOURCE or not run.has_record(FinishModel().record_name):
        return
    run_ids = {
        concept.inherited.run_id for concept in load_accepted_concepts(run) if concept.inherited
    }
    try:
        record_late_changes(run)
        for run_id in run_ids:
            record_late_changes(Run(run.settings, run.store, run_id))
        if run.record.parent:
            refresh_sign_off(Run(run.settings, run.store, run.record.parent))
    except (ServiceError, StoreError, InputError) as error:
        log.warning("Could not check whether a reviewer has changed an answer: %s", error)


def find_withdrawal(run: Run) -> str:
    """Return why the sign-off of the run's model is withdrawn as of now, or "" if it stands."""
    refresh_sign_off(run)
    return describe_withdrawal(list_changed_answers(run.store, load_review_states(run)))


def _find_changed_verdicts(run: Run, verdicts: list[Verdict]) -> list[Verdict]:
    if not verdicts or run.config.review.reviewer != HUMAN_SOURCE:
        return []
    return _create_label_studio_reviewer(run).find_changed_verdicts(verdicts)


def _find_pending_layer(run: Run, review_states: Sequence[LayerReviewState]) -> int | None:
    for layer_index, review_state in enumerate(review_states):
        round_name = keys.format_round_name(layer_index, review_state.round_count)
        if run.has_record(keys.format_round_record_name(round_name, "training")):
            return layer_index
    return None


def _create_label_studio_reviewer(run: Run) -> LabelStudioReviewer:
    from review.label_studio.reviewer import LabelStudioReviewer

    return LabelStudioReviewer(
        *get_label_studio_credentials(run.settings),
        run.id,
        votes=run.config.review.votes,
        public_url=run.settings.label_studio_browser_url,
    )


def get_label_studio_credentials(settings: Settings) -> tuple[str, str]:
    """Return Label Studio's URL and API token. Raise `InputError` if either is not set."""
    if not (settings.label_studio_url and settings.label_studio_token):
        raise InputError(
            "Label Studio is not configured. Run `interp up`, or set "
            "INTERP_LABEL_STUDIO_URL and INTERP_LABEL_STUDIO_TOKEN, or use the simulated reviewer "
            "(--reviewer simulated)."
        )
    return settings.label_studio_url, settings.label_studio_token.get_secret_value()
