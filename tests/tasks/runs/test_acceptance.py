from datetime import UTC, datetime

import numpy as np
import pytest

from interp_core.evaluation.metrics import Scores
from interp_core.evaluation.reliance import ForbiddenConcept
from interp_core.evaluation.scores import compute_scores
from review.audit import AuditFindings, HitRate
from review.verdicts import Card, Verdict, Vote
from tasks.runs.acceptance import assess_acceptance
from tasks.runs.records import AuditRecord, ReportRecord
from tests import builders

LABELS = np.array([0] * 90 + [1] * 10)
PERFECT = compute_scores(LABELS, LABELS, ("common", "rare"))
MAJORITY_ONLY = compute_scores(LABELS, 0 * LABELS, ("common", "rare"))


def list_failures(*overrides, source="label-studio", hit_count=None, withdrawal="", **fields):
    vote = Vote(choice="accept", name="stroke", by="a@example.org", at=datetime.now(UTC))
    card = Card(layer=0, round=0, neuron=0, fingerprint="a")
    audits = []
    if hit_count is not None:
        rate = HitRate.from_outcomes([index < hit_count for index in range(20)])
        findings = AuditFindings(model=rate, concepts={}, auditors=[])
        audits.append(AuditRecord(picks=(), findings=findings))
    acceptance = assess_acceptance(
        builders.build_config(*(f"acceptance.{override}" for override in overrides)),
        ReportRecord(summaries={}, **{"scores": PERFECT} | fields),
        [Verdict(card=card, source=source, votes=(vote,))],
        audits,
        withdrawal=withdrawal,
    )
    assert acceptance.model_dump()["passed"] == (not acceptance.failures)
    return [criterion.name for criterion in acceptance.failures]


@pytest.mark.parametrize("source", ["simulated", "api", "none"])
def test_only_people_sign_off(source):
    assert list_failures() == []
    assert list_failures(source=source) == ["sign_off"]
    assert list_failures("sign_off=false", source=source) == []


def test_a_withdrawal_fails_even_if_no_sign_off_is_required():
    assert list_failures("sign_off=false", withdrawal="Withdrawn.") == ["sign_off"]


def test_high_accuracy_does_not_hide_a_class_that_is_never_found():
    assert list_failures(scores=MAJORITY_ONLY) == ["min_recall"]
    assert list_failures("min_recall=0", "min_score=0.6", scores=MAJORITY_ONLY) == ["min_score"]


@pytest.mark.parametrize(
    ("r2", "expected"), [(0.9, []), (0.77, []), (0.76, ["max_cost"]), (-1, ["max_cost"])]
)
def test_the_cost_is_measured_against_the_black_box(r2, expected):
    black_box = Scores(rmse=1, r2=0.8)
    assert list_failures(scores=Scores(rmse=1, r2=r2), unconstrained=black_box) == expected


@pytest.mark.parametrize(
    ("reliance", "fails"), [(0.05, False), (0.06, True), (None, True), (0.01, True)]
)
def test_remaining_or_unmeasured_reliance_fails(reliance, fails):
    concept = ForbiddenConcept(
        name="ruler", reliance_before=0.9, reliance_after=reliance, removed=not fails
    )
    assert list_failures(forbidden=[concept]) == ["max_reliance"] * fails
    assert bool(list_failures("max_reliance=0.1", forbidden=[concept])) == (reliance is None)


def test_an_audit_at_chance_level_fails():
    assert [list_failures(hit_count=count) for count in (10, 13, 18)] == [["audit"], [], []]
