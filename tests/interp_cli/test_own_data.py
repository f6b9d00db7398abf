"""Training on a user's own files, and prediction with the exported model."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import interp_core
from interp_core.calibration.assessment import assess_inputs
from tasks.datasets.storage import load_run_data
from tasks.runs.evaluations import Evaluation
from tasks.runs.model_io import load_finished_model
from tasks.runs.run import Run
from tasks.settings import load_settings
from tests.programs import invoke_cli, invoke_json

SMALL_BUDGET_OPTIONS = ["--set", "evaluation.budget={steps: 3, auto_pgd_steps: 3, queries: 3}"]
UNSAFE_LABEL = "=<b>high</b>"
CASES = {
    "table": ("table-dense", "t.csv", "--reviewer=simulated", "--ignore=price"),
    "number": ("table-dense", "t.csv", "--reviewer=simulated", "--target=price", "--ignore=class"),
    "table-prototypes": ("table-prototypes", "t.csv", "--ignore=price"),
    "images": ("images", "photos", "--reviewer=simulated"),
    "images-prototypes": ("images-prototypes", "photos", "--set=training.epochs=80"),
    "backbone": (
        "images-backbone",
        "photos",
        "--reviewer=none",
        "--set=backbone.zoom=2",
        "--set=backbone.name=resnet18.a1_in1k",
        "--set=backbone.stride=16",
        "--set=family=layerwise",
        "--set=layers.0.anchor=0",
        "--set=rules.terms=0",
    ),
}

pytestmark = pytest.mark.xdist_group("own data")


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal([5000, 0.01, 0], [900, 0.002, 1], (row_count, 3)))
    frame.columns = ["mass", "<i>dose", "noise"]
    frame["site"] = rng.choice(["north", "Süd", "east"], row_count)
    frame["price"] = frame.mass / 10 + 100 * (frame.site == "north")
    frame["class"] = np.where(frame.price > 530, UNSAFE_LABEL, "low")
    frame.loc[::9, "noise"] = np.nan
    return frame


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """A CSV table, and images of a horizontal or vertical bar."""
    directory = tmp_path_factory.mktemp("own")
    rng = np.random.default_rng(0)
    make_table(300, 0).to_csv(directory / "t.csv", index=False)
    for index in range(120):
        pixels = rng.normal(150, 6, (20, 20, 3)) + rng.normal(0, 8, 3)
        offset = rng.integers(4, 13)
        pixels[offset : offset + 4] -= 90
        image = Image.fromarray(np.uint8(pixels.swapaxes(0, index % 2).clip(0, 255)))
        class_directory = directory / "photos" / ("lying", "standing")[index % 2]
        class_directory.mkdir(parents=True, exist_ok=True)
        image.resize((20, 20) if index % 5 else (61, 47)).save(class_directory / f"{index}.JPG")
    return directory


@pytest.fixture(scope="module")
def model_cache():
    return {}


@pytest.fixture
def model_factory(home, data_directory, model_cache, monkeypatch):
    """Maps a case to its status and export directory, training it on first use.

    Every case has its own INTERP_HOME, which a call selects, so that no result depends on which
    cases were trained before it.
    """

    def get_or_train(case):
        monkeypatch.setenv("INTERP_HOME", str(data_directory / f"home-{case}"))
        if case not in model_cache:
            preset, data, *options = CASES[case]
            epochs = [
                f"--set=training.{name}=25" for name in ("epochs", "retry_epochs", "head_epochs")
            ]
            status = invoke_json(
                "train",
                preset,
                "--data",
                data_directory / data,
                *epochs,
                *options,
                *SMALL_BUDGET_OPTIONS,
            )
            invoke_cli("export", status["run_id"], data_directory / case, "--with-samples")
            model_cache[case] = status, data_directory / case
        return model_cache[case]

    return get_or_train


@pytest.mark.parametrize("case", CASES)
def test_train_produces_an_accurate_and_portable_model(
    model_factory, data_directory, case, browser
):
    status, export = model_factory(case)
    for scores in (status, status["unconstrained"]):
        assert scores["r2" if case == "number" else "balanced_accuracy"] > 0.85
    assert invoke_json("verify", export)["verified"]
    assert str(data_directory).encode() not in b"".join(
        path.read_bytes() for path in export.glob("*.*")
    )

    run = Run.from_id(load_settings(), status["run_id"])
    model = interp_core.load_model(export)
    x = torch.from_numpy(load_run_data(run).test.to_inputs())
    session = onnxruntime.InferenceSession(export / "model.onnx")
    for batch in (x, x[:1]):
        logits, scores = session.run(["logits", "concept_scores"], {"input": batch.numpy()})
        tolerances = {"atol": 1e-4, "rtol": 1e-6 if case == "number" else 0}
        np.testing.assert_allclose(logits, model(batch).detach(), **tolerances)
        np.testing.assert_allclose(scores, model.concept_scores(batch).detach(), **tolerances)

    source = data_directory / CASES[case][1]
    predictions = invoke_json("predict", export, source)["predictions"]
    assert predictions == invoke_json("predict", run.id, source)["predictions"]
    stored = np.concatenate(
        [split.to_inputs() for split in (load_run_data(run).train, load_run_data(run).validation)]
    )
    with torch.no_grad():
        assessment = assess_inputs(load_finished_model(run), torch.cat([torch.tensor(stored), x]))
    assert status["abstention_rate"] <= 0.05
    key, expected = (
        ("label", assessment.output.logits[:, 0])
        if case == "number"
        else ("probability", assessment.confidence)
    )
    actual = sorted(prediction[key] for prediction in predictions)
    np.testing.assert_allclose(actual, expected.sort().values, 1e-5)

    page = browser.new_page()
    explained = invoke_json("explain", export, source, "--row", 2)
    for path, expected_text in (
        (status["report"], "Unconstrained"),
        (explained["page"], predictions[1]["concepts"][0]),
    ):
        page.goto(Path(path).as_uri())
        assert expected_text in page.inner_text("body")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("i").count() == 0
        assert ("neither reviewed nor certified" in page.inner_text("body")) == (case == "backbone")
    page.close()


@pytest.mark.parametrize("case", ["images", "table", "number", "backbone"])
def test_contributions_of_every_layer_sum_to_the_logit(model_factory, data_directory, case):
    _, export = model_factory(case)
    source = data_directory / CASES[case][1]
    (explanation,) = invoke_json("explain", export, source, "--row", 3)["explanations"]
    for layer in explanation["path"]:
        total = sum(concept["contribution"] for concept in layer["concepts"]) + layer["bias"]
        assert total == pytest.approx(explanation["logit"], rel=1e-4, abs=1e-4)
    model = interp_core.load_model(export)
    last_layer = explanation["path"][-1]
    label = 0 if case == "number" else model.classes.index(explanation["label"])
    bias = model.apply_head(torch.zeros(1, model.head.in_features))[0, label].item()
    assert last_layer["bias"] == pytest.approx(bias, rel=1e-4, abs=1e-4)
    top = last_layer["concepts"][0]
    assert (top["name"], abs(top["contribution"])) == (
        explanation["concepts"][0],
        pytest.approx(explanation["scores"][0], 1e-4),
    )


def test_ablating_a_concept_removes_its_contribution(model_factory, data_directory):
    options = [model_factory("number")[1], data_directory / "t.csv", "--row", 1]
    (before,) = invoke_json("explain", *options)["explanations"]
    name = before["concepts"][0]
    (after,) = invoke_json("explain", *options, "--without", name.upper())["explanations"]
    concepts = before["path"][0]["concepts"]
    contribution = sum(concept["contribution"] for concept in concepts if concept["name"] == name)
    assert after["without"]["label"] == pytest.approx(before["label"] - contribution, rel=1e-4)
    assert name in invoke_json("explain", *options, "--without", "nothing", exits=2)["error"]

    options = [model_factory("images-prototypes")[1], data_directory / "photos", "--row", 1]
    (before,) = invoke_json("explain", *options)["explanations"]
    class_prototypes = [
        prototype for prototype in before["prototypes"] if prototype["of_class"] == before["label"]
    ]
    class_importance, other_importance = (
        sum(
            item["importance"] for item in before["prototypes"] if (item in class_prototypes) == own
        )
        for own in (True, False)
    )
    temperature = interp_core.load_model(options[0]).calibration.scaling.temperature.item()
    odds_against = (other_importance / class_importance) ** (1 / temperature)
    assert 1 / (1 + odds_against) == pytest.approx(before["probability"], 1e-4)
    ablations = [f"--without={prototype['name']}" for prototype in class_prototypes]
    (after,) = invoke_json("explain", *options, *ablations)["explanations"]
    assert (after["without"]["changed"], after["without"]["original_probability"]) == (True, 0)


def test_predict_ignores_column_order_and_case_and_escapes_csv_formulas(model_factory):
    export = model_factory("table")[1]
    frame = make_table(20, 1)
    frame.to_csv("plain.csv", index=False)
    shuffled = frame[["site", "noise", "mass", "<i>dose"]].rename(columns={"mass": "Mass"})
    shuffled.to_csv("other.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    plain, other = (
        list(csv.DictReader(io.StringIO(invoke_cli("predict", export, name, "--csv").stdout)))
        for name in ("plain.csv", "other.csv")
    )
    assert [row | {"input": ""} for row in plain] == [row | {"input": ""} for row in other]
    assert {row["label"] for row in plain} == {f"'{UNSAFE_LABEL}", "low"}

    frame.assign(site="west").to_csv("new.csv", index=False)
    assert "'west', at new.csv, line 2" in invoke_cli("predict", export, "new.csv").stderr
    frame.drop(columns="mass").to_csv("less.csv", index=False)
    assert "no column 'mass'" in invoke_json("predict", export, "less.csv", exits=2)["error"]
    assert (
        "overwritten"
        in invoke_json("predict", export, "new.csv", "-o", "plain.csv", exits=2)["error"]
    )


def test_ambiguous_number_is_parsed_with_the_training_decimal_separator():
    rows = "".join(f"{n}.105;{n % 3},5;{n > 9}\n" for n in range(1, 20))
    Path("t.csv").write_text("a;b;y\n" + rows)
    options = ["--reviewer=none", *SMALL_BUDGET_OPTIONS]
    run_id = invoke_json("train", "table", "--data", "t.csv", *options)["run_id"]
    predictions = []
    for cell in ("18.105", "18105", "18,1"):
        Path("one.csv").write_text(f"a;b\n{cell};1\n")
        predictions.append(invoke_json("predict", run_id, "one.csv")["predictions"])
    assert predictions[0] == predictions[1] != predictions[2]


def test_regression_bounds_are_sound_and_categorical_columns_are_not_perturbed(model_factory):
    status, export = model_factory("number")
    run = Run.from_id(load_settings(), status["run_id"])
    model = interp_core.load_model(export)
    x = torch.from_numpy(load_run_data(run).test.to_inputs())
    bounds = interp_core.bound_output(model, x, eps=0.05)
    box = model.domain.get_perturbation_box(x, 0.05)
    assert torch.equal(box.lower[:, 3], x[:, 3])
    for seed in range(30):
        corner = torch.rand(x.shape, generator=torch.Generator().manual_seed(seed)) < 0.5
        output = model(box.lower.where(corner, box.upper))[:, 0]
        assert ((bounds.lower - 1e-2 <= output) & (output <= bounds.upper + 1e-2)).all()
    row = status["robustness"][0]
    assert status["rmse"] < row["attacked_rmse"] <= row["certified_rmse"] + 1e-3
    assert (model.get_conv(0).weight.flatten(1) != 0).sum(1).max() == 3


def test_backbone_stays_frozen_and_has_no_certificates(model_factory, data_directory):
    import timm

    status, export = model_factory("backbone")
    assert status["robustness"][0]["certified"] is None
    original = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
    for name, tensor in interp_core.load_model(export).stem.network.state_dict().items():
        assert torch.equal(tensor, original[name])
    assert (
        invoke_json("predict", export, data_directory / "photos/lying/0.JPG")["predictions"][0][
            "certified"
        ]
        is None
    )


def test_confusion_matrix_matches_sklearn_on_the_test_split(model_factory):
    status = model_factory("table")[0]
    run = Run.from_id(load_settings(), status["run_id"])
    outcomes = Evaluation(run, run.config.evaluation).load_outcomes("ours")
    from sklearn import metrics

    pair = outcomes.labels, outcomes.predicted
    assert status["confusion"] == metrics.confusion_matrix(*pair).tolist()
    assert status["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(*pair))


def test_evaluation_on_named_data_excludes_training_samples(model_factory):
    status = model_factory("table")[0]
    run = Run.from_id(load_settings(), status["run_id"])
    extended = pd.concat([make_table(300, 0), make_table(50, 2).assign(site="west")]).iloc[::-1]
    extended.to_csv("grown.csv", index=False)
    assert invoke_json("data", "add", "grown.csv", "--name", "latest")["target"] == "class"
    by_name, by_path = (
        invoke_json("evaluate", run.id, "--data", source) for source in ("latest", "grown.csv")
    )
    assert np.sum(by_name["confusion"]) == run.data.test + 50
    assert by_name["confusion"] == by_path["confusion"]
    assert invoke_json("status", run.id)["confusion"] == status["confusion"]


def test_data_is_read_once_and_content_addressed(data_directory, monkeypatch):
    shutil.copytree(data_directory / "photos", "copy")
    first, second = (
        invoke_json("data", "add", path, "--name", "bars")
        for path in (data_directory / "photos", "copy")
    )
    assert first["id"] == second["id"]
    with monkeypatch.context() as patch:
        patch.delattr("interp_core.data.readers.images.convert_to_pixels")
        assert invoke_json("data", "add", "copy", "--name", "again")["id"] == first["id"]
    Path("copy/lying/0.JPG").unlink()
    new_id = invoke_json("data", "add", "copy", "--name", "bars")["id"]
    listed = {entry["name"]: entry["id"] for entry in invoke_json("data", "list")["data"]}
    assert listed["bars"] == new_id != listed["again"]
    assert "reserved" in invoke_json("data", "add", "copy", "--name", "mnist", exits=2)["error"]


def test_inspect_reports_contents_duplicates_and_unreadable_files(data_directory):
    shutil.copytree(data_directory / "photos", "set")
    shutil.copy("set/lying/0.JPG", "set/standing/copy.jpg")
    Path("set/lying/2.JPG").write_text("damaged")
    report = invoke_json("inspect", "set")
    assert (report["samples"], report["input_shape"]) == (120, [3, 20, 20])
    assert report["classes"] == {"lying": 59, "standing": 61}
    assert (report["duplicates"], report["conflicts"], len(report["problems"])) == (1, 1, 1)
    assert [entry["path"] for entry in report["skipped"]] == ["set/lying/2.JPG"]
    assert Image.open(report["contact_sheet"]).width > 500


def test_auto_config_keeps_explicit_settings(data_directory, settings):
    from interp_core.config_file import load_config
    from tasks.datasets.ingestion import create_run

    Path("mine.yaml").write_text("preset: images\ntraining:\n  learning_rate: 0,02\n  epochs: 7\n")
    config = load_config("mine.yaml", ["layers.0.kernel=3", "review.reviewer=none"], eps=0.05)
    resolved = create_run(settings, config, str(data_directory / "photos")).config
    assert (
        resolved.training.epochs,
        resolved.training.learning_rate,
        resolved.layers[0].kernel,
    ) == (
        7,
        0.02,
        3,
    )
    assert resolved.evaluation.eps == (0.05, 0.1)
    assert resolved.training.retry_epochs != config.training.retry_epochs
    assert json.loads(resolved.model_dump_json())["augmentation"]["shift"] == 1
