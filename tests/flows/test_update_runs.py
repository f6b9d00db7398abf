from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flows import control
from flows.scripted_review import Decision, review_run
from interp_core.config_file import load_config
from interp_core.data.dataset import Split
from interp_core.errors import InputError
from tasks.datasets.storage import load_run_data
from tasks.operations.comparison import compare_runs
from tasks.operations.open_cards import list_open_cards
from tasks.operations.verify import verify_run
from tasks.report.audit_trail import load_trail_entries
from tasks.runs.model_io import load_finished_model
from tasks.runs.run import Run
from tests import builders
from tests.image_sets import write_digit_directory
from tests.programs import invoke_cli, invoke_json

QUICK = [
    "review.reviewer=api",
    "compare=false",
    "evaluation.corruptions=[]",
    "evaluation.eps=[0.02]",
    "evaluation.shard_size=500",
    "evaluation.attacks=[pgd]",
    "evaluation.budget={steps: 1, auto_pgd_steps: 1, queries: 1}",
]


def accept_card(card):
    return Decision("accept", card.suggested_name or card.card_id)


def train_run(settings, config, source, decide=accept_card):
    run = Run.from_id(settings, control.train(settings, config, source, wait=False).run_id)
    assert review_run(run, decide, by="test").state == "completed"
    return run


def update_run(parent, source, **options):
    status = control.update_run(parent, source, wait=False, **options)
    return Run.from_id(parent.settings, status.run_id)


def list_fingerprints(run):
    return load_finished_model(run).compute_all_fingerprints()


def write_table(name, row_count, *, slope_from=None, classes=("no", "yes")):
    noise = np.random.default_rng(0).normal(size=(3000, 4))[:row_count]
    frame = pd.DataFrame(noise[:, :3].round(4), columns=["income", "debt", "secret"])
    slope = np.where(frame.index >= (slope_from or row_count), -3, 1)
    score = 2 * frame.income + slope * frame.debt + frame.secret + noise[:, 3]
    edges = [0] if len(classes) == 2 else [0, 2]
    frame.assign(y=np.take(classes, np.digitize(score, edges))).to_csv(name, index=False)
    return name


def test_curves_are_kept_until_the_data_moves_them(settings):
    config = load_config("table", [*QUICK, "curves.pairs=0"])
    parent = train_run(
        settings,
        config,
        write_table("old.csv", 600),
        lambda card: Decision("forbid" if "secret" in card.columns else "accept"),
    )
    assert invoke_json("train", "--from", parent.id, "--data=old.csv")["run_id"] == parent.id
    options = ["--from=latest:table", "--data", write_table("more.csv", 660), "--no-wait"]
    status = invoke_json("train", *options)
    child = Run.from_id(settings, status["run_id"])
    assert (status["state"], status["update"]["added"]) == ("completed", 60)
    assert (status["review"]["cards"], status["review"]["reused"]) == (0, 2)
    assert list_fingerprints(child) == list_fingerprints(parent)
    assert update_run(parent, "more.csv").id == child.id
    assert "60 samples added" in Path(status["report"]).read_text()
    old_lines, new_lines = (
        {source.split(", ")[1] for source in load_run_data(run).test.sources}
        for run in (parent, child)
    )
    assert old_lines < new_lines

    shifted = update_run(child, write_table("shifted.csv", 1500, slope_from=660))
    assert ("debt",) in [card.columns for card in list_open_cards(shifted)]
    assert review_run(shifted, accept_card, by="test").state == "completed"
    comparison = invoke_json("compare", child.id, shifted.id)
    changes = {pair["name"]: pair["change"] for pair in comparison["concepts"]}
    assert changes["debt"] == "retrained"
    assert "secret" not in changes
    first, second = (scores["accuracy"] * comparison["samples"] for scores in comparison["scores"])
    gains = [2 * (sample["second"] == sample["label"]) - 1 for sample in comparison["changed"]]
    assert sum(gains) == round(second - first) > 0
    assert "Changed predictions" in invoke_cli("compare", child.id, shifted.id).stdout

    extended = update_run(parent, write_table("three.csv", 700, classes=("no", "yes", "top")))
    assert {card.columns for card in list_open_cards(extended)} == {("income",), ("debt",)}
    assert review_run(extended, accept_card, by="test").state == "completed"
    assert load_finished_model(extended).classes == ("no", "yes", "top")
    assert verify_run(extended).verified

    error = invoke_json("train", *options, "--seed=1", exits=2)["error"]
    assert "'seed=1' cannot change" in error
    pd.read_csv("more.csv").query("y == 'no'").to_csv("one.csv", index=False)
    with pytest.raises(InputError, match="--append"):
        update_run(parent, "one.csv")


def select_digits(digits, labels, count):
    return digits.train[np.isin(digits.train.labels, labels)][:count]


def test_neurons_are_rechecked_only_when_they_fire_on_something_else(settings, digits):
    samples = select_digits(digits, (0, 1), 260)
    write_digit_directory("digits", samples[:200])
    config = builders.build_config(*QUICK, "dataset=own", "pool.name=none", "training.epochs=2")
    parent = train_run(settings, config, "digits")
    write_digit_directory("digits", samples[200:220], 200)
    child = update_run(parent, "digits")
    assert control.get_run_status(child).review.cards == 0
    assert list_fingerprints(child) == list_fingerprints(parent)
    assert verify_run(child).verified

    noise = np.random.default_rng(0).integers(2, size=(40, 1, 28, 28), dtype="u1") * 255
    write_digit_directory("noise", Split(noise, np.full(40, 9)))
    extended = update_run(child, "noise", append=True)
    cards = list_open_cards(extended)
    assert all(card.card_id.startswith("layer-1-") for card in cards)
    assert {example.input[:2] for card in cards for example in card.examples} == {"9/"}
    assert review_run(extended, accept_card, by="test").state == "completed"
    old_fingerprints = list_fingerprints(parent)
    assert list_fingerprints(extended)[: len(old_fingerprints)] == old_fingerprints
    assert load_finished_model(extended).classes == ("0", "1", "9")
    assert "accepted; shown again" in [entry.outcome for entry in load_trail_entries(extended)]
    assert verify_run(extended).verified
    comparison = compare_runs(child, extended)
    assert {pair.change for pair in comparison.concepts} == {"identical", "added"}
    assert comparison.per_class[2].first == 0

    write_digit_directory("noise", Split(noise[:1, :, ::-1], np.array([9])), 40)
    refused = update_run(child, "noise", append=True)
    refused_id = list_open_cards(refused)[0].card_id
    status = review_run(
        refused,
        lambda card: Decision("reject") if card.card_id == refused_id else accept_card(card),
        by="test",
    )
    assert status.state == "completed"
    removed = [pair for pair in compare_runs(child, refused).concepts if pair.change == "removed"]
    assert [pair.first[:7] for pair in removed] == ["layer-1"] + 4 * ["layer-2"]
    assert verify_run(refused).verified


def test_new_class_gets_prototypes_and_the_others_stay(settings, digits):
    write_digit_directory("digits", select_digits(digits, (1, 7), 100))
    config = builders.build_prototype_config(*QUICK, "training.epochs=2", "prototypes.per_class=1")
    parent = train_run(settings, config, "digits")
    write_digit_directory("digits", select_digits(digits, (0,), 30))
    child = update_run(parent, "digits")
    assert review_run(child, accept_card, by="test").state == "completed"
    model = load_finished_model(child)
    assert model.compute_all_fingerprints()[:2] == list_fingerprints(parent)
    assert {model.classes[owner] for owner in model.owners[2:]} == {"0"}
    assert verify_run(child).verified
