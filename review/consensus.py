"""Inter-rater agreement between the reviewers of the same cards."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean

from review.verdicts import Verdict


@dataclass(frozen=True)
class Consensus:
    cards: int
    """The number of cards with several votes."""
    agreement: float
    """The mean fraction of the pairs of votes on a card that agree on whether to accept it."""
    kappa: float | None
    """Fleiss's κ. None if all votes are the same."""


def compute_consensus(verdicts: Sequence[Verdict]) -> Consensus | None:
    """Return the agreement on the non-inherited cards with several votes; None without any."""
    counts = [
        (len(verdict.accept_votes), len(verdict.votes))
        for verdict in verdicts
        if len(verdict.votes) > 1 and not verdict.inherited
    ]
    if not counts:
        return None
    observed = mean(
        1 - 2 * accept_count * (vote_count - accept_count) / (vote_count * (vote_count - 1))
        for accept_count, vote_count in counts
    )
    accept_counts, vote_counts = zip(*counts, strict=True)
    accept_rate = sum(accept_counts) / sum(vote_counts)
    expected = accept_rate**2 + (1 - accept_rate) ** 2
    kappa = (observed - expected) / (1 - expected) if expected < 1 else None
    return Consensus(len(counts), observed, kappa)
