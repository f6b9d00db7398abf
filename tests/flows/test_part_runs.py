"""Runs of `images-backbone` on photographs of one coloured disc on noise."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from interp_core import load_model
from tasks.runs.records import RoundRecord
from tasks.runs.review_state import load_accepted_concepts, load_review_state
from tasks.runs.run import Run
from tests.programs import invoke_json

COLOURS = ("red", "blue", "yellow")
SIDE = 64
SETTINGS = [
    "backbone.name=resnet18.a1_in1k",
    "backbone.stride=8",
    "backbone.zoom=2",
    "layers.0.neurons=6",
    "rules.terms=2",
    "training.epochs=3",
    "training.retry_epochs=1",
    "evaluation.attack_samples=3",
    "evaluation.corruption_samples=2",
    "evaluation.budget={steps: 2, auto_pgd_steps: 2, queries: 2}",
]


@pytest.fixture
def centres(tmp_path):
    """Write the photographs, and return the centre of each one's disc by its path."""
    rng, centres = np.random.default_rng(0), {}
    for colour in COLOURS:
        (tmp_path / "photos" / colour).mkdir(parents=True)
        for index in range(24):
            image = Image.fromarray(rng.integers(90, 150, (SIDE, SIDE, 3), np.uint8))
            centres[f"{colour}/{index}.png"] = centre = rng.integers(10, SIDE - 10, 2)
            ImageDraw.Draw(image).circle(centre.tolist(), 8, colour)
            image.save(f"photos/{colour}/{index}.png")
    return centres


def train_model(*options, exits=0):
    settings = [f"--set={setting}" for setting in SETTINGS]
    return invoke_json(
        "train", "images-backbone", "--data=photos", *settings, *options, exits=exits
    )


def test_rejected_part_is_replaced_and_the_rest_stay_as_shown(centres, accept, settings, home):
    accept(lambda card, index: card.round > 0 or index != 1)
    status = train_model("--reviewer=none")
    run = Run.from_id(settings, status["run_id"])
    state = load_review_state(run, 0)
    assert status["accuracy"] > 0.9
    assert status["unconstrained"]["accuracy"] > 0.9
    assert status["logistic_regression"] == status["unconstrained"]
    assert {row["samples"] for row in status["corruptions"]} == {2}
    assert state.round_count == 2
    assert len(state.concepts) == len(state.verdicts) - 1 <= 6
    assert all(1 <= len(rule) <= 2 for rule in status["rules"].values())
    assert "random sample of <b>3</b>" in Path(status["report"]).read_text()

    examples = run.read_record("layer-1/round-1/training", RoundRecord).body.examples
    for example in examples[state.concepts[0].card.id][:5]:
        left, top, right, bottom = SIDE * np.array(example.box)
        x, y = centres[example.source]
        assert left <= x <= right
        assert top <= y <= bottom

    assert len(list((home / "store/runs" / run.id).rglob("model.safetensors"))) == 1
    invoke_json("export", run.id, "exported")
    assert invoke_json("verify", "exported")["verified"]
    fingerprints = [concept.card.fingerprint for concept in state.concepts]
    assert load_model("exported").compute_all_fingerprints() == fingerprints
    (explanation,) = invoke_json("explain", "exported", "photos/red/0.png")["explanations"]
    (layer,) = explanation["path"]
    total = sum(concept["contribution"] for concept in layer["concepts"]) + layer["bias"]
    assert (explanation["label"], total) == ("red", pytest.approx(explanation["logit"], abs=1e-4))


def test_second_run_reuses_features_and_pooled_parts(centres, settings, monkeypatch):
    first = train_model("--reviewer=simulated", "--set=compare=false")
    monkeypatch.delattr("tasks.steps.extract_features.PatchBackbone")
    second = train_model("--reviewer=simulated", "--set=compare=false", "--seed=1")
    assert (second["review"]["cards"], second["review"]["reused"]) == (
        0,
        first["review"]["accepted"],
    )
    first_concepts, second_concepts = (
        [
            concept.card.fingerprint
            for concept in load_accepted_concepts(Run.from_id(settings, status["run_id"]))
        ]
        for status in (first, second)
    )
    assert first_concepts == second_concepts


def test_missing_backbone_is_reported_before_a_run_exists(centres):
    error = train_model("--reviewer=none", "--set=backbone.name=no-such-net", exits=2)["error"]
    assert "no-such-net" in error
    assert invoke_json("runs")["runs"] == []


def test_update_keeps_the_parts_and_adds_some_for_a_new_class(centres, settings):
    Path("photos/yellow").rename("yellow")
    options = ["--reviewer=none", "--set=compare=false", "--set=evaluation.attack_samples=1"]
    options += ["--set=evaluation.corruptions=[]", "--set=evaluation.attacks=[pgd]"]
    parent = train_model(*options, "--set=backbone.zoom=1")
    Path("yellow").rename("photos/yellow")
    status = invoke_json("train", "--from", parent["run_id"], "--data=photos")
    assert status["update"]["new_classes"] == ["yellow"]
    comparison = invoke_json("compare", parent["run_id"], status["run_id"])
    assert {pair["change"] for pair in comparison["concepts"]} == {"identical", "added"}
    assert {term["first"] for term in comparison["rules"]["yellow"]} == {None}
    assert [pair["second"] for pair in comparison["per_class"]] == [1, 1, 1]
    assert invoke_json("verify", status["run_id"])["verified"]
