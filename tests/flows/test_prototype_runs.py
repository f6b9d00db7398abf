from pathlib import Path

import numpy as np
import pytest
import torch

import interp_core
from flows import control
from flows.paper_tables import measure_paper_tables
from interp_core.config_file import load_config
from interp_core.errors import InputError
from interp_core.families.prototypes.network import PrototypeNetwork
from tasks.datasets.ingestion import create_run
from tasks.operations.export import export_run
from tasks.runs.model_io import load_round_network
from tasks.runs.review_state import load_review_state
from tests import builders, programs


@pytest.fixture
def run_factory(settings, idx_directory):
    return lambda *changes: create_run(
        settings, builders.build_prototype_config(*changes), str(idx_directory)
    )


def test_rejected_prototypes_are_removed_and_an_empty_class_gets_new_ones(run_factory, accept):
    accept(lambda card, index: index != 0 if card.round else card.of_class != "7")
    status = control.resume_run(run := run_factory())
    assert status.state == "completed"
    export_run(run, Path("out"))
    final = interp_core.load_model("out")
    initial = load_round_network(run, 0, 0, PrototypeNetwork)
    is_kept = initial.owners != 7
    assert torch.equal(final.vectors[: is_kept.sum()], initial.vectors[is_kept])
    assert set(final.owners[is_kept.sum() :].tolist()) == {7}
    assert torch.cdist(final.vectors[is_kept.sum() :], initial.vectors[~is_kept]).min() >= 0.75
    for name, tensor in initial.state_dict().items():
        assert name in ("vectors", "log_weights") or torch.equal(tensor, final.state_dict()[name])
    assert not torch.equal(final.log_weights[: is_kept.sum()], initial.log_weights[is_kept])
    assert final.concept_names == tuple(
        concept.name for concept in load_review_state(run, 0).concepts
    )


def test_run_stops_if_a_class_has_no_prototype_and_resume_adds_rounds(run_factory, accept):
    accept(lambda card, index: card.of_class != "7" or card.round == 2)
    stopped = control.resume_run(run := run_factory())
    assert stopped.state == "stopped"
    assert "No prototype of 1 class was accepted" in stopped.message
    assert control.resume_run(run).state == "completed"


def test_table_3_compares_with_a_baseline_trained_without_the_bound(run_factory):
    control.resume_run(run := run_factory())
    (table,) = measure_paper_tables(run)
    assert set(table.measured) == {"ours", "baseline"}
    assert table.published["ours"][-2:] == (0.89, 0.85)
    for row in table.measured.values():
        assert list(row) == sorted(row, reverse=True)
        assert row[0] > 0.8 > 0.3 > row[-1]


def test_csv_training_produces_a_report_and_a_model_in_the_original_units(browser):
    rows = np.random.default_rng(0).normal([5000, 0.01], [900, 0.002], (300, 2))
    names = np.where(rows[:, 0] > 5000, "<b>high</b>", "low")
    lines = [f"{mass},{dose},7,{name}" for (mass, dose), name in zip(rows, names, strict=True)]
    Path("t.csv").write_text("\n".join(["mass,<i>dose,constant,class", *lines]))
    changes = ["--set", "training.epochs=30", "--set", "evaluation.budget.queries=20"]
    status = programs.invoke_json("train", "table-prototypes", "--data", "t.csv", *changes)
    assert (status["state"], status["review"]["reviewer"]) == ("completed", "none")
    assert status["robustness"][0]["certified"] > 0.85

    programs.invoke_cli("export", status["run_id"], "out")
    model = interp_core.load_model("out")
    x = torch.tensor([[7000, 0.01], [3000, 0.01]])
    assert [model.classes[label] for label in model(x).argmax(1)] == ["<b>high</b>", "low"]
    assert interp_core.certify(model, x, eps=0.001).prediction.all()
    assert not interp_core.certify(model, x, eps=0.5).prediction.any()
    decoded = model.decoder(model.vectors)
    assert decoded[model.owners == 0, 0].mean() > 5000 > decoded[model.owners == 1, 0].mean() > 2000

    page = browser.new_page()
    page.goto(Path(status["report"]).as_uri())
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert "class <b>high</b>" in page.inner_text(".concepts")
    assert "Overlap between unrelated rows" in page.inner_text("body")
    page.close()


@pytest.mark.parametrize(
    ("preset", "source", "message"),
    [
        ("faces-prototypes", "", "Pass --data with the folder of the AT&T faces"),
        ("mnist-prototypes", "t.csv", "is a table"),
        ("cmnist", "t.csv", "is a table"),
    ],
)
def test_data_incompatible_with_the_preset_is_rejected(settings, preset, source, message):
    Path("t.csv").write_text("a,b\n" + "".join(f"{n},{n % 2}\n" for n in range(9)))
    with pytest.raises(InputError, match=message):
        create_run(settings, load_config(preset, ["review.reviewer=none"]), source)
