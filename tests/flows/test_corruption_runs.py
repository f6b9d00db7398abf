"""Corruptions, controls, the error gallery and the guarded prediction, through the commands."""

from pathlib import Path

import numpy as np
from PIL import Image

from interp_core import load_predictor
from tests.builders import TINY
from tests.programs import invoke_json


def test_image_report_has_corruptions_controls_errors_and_occlusion(digits, home):
    for index, (pixels, label) in enumerate(
        zip(digits.train.values[:400], digits.train.labels, strict=False)
    ):
        (directory := Path("scans", str(label))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[0]).save(directory / f"<b>{index}.png")
    settings = ["dataset=own", "compare=true", "rules.terms=6", "evaluation.corruption_samples=40"]
    status = invoke_json("train", TINY, "--data=scans", *(f"--set={item}" for item in settings))
    rows = {(row["kind"], row["severity"]): row for row in status["corruptions"]}
    assert len(rows) == 21
    darker = rows["brightness", 0.8]
    assert darker["samples"] == 40
    assert darker["explanation_stability"] <= darker["label_stability"]
    narrow, wide = (row["certified"] for row in status["certified_corruptions"][:2])
    assert 0 < wide <= min(narrow, darker["accuracy"])
    assert status["logistic_regression"]["accuracy"] > 0.3
    assert status["random_directions"]["accuracy"] > 0.2

    html = Path(status["report"]).read_text()
    assert "Brightness × 0.8 to 1.2" in html
    assert "over as many random directions" in html
    label, name = html.split("errors by file name")[1].split("<td>")[1].split("</td>")[0].split("/")
    assert name.startswith("&lt;b&gt;")
    invoke_json("export", status["run_id"], "exported")
    path = Path("scans", label, name.replace("&lt;b&gt;", "<b>"))
    assert load_predictor("exported").predict(path)[0].label != label

    attack_shards = sorted(home.rglob("ours/shard-*"))
    occlusion = invoke_json("evaluate", status["run_id"], "--set=evaluation.occlusion.side=2")
    assert sorted(home.rglob("ours/shard-*")) == attack_shards
    assert 0 < occlusion["certified_corruptions"][-1]["certified"] < status["accuracy"]
    assert "--occlusion 2" in Path(occlusion["report"]).read_text()

    predictions = invoke_json("predict", "exported", "scans/1", "--occlusion=2")["predictions"]
    flags = np.array([(row["occlusion_certified"], row["abstained"]) for row in predictions])
    assert flags.any(0).all()
    assert (flags.sum(1) == 1).all()
    error = invoke_json("predict", "exported", "scans/1", "--occlusion=99", exits=2)["error"]
    assert "from 1 to 27" in error
