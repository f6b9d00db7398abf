"""A run on new data: the steps that check its copied layers, and the effect of the rechecks."""

from review.verdicts import Card
from tasks.runs.records import RestartRecord, UpdateRecord, VerdictsRecord
from tasks.runs.run import Run
from tasks.runs.step_specs import CheckUpdate
from tasks.store import keys


def list_update_steps(run: Run) -> list[CheckUpdate]:
    """Return one step per layer, or none unless `run` updates its parent with new data."""
    round_counts = run.record.update.round_counts if run.record.update else ()
    return [CheckUpdate(layer=index, number=count) for index, count in enumerate(round_counts)]


def list_recheck_cards(run: Run) -> list[Card]:
    """Return the cards that show a concept of the run's parent again."""
    records = (run.find_record(step.record_name, UpdateRecord) for step in list_update_steps(run))
    return [card for record in records if record for card in record.body.cards]


def apply_rechecks(run: Run) -> None:
    """Restart the layers after one that lost a concept in its recheck. This is idempotent."""
    has_changed_input = False
    for step in list_update_steps(run):
        round_name = keys.format_round_name(step.layer, step.number)
        if has_changed_input:
            run.commit_record(keys.format_round_record_name(round_name, "restart"), RestartRecord())
        elif record := run.find_record(
            keys.format_round_record_name(round_name, "verdicts"), VerdictsRecord
        ):
            has_changed_input = any(
                verdict.card.rechecks and not verdict.accepted for verdict in record.body.verdicts
            )
