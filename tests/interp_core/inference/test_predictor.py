"""`load_predictor` and `interp predict` on inputs that a model must not answer."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import interp_core
from interp_core.data.readers.unlabelled import UnlabelledSamples
from interp_core.errors import InputError
from tests.programs import invoke_cli, invoke_json

pytestmark = pytest.mark.xdist_group("predictor")

NEW_ROWS = """\
years,salary,team
8,3000,red
8,3000,RED
8,3000,violet
8,,red
,,
400,3000,red
"""


def train_and_export(directory, preset, data, *options):
    budget = "--set=evaluation.budget={steps: 1, auto_pgd_steps: 1, queries: 1}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INTERP_HOME", str(directory / "home"))
        status = invoke_json(
            "train",
            preset,
            "--data",
            data,
            "--reviewer=none",
            "--set=compare=false",
            budget,
            *options,
        )
        invoke_cli("export", status["run_id"], directory / "export")
    return status, directory / "export"


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    """A table in which 5% of the rows have the class "leaves"."""
    directory = tmp_path_factory.mktemp("table")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"years": rng.normal(10, 3, 2000), "salary": rng.normal(3000, 500, 2000)})
    frame["team"] = rng.choice(["red", "blue"], len(frame))
    risk = frame.years + rng.normal(0, 3, len(frame))
    frame["outcome"] = np.where(risk > risk.quantile(0.95), "leaves", "stays")
    frame.to_csv(directory / "staff.csv", index=False)
    epochs = [f"--set=training.{name}=5" for name in ("epochs", "head_epochs")]
    return train_and_export(directory, "table-dense", directory / "staff.csv", *epochs)


def draw_bar(index):
    """A 12-bit image [16, 16] of a bar, which is horizontal for an even `index`."""
    rng = np.random.default_rng(index)
    pixels = rng.normal(2400, 90, (16, 16))
    pixels[rng.integers(3, 10) :][:3] -= 1500
    return pixels.swapaxes(0, index % 2).astype(np.uint16)


@pytest.fixture(scope="module")
def image_export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    for index in range(80):
        class_directory = directory / "bars" / ("horizontal", "vertical")[index % 2]
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw_bar(index)).save(class_directory / f"{index}.png")
    options = [f"--set=training.{name}=10" for name in ("epochs", "head_epochs")]
    return train_and_export(directory, "images", directory / "bars", *options)[1]


def test_rare_class_is_found_and_leads_the_report(table_run, browser):
    status, export = table_run
    assert status["per_class"][0]["recall"] >= 0.6
    assert status["abstention_rate"] <= 0.05
    assert status["calibration_error"] < 0.07
    assert "| Recall of the worst class |" in (export / "model_card.md").read_text()
    page = browser.new_page()
    page.goto(Path(status["report"]).as_uri())
    summary = page.locator(".overview tr", has_text="How well it does").inner_text()
    assert summary.index("balanced accuracy") < summary.index("worst") < summary.index("is right")
    for text in ("Calibration error", "Abstentions", "Certified means stable, not right"):
        assert text in page.inner_text("body")
    page.close()


def test_every_row_is_predicted_and_an_abstention_names_its_cause(table_run):
    Path("new.csv").write_text(NEW_ROWS)
    predictions = invoke_json("predict", table_run[1], "new.csv")["predictions"]
    assert [row["input"] for row in predictions] == [f"new.csv, line {n}" for n in range(2, 8)]
    assert [row["abstained"] for row in predictions] == [False, False, True, True, True, True]
    assert predictions[0] | {"input": ""} == predictions[1] | {"input": ""}
    assert (predictions[0]["warnings"], predictions[0]["certified"]) == ([], True)
    causes = ["'violet'", "'salary' is empty", "row is empty", "'years' is 400"]
    for row, cause in zip(predictions[2:], causes, strict=True):
        assert cause in row["warnings"][0]
        assert row["label"] in ("leaves", "stays")
        assert (row["certified"], row["explanation_certified"]) == (None, None)

    output = invoke_cli("predict", table_run[1], "new.csv", "--csv").stdout
    rows = list(csv.DictReader(io.StringIO(output)))
    assert [row["abstained"] for row in rows] == [str(row["abstained"]) for row in predictions]
    assert "'violet'" in rows[2]["warnings"]
    text = invoke_cli("predict", table_run[1], "new.csv").stdout
    assert "abstains on 4 of 6" in text
    assert "not right" in text


@pytest.mark.parametrize(("suffix", "row_count"), [("csv", 5), ("csv", 300), ("xlsx", 5)])
def test_empty_rows_keep_their_position(table_run, suffix, row_count):
    frame = pd.DataFrame({"years": [8.0] * row_count, "salary": 3000.0, "team": "red"})
    empty_rows = [0, 2, row_count - 1] if suffix == "csv" else [0, 2]
    frame.iloc[empty_rows] = np.nan
    if suffix == "csv":
        Path("new.csv").write_text(frame.to_csv(index=False) + "\n")
    else:
        frame.to_excel("new.xlsx", index=False)
    predictions = interp_core.load_predictor(table_run[1]).predict(f"new.{suffix}")
    assert [row.abstained for row in predictions] == [n in empty_rows for n in range(row_count)]


def test_onnx_abstains_on_the_same_rows(table_run):
    rows = [[8, 3000, 1], [8, 3000, -1], [8, np.nan, 1], [np.nan] * 3, [400, 3000, 1]]
    session = onnxruntime.InferenceSession(table_run[1] / "model.onnx")
    (abstained,) = session.run(["abstained"], {"input": np.float32(rows)})
    assert abstained.tolist() == [False, True, True, True, True]


def test_uncalibrated_model_abstains_only_on_cells_that_it_cannot_represent(table_run):
    predictor = interp_core.load_predictor(table_run[1])
    predictor.model.calibration = None
    predictions = predictor.predict(pd.read_csv(io.StringIO(NEW_ROWS)))
    assert [row.abstained for row in predictions] == [False, False, True, True, True, False]


def test_overflowing_output_abstains_with_no_label(table_run):
    samples = UnlabelledSamples(["row"], np.float32([[np.inf, 3000, 0]]))
    (prediction,) = interp_core.load_predictor(table_run[1]).iterate_predictions([samples])
    assert (prediction.abstained, prediction.label, prediction.scores) == (True, None, [])
    assert "'years' is inf" in prediction.warnings[0]


def test_explanation_of_an_abstention_shows_no_certificate(table_run, browser):
    Path("new.csv").write_text(NEW_ROWS)
    options = ["--row", 3, "--without", "unreviewed"]
    result = invoke_json("explain", table_run[1], "new.csv", *options)
    (explanation,) = result["explanations"]
    assert explanation["abstained"]
    assert explanation["without"]["abstained"]
    assert explanation["without"]["removed_ids"] == explanation["concept_ids"][0]
    page = browser.new_page()
    page.goto(Path(result["page"]).as_uri())
    text = page.inner_text("section")
    page.close()
    assert "Abstained" in text
    assert "'violet'" in text
    assert "certified" not in text
    assert f"({len(explanation['concept_ids'][0])} concepts)" in text


def test_ablation_does_not_make_an_input_unfamiliar(image_export):
    predictor = interp_core.load_predictor(image_export).ablate_concepts(["unreviewed"])
    assert not predictor.predict(Image.fromarray(draw_bar(100)))[0].abstained


def test_python_predictor_matches_the_command(table_run, image_export):
    Path("new.csv").write_text(NEW_ROWS)
    images = [Image.fromarray(draw_bar(100)), Image.new("RGB", (40, 30), "grey")]
    paths = [Path("bar.png"), Path("blank.png")]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    for export, files, in_memory in (
        (table_run[1], ["new.csv"], pd.read_csv("new.csv")),
        (image_export, paths, images),
    ):
        expected = invoke_json("predict", export, *files)["predictions"]
        predictor = interp_core.load_predictor(export)
        assert [row.model_dump() for row in predictor.predict(files)] == expected
        assert [row.model_dump(exclude={"input"}) for row in predictor.predict(in_memory)] == [
            {key: value for key, value in row.items() if key != "input"} for row in expected
        ]
    assert (expected[0]["label"], expected[0]["abstained"]) == ("horizontal", False)
    assert expected[1]["abstained"]


def test_other_bit_depth_and_unreadable_file_abstain_in_order(image_export):
    Path("new").mkdir()
    Image.fromarray(draw_bar(100)).save("new/a.png")
    Path("new/b.png").write_text("damaged")
    Image.fromarray(draw_bar(101) * 16).save("new/c.png")
    assert "b.png" in invoke_json("predict", image_export, "new", exits=2)["error"]
    assert not invoke_cli("predict", image_export, "new", "--csv", exits=2).stdout
    predictions = invoke_json("predict", image_export, "new", "--skip-broken")["predictions"]
    assert [(row["input"], row["label"], row["abstained"]) for row in predictions] == [
        ("new/a.png", "horizontal", False),
        ("new/b.png", None, True),
        ("new/c.png", "vertical", True),
    ]
    assert "16-bit" in predictions[2]["warnings"][0]
    assert interp_core.load_predictor(image_export).predict(Image.open("new/c.png"))[0].abstained


def test_predictions_are_computed_while_the_inputs_are_read(image_export):
    predictor = interp_core.load_predictor(image_export)
    images = (Image.fromarray(draw_bar(index)) for index in range(5000))
    next(predictor.iterate_predictions(predictor.read_inputs(images)))
    assert next(images, None) is not None


def test_invalid_arguments_and_damaged_exports_are_rejected(image_export):
    predictor = interp_core.load_predictor(image_export)
    assert predictor.predict([]) == []
    for inputs, message in (
        ([3], "is a int"),
        ("missing.png", "no file or directory"),
        (pd.DataFrame({"a": [1]}), "takes images"),
    ):
        with pytest.raises(InputError, match=message):
            predictor.predict(inputs)
    shutil.copytree(image_export, "damaged")
    Path("damaged/model.onnx").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        interp_core.load_predictor("damaged")
