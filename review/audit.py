"""The blind audit: given only a concept's name, can a person identify the image that has it?"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from interp_core.evaluation.metrics import compute_wilson_interval

Side = Literal["left", "right"]
MIN_USEFUL_HIT_RATE = 0.75
"""A name is uninformative if its confidence interval is below this, and not above 0.5."""


class AuditPair(BaseModel):
    """Two images, of which exactly one has the concept."""

    model_config = ConfigDict(frozen=True)

    id: str
    concept: int
    """The concept's index in the model."""
    name: str
    side: Side
    """The image that has the concept. This is never sent to Label Studio."""


class AuditPick(BaseModel):
    """An auditor's answer for one pair."""

    model_config = ConfigDict(frozen=True)

    pair: str
    side: Side
    by: str
    at: datetime


class HitRate(BaseModel):
    pairs: int
    hits: int
    low: float
    high: float
    """`low` and `high` are the 95% Wilson interval."""
    finding: Literal["confirmed", "no better than chance", "inconclusive"]

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[bool]) -> HitRate:
        """`outcomes` has one value for each answered pair: True if the pick was correct."""
        pair_count = len(outcomes)
        hit_count = sum(outcomes)
        low, high = (
            compute_wilson_interval(hit_count / pair_count, pair_count) if pair_count else (0, 1)
        )
        if low > 0.5:
            return cls(pairs=pair_count, hits=hit_count, low=low, high=high, finding="confirmed")
        finding: Literal["no better than chance", "inconclusive"] = (
            "no better than chance" if high < MIN_USEFUL_HIT_RATE else "inconclusive"
        )
        return cls(pairs=pair_count, hits=hit_count, low=low, high=high, finding=finding)

    def format_cells(self) -> dict[str, str]:
        """Return one table row, as formatted values by column header."""
        return {
            "Hits": f"{self.hits} of {self.pairs}",
            "95% interval": f"{self.low:.0%} to {self.high:.0%}",
            "Finding": self.finding,
        }


class AuditFindings(BaseModel):
    model: HitRate
    concepts: dict[int, HitRate]
    auditors: list[str]

    @classmethod
    def from_picks(cls, pairs: Sequence[AuditPair], picks: Sequence[AuditPick]) -> AuditFindings:
        """Compute the hit rates overall and by concept. Unanswered pairs are not counted."""
        picked_sides = {pick.pair: pick.side for pick in picks}
        concepts = sorted({pair.concept for pair in pairs})
        outcomes: dict[int, list[bool]] = {concept: [] for concept in concepts}
        for pair in pairs:
            if pair.id in picked_sides:
                outcomes[pair.concept].append(picked_sides[pair.id] == pair.side)
        return cls(
            model=HitRate.from_outcomes(
                [is_hit for concept in concepts for is_hit in outcomes[concept]]
            ),
            concepts={concept: HitRate.from_outcomes(outcomes[concept]) for concept in concepts},
            auditors=sorted({pick.by for pick in picks}),
        )
