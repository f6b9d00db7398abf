"""Cards, votes and verdicts."""

from datetime import datetime
from statistics import mode

from pydantic import BaseModel, ConfigDict

from interp_core.config import ReviewerName

FORBIDDEN = "recognisable, but must not be used"
CHOICES = ("accept", "reject", "unsure", FORBIDDEN)
DIRECTIONS = {"should only rise": 1, "should only fall": -1}
"""The further choices on a card with `takes_direction`, and the sign of the slope they demand."""


class Card(BaseModel):
    """One neuron or prototype, as it was when its card was drawn. All indices are zero-based."""

    model_config = ConfigDict(frozen=True)

    layer: int
    round: int
    neuron: int
    fingerprint: str
    """A hash of the neuron's weights and of all upstream weights."""
    of_class: str | None = None
    """A prototype's class. A prototype's index is `neuron`, and its `layer` is 0."""
    is_dense: bool = False
    """Whether it is a neuron over a table."""
    columns: tuple[str, ...] = ()
    """The one or two table columns of a curve. A curve's index is `neuron`, and its `layer` 0."""
    takes_direction: bool = False
    """Whether a reviewer can demand that the curve only rises, or only falls."""
    about: str = ""
    """The description that was shown with the card's image."""
    suggestion: str = ""
    """The name that was suggested to the reviewer."""
    round_offset: int = 0
    """The number of this layer's rounds that ancestors of the run trained and it did not copy."""
    rechecks: str = ""
    """The id of the accepted card whose weights this one shows again, on new data."""

    @property
    def round_number(self) -> int:
        """The one-based round, counted across the run's ancestors so that no id is reused."""
        return self.round + self.round_offset + 1

    @property
    def id(self) -> str:
        if self.columns:
            return f"round-{self.round_number}-curve-{self.neuron + 1}"
        if self.of_class is not None:
            return f"round-{self.round_number}-prototype-{self.neuron + 1}"
        return f"layer-{self.layer + 1}-round-{self.round_number}-neuron-{self.neuron + 1}"


class Vote(BaseModel):
    model_config = ConfigDict(frozen=True)

    choice: str
    name: str = ""
    by: str
    at: datetime
    seconds: float | None = None
    edited_by: str | None = None
    remark: str = ""


class Inheritance(BaseModel):
    """The pooled concept whose verdict a neuron inherits, and their agreement."""

    model_config = ConfigDict(frozen=True)

    pool: str
    concept: str
    name: str
    run_id: str
    card: Card
    correlation: float
    degree: float
    other_data: str = ""
    """The name of the dataset that the votes were cast on, if it is not the inheriting run's."""


class Verdict(BaseModel):
    """The votes on a card. Acceptance requires `needed` votes, and a strict majority."""

    model_config = ConfigDict(frozen=True)

    card: Card
    source: ReviewerName
    votes: tuple[Vote, ...]
    needed: int = 1
    inherited: Inheritance | None = None
    """If set, the votes were cast on `inherited.card`."""

    @property
    def accept_votes(self) -> list[Vote]:
        return [vote for vote in self.votes if vote.choice == "accept"]

    @property
    def accepted(self) -> bool:
        return len(self.votes) >= self.needed and 2 * len(self.accept_votes) > len(self.votes)

    @property
    def name(self) -> str:
        """The most frequent name, the earliest on a tie. Empty if the card is not accepted."""
        if self.inherited:
            return self.inherited.name
        return mode(vote.name for vote in self.accept_votes) if self.accepted else ""
