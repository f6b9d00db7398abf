"""The simulated reviewer, which judges a card from its samples and responses alone."""

import json
from datetime import UTC, datetime
from typing import Literal

from review.evidence import CurveEvidence, Evidence, PrototypeEvidence, RowEvidence
from review.reviewer import EVIDENCE_FILE_NAME, SIMILARITIES_FILE_NAME, ReviewBatch
from review.simulated.column_rules import fit_column_rules
from review.simulated.contrast import score_patch_contrasts
from review.simulated.patterns import Judgement, judge_patterns
from review.simulated.prototype_similarity import score_prototype_similarity
from review.verdicts import Verdict, Vote

PART_THRESHOLD = 0.7
PROTOTYPE_THRESHOLD = 0.8
COLUMN_RULE_THRESHOLD = 0.95
CURVE_THRESHOLD = 1
RECHECK_THRESHOLD = 0.75
BACKBONE_CONTRAST_THRESHOLD = 0.88


class SimulatedReviewer:
    def __init__(
        self,
        images: Literal["strokes", "photographs", "backbone", "parts"] = "strokes",
        backbone_name: str = "",
    ) -> None:
        """`images` selects the test and the thresholds for convolutional neurons."""
        self._image_kind = images
        self._backbone_name = backbone_name

    def review_batch(self, batch: ReviewBatch) -> list[Verdict]:
        """Return a verdict with one vote for every card, computed from the batch's evidence."""
        if batch.cards[0].rechecks:
            votes = _review_rechecks(batch)
        elif batch.shows_prototypes:
            votes = _review_prototypes(batch)
        elif batch.cards[0].columns:
            votes = _review_curves(batch)
        elif batch.cards[0].is_dense:
            votes = _review_dense_neurons(batch)
        elif self._image_kind == "parts":
            votes = _review_parts(batch, self._backbone_name)
        elif self._image_kind == "backbone":
            votes = _review_backbone_neurons(batch)
        else:
            votes = _review_patterns(batch, is_photograph=self._image_kind == "photographs")
        return [
            Verdict(card=card, source="simulated", votes=(vote,))
            for card, vote in zip(batch.cards, votes, strict=True)
        ]

    def withdraw_cards(self, *, partly_answered: bool = False) -> None:
        """Do nothing: no card is ever pending."""


def _review_patterns(batch: ReviewBatch, *, is_photograph: bool) -> list[Vote]:
    evidence = Evidence.from_bytes(batch.read_file(EVIDENCE_FILE_NAME))
    judgements = judge_patterns(evidence, batch.accepted_names, is_photograph=is_photograph)
    return [_cast_vote(judgement) for judgement in judgements]


def _review_backbone_neurons(batch: ReviewBatch) -> list[Vote]:
    evidence = Evidence.from_bytes(batch.read_file(EVIDENCE_FILE_NAME))
    return [
        _build_vote(
            match.name,
            match.score,
            BACKBONE_CONTRAST_THRESHOLD,
            "told from other patches at {:.3f}",
        )
        for match in score_patch_contrasts(evidence)
    ]


def _review_parts(batch: ReviewBatch, backbone_name: str) -> list[Vote]:
    from review.simulated.parts import score_part_coherence

    scores = score_part_coherence(batch.read_file(EVIDENCE_FILE_NAME), backbone_name)
    return [
        _build_vote(
            f"part {card.round + 1}.{card.neuron + 1}",
            score,
            PART_THRESHOLD,
            "close-ups told from other crops at {:.3f}",
        )
        for card, score in zip(batch.cards, scores, strict=True)
    ]


def _review_dense_neurons(batch: ReviewBatch) -> list[Vote]:
    return [
        _build_vote(
            rule.name, rule.score, COLUMN_RULE_THRESHOLD, "correlation {:.3f} with three columns"
        )
        for rule in fit_column_rules(RowEvidence.from_bytes(batch.read_file(EVIDENCE_FILE_NAME)))
    ]


def _review_curves(batch: ReviewBatch) -> list[Vote]:
    """Accept a curve that stands out from its own uncertainty."""
    evidence = CurveEvidence.from_bytes(batch.read_file(EVIDENCE_FILE_NAME))
    ratios = evidence.effects / evidence.errors.clip(1e-12)
    return [
        _build_vote(card.suggestion, ratio, CURVE_THRESHOLD, "effect of {:.2f} standard errors")
        for card, ratio in zip(batch.cards, ratios.tolist(), strict=True)
    ]


def _review_prototypes(batch: ReviewBatch) -> list[Vote]:
    scores = score_prototype_similarity(
        PrototypeEvidence.from_bytes(batch.read_file(EVIDENCE_FILE_NAME))
    )
    return [
        _build_vote(
            f"look-alike {card.neuron + 1}",
            score,
            PROTOTYPE_THRESHOLD,
            "likeness {:.3f} to its samples",
        )
        for card, score in zip(batch.cards, scores, strict=True)
    ]


def _review_rechecks(batch: ReviewBatch) -> list[Vote]:
    """Confirm a concept whose novel inputs still resemble its old ones."""
    scores = json.loads(batch.read_file(SIMILARITIES_FILE_NAME))
    return [
        _build_vote(
            card.suggestion, scores[card.id], RECHECK_THRESHOLD, "likeness {:.3f} to before"
        )
        for card in batch.cards
    ]


def _build_vote(name: str, score: float, threshold: float, remark_template: str) -> Vote:
    remark = f"{remark_template.format(score)}; needs {threshold}"
    return _cast_vote(Judgement(name if score >= threshold else "", remark))


def _cast_vote(judgement: Judgement) -> Vote:
    return Vote(
        choice="accept" if judgement.name else "reject",
        name=judgement.name,
        by="simulated reviewer",
        at=datetime.now(UTC),
        remark=judgement.remark,
    )
