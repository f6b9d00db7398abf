"""What reviewers are told about a run's progress. The texts are for domain experts."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from tasks.runs.late_changes import describe_withdrawal, list_changed_answers
from tasks.runs.records import RoundRecord, VerdictsRecord
from tasks.runs.review_state import LayerReviewState
from tasks.runs.run import Run
from tasks.store import keys

MAX_LISTED_CLASS_COUNT = 3


def describe_subject(run: Run) -> str:
    """Name the run's data and task, as in "wine: predict quality"."""
    classes = run.data.classes
    task = f"which of {len(classes)} classes?"
    if run.data.columns and run.data.account.target:
        task = f"predict {run.data.account.target}"
    elif len(classes) <= MAX_LISTED_CLASS_COUNT:
        task = f"{' or '.join(classes)}?"
    return f"{run.record.data_label or run.config.name}: {task}"


def describe_open_round(run: Run, review_states: Sequence[LayerReviewState]) -> tuple[str, str]:
    """Return the open round's label, and a sentence on what follows it."""
    number = _count_reviewed_rounds(review_states) + 1
    open_states = [state for state in review_states if state.is_open]
    max_later_count = sum(state.remaining_round_count for state in open_states) - 1
    if max_later_count <= 0:
        return f"Round {number}", "This is the last round."
    delay = _format_duration(_estimate_training_time(run, review_states))
    outlook = (
        f"More cards follow, about {delay} after this round is answered."
        if len(open_states) > 1
        else f"If too few are accepted, more follow about {delay} after this round."
    )
    return f"Round {number} of at most {number + max_later_count}", outlook


def describe_closed_rounds(run: Run, review_states: Sequence[LayerReviewState]) -> str:
    """Return a heading and a line of details, for when no card waits for an answer."""
    unfinished = (state for state in review_states if state.is_open or state.missing_reason)
    if (next_state := next(unfinished, None)) is None:
        detail = "No more cards will come."
        if describe_withdrawal(list_changed_answers(run.store, review_states)):
            detail += " An answer was changed afterwards, so the model's sign-off is withdrawn."
        return f"The review is finished. Thank you.\n{detail}"
    event = run.find_last_event()
    if not next_state.is_open or (event and event.state in ("cancelled", "failed")):
        reason = "Training was stopped." if next_state.is_open else "Too little was accepted."
        return f"The review is paused.\n{reason} No cards come unless an engineer continues it."
    delay = _estimate_training_time(run, review_states)
    return (
        f"Round {_count_reviewed_rounds(review_states)} is done. More cards will come.\n"
        f"Training takes about {_format_duration(delay)}: expect them around "
        f"{datetime.now(UTC) + delay:%H:%M} UTC."
    )


def _count_reviewed_rounds(review_states: Sequence[LayerReviewState]) -> int:
    """Count across layers, and omit rounds without cards, which reviewers never see."""
    return len(
        {
            (verdict.card.layer, verdict.card.round)
            for state in review_states
            for verdict in (*state.discarded_verdicts, *state.verdicts)
            if not verdict.inherited
        }
    )


def _estimate_training_time(run: Run, review_states: Sequence[LayerReviewState]) -> timedelta:
    """Return the time that passed before the latest trained round, including any queueing."""
    closed_at = [run.record.at]
    trained_at = [run.record.at]
    for layer_index, state in enumerate(review_states):
        for round_index in range(state.round_count + 1):
            name = keys.format_round_name(layer_index, round_index)
            training = run.find_record(keys.format_round_record_name(name, "training"), RoundRecord)
            closing = run.find_record(
                keys.format_round_record_name(name, "verdicts"), VerdictsRecord
            )
            trained_at += [training.body.at] if training else []
            closed_at += [closing.body.at] if closing else []
    end = max(trained_at)
    return end - max(time for time in closed_at if time <= end)


def _format_duration(duration: timedelta) -> str:
    minute_count = round(duration / timedelta(minutes=1))
    if minute_count <= 1:
        return "a minute"
    return f"{minute_count} minutes" if minute_count < 90 else f"{round(minute_count / 60)} hours"
