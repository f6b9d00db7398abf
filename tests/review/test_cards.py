from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp_core.nn.receptive_field import ReceptiveField
from review.audit import HitRate
from review.consensus import compute_consensus
from review.descriptions import describe_activation_frequency, suggest_name
from review.evidence import Evidence
from review.label_studio.form import Answer, read_answer
from review.label_studio.project import UnusableAnswerError
from review.names import normalise_vote_names
from review.verdicts import Card, Verdict, Vote


def build_annotation(choices, names):
    result = [
        {"from_name": "verdict", "value": {"choices": choices}},
        {"from_name": "concept", "value": {"text": names}},
    ]
    return {"result": result}


def test_name_is_normalised_and_rejection_has_no_name():
    assert read_answer(build_annotation(["accept"], ["  thin\nline "])) == Answer(
        "accept", "thin line"
    )
    assert read_answer(build_annotation(["reject"], ["left over"])) == Answer("reject", "")


@pytest.mark.parametrize(
    "annotation",
    [
        build_annotation(["accept"], ["  "]),
        build_annotation(["accept"], ["x" * 201]),
        build_annotation(["accept", "reject"], ["line"]),
        build_annotation(["maybe"], []),
        build_annotation(["reject"], []) | {"was_cancelled": True},
        {"result": []},
    ],
)
def test_invalid_annotation_raises(annotation):
    with pytest.raises(UnusableAnswerError):
        read_answer(annotation)


json_values = st.recursive(
    st.none() | st.integers() | st.sampled_from(["accept", "reject", " "]) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@given(st.just(["accept"]) | json_values, json_values)
def test_arbitrary_annotation_is_parsed_or_raises_unusable_answer_error(choices, names):
    try:
        answer = read_answer(build_annotation(choices, names))
    except UnusableAnswerError:
        return
    assert bool(answer.name.strip()) == (answer.choice == "accept")


@pytest.mark.parametrize(
    ("choices", "accepted"),
    [(["accept"], True), (["accept", "reject"], False), (["accept", "reject", "accept"], True)],
)
def test_acceptance_requires_a_majority(choices, accepted):
    votes = [Vote(choice=choice, by="test", at=datetime.now(UTC)) for choice in choices]
    card = Card(layer=0, round=0, neuron=0, fingerprint="")
    assert Verdict(card=card, source="label-studio", votes=votes).accepted == accepted


def build_verdict(*names, needed=1):
    """Each of `names` is one vote: a name to accept, or None to reject."""
    votes = [
        Vote(
            choice="accept" if name else "reject", name=name or "", by="test", at=datetime.now(UTC)
        )
        for name in names
    ]
    card = Card(layer=0, round=0, neuron=0, fingerprint="")
    return Verdict(card=card, source="label-studio", votes=votes, needed=needed)


def test_card_with_too_few_votes_is_not_accepted():
    assert not build_verdict("line", needed=2).accepted
    assert not build_verdict().accepted


def test_name_spellings_are_unified_and_the_most_frequent_name_is_used():
    verdicts = [
        build_verdict("blob", "Red", "RED"),
        build_verdict("red"),
        build_verdict("CRE\u0300ME"),
    ]
    assert [verdict.name for verdict in normalise_vote_names(verdicts, ["crème"])] == [
        "Red",
        "Red",
        "crème",
    ]


def test_agreement_and_kappa_match_a_worked_example():
    votes = [("a", "a"), ("a", "a"), ("a", None), (None, None), ("a",)]
    result = compute_consensus([build_verdict(*names) for names in votes])
    assert (result.cards, result.agreement) == (4, 0.75)
    assert result.kappa == pytest.approx((0.75 - 34 / 64) / (1 - 34 / 64))


@pytest.mark.parametrize(
    ("hits", "pairs", "finding"),
    [
        (15, 20, "confirmed"),
        (14, 20, "inconclusive"),
        (10, 20, "no better than chance"),
        (2, 2, "inconclusive"),
        (0, 0, "inconclusive"),
    ],
)
def test_audit_finding_follows_the_confidence_interval(hits, pairs, finding):
    assert HitRate.from_outcomes([index < hits for index in range(pairs)]).finding == finding


def test_description_gives_the_activation_frequency_by_class():
    labels = np.arange(30) % 3
    response = (labels == 1)[:, None, None].astype(np.float32)
    assert describe_activation_frequency(response, labels, "abc") == (
        "Clearly there in 10 of 30 images (33%). "
        "Most often in “b”: 10 of 10 (100%); least in “c”: 0 of 10 (0%)."
    )
    assert "in all classes alike" in describe_activation_frequency(response + 9, labels, "abc")


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (np.eye(5), "falling line"),
        (np.eye(5)[::-1], "rising line"),
        (np.eye(5)[[2] * 5], "vertical line"),
    ],
)
def test_suggested_name_gives_the_line_orientation(kernel, name):
    images = np.random.default_rng(0).random((64, 1, 28, 28), np.float32)
    field = ReceptiveField(5)
    preactivation = np.einsum("nhwcyx,yx->nhw", field.extract_patches(images, (24, 24)), kernel)
    assert suggest_name(Evidence(images, (preactivation[:, None] - 3).clip(0), field), 0) == name
