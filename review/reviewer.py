"""The interface of human, scripted and simulated reviewers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

from pydantic import BaseModel

from review.verdicts import Card, Verdict, Vote

EVIDENCE_FILE_NAME = "evidence.npz"
SIMILARITIES_FILE_NAME = "similarities.json"
"""The evidence of a recheck: `Drift.similarity` by card id."""


def get_card_file_name(card: Card) -> str:
    return f"{card.id}.png"


@dataclass(frozen=True)
class ReviewBatch:
    """A round's cards. `read_file` returns a card's image, or the evidence, by file name."""

    cards: Sequence[Card]
    read_file: Callable[[str], bytes]
    known_names: Sequence[str] = ()
    is_closing: bool = False
    """If True, verdicts are returned now, from the votes cast so far."""
    subject: str = "Review"
    """The data and the task, in a few words."""
    round_label: str = "Round 1"
    outlook: str = ""
    """A sentence on what follows this round."""
    accepted_names: Sequence[str] = ()
    """The layer's concepts from earlier rounds, followed by those inherited in this round."""

    @property
    def shows_prototypes(self) -> bool:
        return self.cards[0].of_class is not None


class PendingReview(BaseModel):
    """The Label Studio project in which tasks await answers. The api reviewer has none."""

    project_id: int | None = None
    url: str | None = None

    def describe_location(self, run_id: str) -> str:
        """Return where the cards are, as the end of "Cards await review"."""
        return f"at {self.url}" if self.url else f"by script: see `interp cards {run_id}`"


class Reviewer(Protocol):
    def review_batch(self, batch: ReviewBatch) -> list[Verdict] | PendingReview:
        """Return a verdict for every card, or `PendingReview`. It never blocks: poll it."""

    def withdraw_cards(self, *, partly_answered: bool = False) -> None:
        """Withdraw the cards with no votes; with `partly_answered`, all that still lack a vote."""


class NoReviewer:
    """Accepts every candidate without review."""

    def review_batch(self, batch: ReviewBatch) -> list[Verdict]:
        vote = Vote(choice="accept", name="unreviewed", by="nobody", at=datetime.now(UTC))
        verdicts = []
        for card in batch.cards:
            name = card.suggestion if card.columns else vote.name  # a curve's name is given
            votes = (vote.model_copy(update={"name": name}),)
            verdicts.append(Verdict(card=card, source="none", votes=votes))
        return verdicts

    def withdraw_cards(self, *, partly_answered: bool = False) -> None:
        """Do nothing: no card is ever pending."""
