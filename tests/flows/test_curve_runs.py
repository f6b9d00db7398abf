from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from review.reviewer import NoReviewer
from review.verdicts import FORBIDDEN, Verdict, Vote
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import ModelRecord
from tasks.runs.review_state import load_review_state
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel
from tests.programs import invoke_json

SMALL_BUDGET = "--set=evaluation.budget={steps: 2, auto_pgd_steps: 2, queries: 2}"


@pytest.fixture
def loans():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"sex": rng.choice(["f", "m"], 2000), "age": rng.integers(20, 70, 2000)})
    is_male = frame.sex == "m"
    frame["income <b>$_$"] = income = rng.normal(3000 + 900 * is_male, 500).round()
    frame["debt"] = debt = rng.uniform(0, 1, len(frame))
    score = income / 500 + np.sin(frame.age / 4) + 8 * (is_male - 0.5) * (debt - 0.5) + is_male
    frame["repaid"] = np.where(score + rng.normal(0, 0.7, len(frame)) > 7.4, "yes", "no")
    frame.loc[::25, "age"] = -9
    frame.to_csv("loans.csv", index=False)
    frame[:40].to_csv("new.csv", index=False)
    return frame


def train_table(*options):
    return invoke_json("train", "table", "--data=loans.csv", SMALL_BUDGET, *options)


def test_run_is_certified_exactly_and_is_exported_and_explained(loans):
    status = train_table("--reviewer=simulated", "--set=curves.tolerances={age: 2}")
    assert status["accuracy"] > 0.85
    for robustness in status["robustness"]:
        assert 0.5 < robustness["certified"] == robustness["attacked"] < status["accuracy"]
    report = Path(status["report"]).read_text()
    assert "± 2<" in report
    assert "<b>$" not in report

    invoke_json("export", status["run_id"], "exported")
    for target in (status["run_id"], "exported"):
        assert invoke_json("verify", target)["verified"]
    explanations = invoke_json("explain", "exported", "new.csv")["explanations"]
    for explanation in explanations:
        waterfall = explanation["waterfall"]
        total = waterfall["base"] + sum(step["contribution"] for step in waterfall["steps"])
        assert total == pytest.approx(2 * explanation["logit"], abs=1e-4)
        assert bool(explanation["counterexample"]) == (explanation["certified"] is False)

    rows, expected_labels = [], []
    for index, explanation in enumerate(explanations):
        for change in (explanation["counterexample"], explanation["waterfall"]["smallest_change"]):
            if change:
                cells = {cell["column"]: cell["new_value"] for cell in change["changes"]}
                rows.append(loans.iloc[index].to_dict() | cells)
                expected_labels.append(change["label"])
                assert change["label"] != explanation["label"]
    assert any(explanation["counterexample"] for explanation in explanations)
    pd.DataFrame(rows).to_csv("changed.csv", index=False)
    predictions = invoke_json("predict", "exported", "changed.csv")["predictions"]
    assert [prediction["label"] for prediction in predictions] == expected_labels


def test_verdicts_constrain_a_curve_and_remove_a_column(loans, settings, monkeypatch):
    first_choices = {"age": "should only rise", "sex": FORBIDDEN}

    def cast_verdict(card):
        choice = "accept" if card.round else first_choices.get(card.suggestion, "accept")
        vote = Vote(choice=choice, name=card.suggestion, by="test", at=datetime.now(UTC))
        return Verdict(card=card, source="none", votes=(vote,))

    monkeypatch.setattr(
        NoReviewer, "review_batch", lambda _, batch: list(map(cast_verdict, batch.cards))
    )
    status = train_table("--reviewer=none")
    run = Run.from_id(settings, status["run_id"])
    state, model = load_review_state(run, 0), load_finished_model(run)
    assert "sex × debt" in [verdict.name for verdict in state.verdicts]
    assert state.round_count == 2
    assert model.columns.index("sex") in model.list_ignored_columns()
    age_curve = model.get_table(model.concept_names.index("age"))[2:, 0, 0]
    assert (age_curve.diff() >= 0).all()
    assert invoke_json("verify", run.id)["verified"]

    (sex,) = run.read_record(FinishModel().record_name, ModelRecord).body.columns.forbidden
    assert sex.recovery > 0.7
    assert sex.groups[0].predicted[1] < sex.groups[1].predicted[1]
    assert "Forbidden column: sex" in Path(status["report"]).read_text()
    loans[:20].assign(sex="unknown").to_csv("new.csv", index=False)
    predictions = invoke_json("predict", run.id, "new.csv")["predictions"]
    assert sum(prediction["abstained"] for prediction in predictions) <= 1

    child = Run.from_id(settings, invoke_json("train", "--from", run.id, "--revoke=age")["run_id"])
    assert "age" not in load_finished_model(child).concept_names
    assert invoke_json("verify", child.id)["verified"]


def test_numeric_target_is_bounded_and_explained(loans):
    options = ("--reviewer=none", "--target=income <b>$_$", "--set=curves.forbid=[age]")
    status = train_table(*options)
    assert "Forbidden column: age" in Path(status["report"]).read_text()
    invoke_json("export", status["run_id"], "exported")
    assert invoke_json("verify", "exported")["verified"]
    (explanation,) = invoke_json("explain", "exported", "new.csv", "--row=2")["explanations"]
    assert explanation["waterfall"]["total"] == pytest.approx(explanation["label"], rel=1e-5)
    assert (
        explanation["bounds"][0] - 0.01 <= explanation["label"] <= explanation["bounds"][1] + 0.01
    )
