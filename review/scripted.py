"""The api reviewer, whose votes are submitted by a script under a stated name."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from interp_core.concepts.sign_off import SCRIPT_SOURCE
from interp_core.errors import InputError
from interp_core.runtime.text import normalise_name
from review.names import MAX_NAME_LENGTH, compute_name_key, validate_name
from review.reviewer import PendingReview, ReviewBatch
from review.verdicts import DIRECTIONS, FORBIDDEN, Card, Verdict, Vote

STORED_CHOICES = {"accept": "accept", "reject": "reject", "unsure": "unsure", "forbid": FORBIDDEN}
"""`Vote.choice`, by the keyword that a script submits."""
STORED_DIRECTIONS = {"rise" if sign > 0 else "fall": choice for choice, sign in DIRECTIONS.items()}


def get_card_choices(card: Card) -> dict[str, str]:
    """Return `Vote.choice` by keyword, for the keywords that are valid on `card`."""
    return STORED_CHOICES | STORED_DIRECTIONS if card.takes_direction else STORED_CHOICES


def build_vote(card: Card, choice: str, *, name: str, by: str) -> Vote:
    """Validate a submitted vote. An acceptance without `name` takes the card's suggestion.

    Raises:
        InputError: `choice` is not valid on `card`, or `name` or `by` is empty or too long.
    """
    choices = get_card_choices(card)
    if choice not in choices:
        raise InputError(f"{choice!r} is not a verdict on {card.id}. Use {', '.join(choices)}.")
    if not 0 < len(by := normalise_name(by)) <= MAX_NAME_LENGTH:
        raise InputError(f"--by must name the voter in 1 to {MAX_NAME_LENGTH} characters.")
    if choice == "accept" and not (name := name or card.suggestion):
        raise InputError(f"{card.id} has no suggested name. Pass --name to accept it.")
    name = validate_name(name) if name else ""
    return Vote(choice=choices[choice], name=name, by=by, at=datetime.now(UTC))


def select_latest_votes(votes: Sequence[Vote]) -> tuple[Vote, ...]:
    """Return each voter's last vote in `votes`. Voter names are case-insensitive."""
    return tuple({compute_name_key(vote.by): vote for vote in votes}.values())


class ScriptedReviewer:
    """Turns submitted votes into verdicts.

    Args:
        load_votes: Returns the votes that count on a card.
        votes: The number of voters that each card needs.
    """

    def __init__(self, load_votes: Callable[[Card], tuple[Vote, ...]], *, votes: int) -> None:
        self._load_votes = load_votes
        self._required_vote_count = votes

    def review_batch(self, batch: ReviewBatch) -> list[Verdict] | PendingReview:
        verdicts = []
        for card in batch.cards:
            votes = self._load_votes(card)
            if len(votes) < self._required_vote_count and not batch.is_closing:
                return PendingReview()
            verdicts.append(
                Verdict(
                    card=card, source=SCRIPT_SOURCE, votes=votes, needed=self._required_vote_count
                )
            )
        return verdicts

    def withdraw_cards(self, *, partly_answered: bool = False) -> None:
        """Do nothing: the cards exist only in the store."""
