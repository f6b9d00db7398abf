"""Vetoes, `--forbid` and `--without`, on digits with a planted corner mark."""

from pathlib import Path

import pytest

from flows.scripted_review import Decision, review_run
from interp_core import load_model
from interp_core.repair.measurement import Reliance
from tasks.datasets.ingestion import create_run
from tasks.runs.records import RoundRecord
from tasks.runs.review_state import load_accepted_concepts
from tasks.runs.run import Run
from tasks.steps.measure_reliance import describe_remaining_reliance
from tests import builders, marked_digits
from tests.marked_digits import measure_true_reliance, shows_mark
from tests.programs import invoke_json

NAME = "<b>mark</b>"


@pytest.fixture
def train_model(settings, digits):
    path = marked_digits.write_marked_digits(digits)

    def train_with_reviewer(decide, *overrides, build_config=builders.build_config):
        run = create_run(settings, build_config("review.reviewer=api", *overrides), path)
        return run, review_run(run, decide, by="ada")

    return train_with_reviewer


def accept_card(card):
    return Decision("accept", card.card_id)


def forbid_mark(card):
    return Decision("forbid", NAME) if shows_mark(card.examples) else accept_card(card)


def test_veto_removes_the_mark_from_the_run_its_refit_and_later_runs(train_model):
    run, status = train_model(forbid_mark, *marked_digits.OVERRIDES)
    (concept,) = status.forbidden
    assert (concept.name, concept.method) == (NAME, "edit")
    assert concept.reliance_before > 0.3
    assert concept.reliance_after == pytest.approx(measure_true_reliance(run), abs=0.05)
    assert concept.reliance_after <= 0.05
    report = status.report.read_text()
    assert "Forbidden concepts" in report
    assert NAME not in report

    *others, last = load_accepted_concepts(run)
    evaluated = invoke_json("evaluate", run.id, "--without", last.name)
    exported = invoke_json("export", run.id, "exported", "--without", last.card.id)
    assert exported["run_id"] == evaluated["run_id"] != run.id
    assert invoke_json("evaluate", "latest")["run_id"] == run.id
    assert "no concept" in invoke_json("evaluate", run.id, "--without=none", exits=2)["error"]
    assert invoke_json("verify", "exported")["verified"]
    fingerprints = [verdict.card.fingerprint for verdict in others]
    assert load_model("exported").compute_all_fingerprints() == fingerprints
    assert f"{concept.reliance_before:.2%}" in next(Path("exported").glob("*.md")).read_text()

    later_run, later_status = train_model(accept_card, *marked_digits.OVERRIDES, "seed=1")
    assert [concept.name for concept in later_status.forbidden] == [NAME]
    assert measure_true_reliance(later_run) <= 0.05


def test_forbid_repairs_a_finished_run_and_keeps_the_other_concepts(train_model, settings):
    parent, _ = train_model(accept_card, *marked_digits.OVERRIDES, "pool.name=none")
    concepts = load_accepted_concepts(parent)
    examples = parent.read_record("layer-1/round-1/training", RoundRecord).body.examples
    card_id = next(concept.card.id for concept in concepts if shows_mark(examples[concept.card.id]))
    started = invoke_json("train", "--from", parent.id, "--forbid", card_id, "--no-wait")
    child = Run.from_id(settings, started["run_id"])
    review_run(child, accept_card, by="ada")
    (concept,) = invoke_json("status", child.id)["forbidden"]
    assert concept["reliance_before"] == pytest.approx(measure_true_reliance(parent), abs=0.05)
    assert measure_true_reliance(child) <= 0.05 < concept["reliance_before"]
    kept = [verdict for verdict in concepts if verdict in load_accepted_concepts(child)]
    assert len(kept) == len(concepts) - 1 - len(concept["dropped"]) > 0


def test_forbidden_prototype_retrains_the_encoder(train_model):
    def forbid_first_card(card):
        is_first = card.card_id == "round-1-prototype-1"
        return Decision("forbid", NAME) if is_first else accept_card(card)

    run, status = train_model(
        forbid_first_card,
        "robustness.method=none",
        "prototypes.per_class=2",
        *marked_digits.OVERRIDES[-1:],
        build_config=builders.build_prototype_config,
    )
    (concept,) = status.forbidden
    assert {verdict.card.round for verdict in load_accepted_concepts(run)} == {1}
    assert concept.reliance_after == pytest.approx(measure_true_reliance(run), abs=0.05)
    assert concept.reliance_after < concept.reliance_before


@pytest.mark.parametrize(
    ("reliance", "expected"),
    [(None, "No class"), (Reliance(0.2, 0.3), "20.0%"), (Reliance(0.03, 0.9), "90.0%")],
)
def test_removal_is_not_claimed_while_reliance_remains(reliance, expected):
    assert expected in describe_remaining_reliance(reliance)
    assert describe_remaining_reliance(Reliance(0.03, 0.05)) == ""
