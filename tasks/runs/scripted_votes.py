"""Storage of the votes of the api reviewer: an append-only sequence of records per card."""

from review.scripted import select_latest_votes
from review.verdicts import Card, Vote
from tasks.runs.run import Run
from tasks.store import keys


def append_vote(run: Run, card: Card, vote: Vote) -> None:
    run.store.append_record(run.build_key(keys.format_votes_prefix(card.id)), vote)


def load_votes(run: Run, card: Card) -> tuple[Vote, ...]:
    """Return each voter's latest vote on `card`."""
    prefix = keys.format_votes_prefix(card.id)
    records = (
        run.find_record(keys.join_key(prefix, number), Vote) for number in run.list_children(prefix)
    )
    return select_latest_votes([record.body for record in records if record])


def count_submitted_votes(run: Run) -> int:
    """Count the votes on all cards, replaced ones included, with a single listing."""
    return len(run.store.list_record_keys(run.build_key(keys.VOTES_PREFIX)))
