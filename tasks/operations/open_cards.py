"""Listing a run's open cards, and submitting votes on them by script."""

from pathlib import Path

from pydantic import BaseModel

from interp_core.concepts.sign_off import SCRIPT_SOURCE
from interp_core.errors import InputError
from review.card_example import CardExample
from review.names import compute_name_key
from review.reviewer import get_card_file_name
from review.scripted import build_vote, get_card_choices
from review.verdicts import Card, Vote
from tasks.runs.records import RoundRecord, VerdictsRecord
from tasks.runs.reviews import find_pending_round
from tasks.runs.run import Run
from tasks.runs.scripted_votes import append_vote, load_votes
from tasks.store import keys
from tasks.store.filesystem import FilesystemObjectStore
from tasks.store.record_store import Record


class OpenCardExample(BaseModel):
    """A `CardExample` as `interp cards` prints it."""

    input: str | None
    box: tuple[float, float, float, float] | None
    split: str
    index: int

    @classmethod
    def from_example(cls, example: CardExample) -> OpenCardExample:
        return cls(input=example.source, box=example.box, split=example.split, index=example.index)


class OpenCard(BaseModel):
    """A card that awaits a verdict."""

    card_id: str
    image: Path
    """A local PNG."""
    suggested_name: str
    """Empty if there is no suggestion."""
    examples: tuple[OpenCardExample, ...]
    """The samples on the card that show the concept. A curve's card has none."""
    description: str
    columns: tuple[str, ...]
    """The table columns of a curve."""
    choices: tuple[str, ...]
    voters: tuple[str, ...]
    """Who has voted by script so far, which matters if `review.votes` exceeds 1."""

    def has_voter(self, name: str) -> bool:
        return compute_name_key(name) in map(compute_name_key, self.voters)


def list_open_cards(run: Run) -> list[OpenCard]:
    """Return the open round's cards, most important first, except those with all their votes.

    The images are copied to `INTERP_HOME/cards`. Answers in Label Studio are not consulted: a run
    that is reviewed there lists all the round's cards.
    """
    if (record := _find_open_round(run)) is None:
        return []
    directory = run.settings.home.absolute() / "cards" / run.id
    open_cards = []
    for card in record.body.cards:
        if len(votes := load_votes(run, card)) >= run.config.review.votes:
            continue
        file_name = get_card_file_name(card)
        if not (directory / file_name).exists():
            FilesystemObjectStore(directory).create_object(file_name, record.read_file(file_name))
        examples = record.body.examples.get(card.id, ())
        open_cards.append(
            OpenCard(
                card_id=card.id,
                image=directory / file_name,
                suggested_name=card.suggestion,
                examples=tuple(map(OpenCardExample.from_example, examples)),
                description=card.about,
                columns=card.columns,
                choices=tuple(get_card_choices(card)),
                voters=tuple(vote.by for vote in votes),
            )
        )
    return open_cards


def count_open_cards(run: Run) -> int:
    """Return `len(list_open_cards(run))`, without copying any image."""
    record = _find_open_round(run)
    cards = record.body.cards if record else ()
    return sum(len(load_votes(run, card)) < run.config.review.votes for card in cards)


def submit_verdict(run: Run, card_id: str, choice: str, *, by: str, name: str = "") -> Vote:
    """Store a vote on a card of the open round, marked as given by script.

    Until the round closes, it replaces the earlier vote of `by` on that card.

    Args:
        run: A run with `review.reviewer=api`.
        card_id: An id from `list_open_cards`.
        choice: accept, reject, unsure or forbid. For a curve of one number also rise or fall.
        by: The voter's name, which is recorded and not authenticated.
        name: The concept's name. An acceptance defaults to the suggested name.

    Raises:
        InputError: The run has another reviewer, the card is not in the open round, or an argument
            is invalid.
    """
    require_scripted_review(run)
    record = _find_open_round(run)
    cards = {card.id: card for card in record.body.cards} if record else {}
    if (card := cards.get(card_id)) is None:
        raise InputError(f"Run {run.id} has no open card {card_id!r}. See `interp cards {run.id}`.")
    vote = build_vote(card, choice, name=name, by=by)
    append_vote(run, card, vote)
    _check_vote_counted(run, card, vote)
    return vote


def require_scripted_review(run: Run) -> None:
    """Raise `InputError` unless `run` takes its verdicts from scripts."""
    if (reviewer := run.config.review.reviewer) != SCRIPT_SOURCE:
        raise InputError(
            f"Run {run.id} has review.reviewer={reviewer}. "
            "Only a run that was started with --reviewer api takes verdicts from a script."
        )


def _find_open_round(run: Run) -> Record[RoundRecord] | None:
    """Return the training record of the round without verdicts, unless the run is cancelled."""
    event = run.find_last_event()
    if (event and event.state == "cancelled") or not (round_name := find_pending_round(run)):
        return None
    return run.read_record(keys.format_round_record_name(round_name, "training"), RoundRecord)


def _check_vote_counted(run: Run, card: Card, vote: Vote) -> None:
    """Raise `InputError` if another process closed the round without `vote`."""
    round_name = keys.format_round_name(card.layer, card.round)
    record = run.find_record(keys.format_round_record_name(round_name, "verdicts"), VerdictsRecord)
    if record and not any(
        counted.at == vote.at for verdict in record.body.verdicts for counted in verdict.votes
    ):
        raise InputError(f"The round of {card.id} closed before this vote arrived.")
