"""Answers that were changed after their round closed."""

from datetime import datetime

from pydantic import BaseModel

from review.names import compute_name_key
from review.verdicts import Verdict, Vote


class ChangedAnswer(BaseModel):
    """A vote that replaced, or was added to, the votes that a finished model was built from."""

    card: str
    concept: str
    """The name in the model. Empty if the card is not in the model."""
    by: str
    at: datetime
    choice: str
    name: str
    comment: str
    withdraws_sign_off: bool

    def __str__(self) -> str:
        subject = f"“{self.concept}” ({self.card})" if self.concept else self.card
        answer = f"accept as “{self.name}”" if self.choice == "accept" else self.choice
        comment = f", with the comment “{self.comment}”" if self.comment else ""
        return f"On {self.at:%Y-%m-%d}, {self.by} changed {subject} to: {answer}{comment}."


def list_changed_votes(old_votes: tuple[Vote, ...], new_votes: tuple[Vote, ...]) -> list[Vote]:
    """Return those of `new_votes` that differ from their author's vote in `old_votes`."""

    def get_content(vote: Vote) -> tuple[str, ...]:
        return vote.by, vote.choice, compute_name_key(vote.name), vote.remark

    old_contents = set(map(get_content, old_votes))
    return [vote for vote in new_votes if get_content(vote) not in old_contents]


def is_acceptance_withdrawn(accepted: Verdict, current: Verdict) -> bool:
    """Return whether `current` no longer accepts the card under the name that was voted for."""
    voted_name = accepted.model_copy(update={"inherited": None}).name
    return compute_name_key(current.name) != compute_name_key(voted_name)
