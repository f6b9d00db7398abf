import json
import subprocess
from pathlib import Path

import pytest
import torch

import interp_core
from interp_core.errors import InputError
from tasks.runs.run import Run
from tests import programs
from tests.builders import TINY
from tests.programs import invoke_cli, invoke_json


@pytest.fixture
def train_status(idx_directory):
    return invoke_json("train", TINY, "--data", idx_directory)


def test_status_and_runs_match_the_output_of_train(train_status, idx_directory):
    assert train_status["state"] == "completed"
    assert {"cards", "accepted", "reused"} <= train_status["review"].keys()
    assert {"eps", "attacked", "certified", "explanation_certified"} <= set(
        train_status["robustness"][0]
    )
    assert invoke_json("status", train_status["run_id"]) == train_status
    newer = invoke_json(
        "train", TINY, "--data", idx_directory, "--set", "name=[bold]x", "--seed", 1
    )

    def inline_report(status):  # `runs` copies no report, so its path is in the store.
        return status | {"report": Path(status["report"]).read_bytes()}

    listed = map(inline_report, invoke_json("runs")["runs"])
    assert list(listed) == [inline_report(newer), inline_report(train_status)]
    assert "[bold]x" in invoke_cli("runs").stdout
    assert train_status["report"] in invoke_cli("status", train_status["run_id"]).stdout


def test_exported_model_reproduces_the_reported_metrics(train_status, digits):
    invoke_cli("export", train_status["run_id"], "out", "--with-samples")
    model = interp_core.load_model("out")
    x = torch.tensor(digits.test[:60].to_inputs())
    labels = torch.tensor(digits.test[:60].labels)
    is_correct = model(x).argmax(1) == labels
    certificates = interp_core.certify(model, x, eps=0.02, k=3)
    assert list(model.classes) == list("0123456789")
    assert is_correct.double().mean() == train_status["accuracy"]
    assert (is_correct & certificates.prediction).double().mean() == train_status["robustness"][0][
        "certified"
    ]
    concepts = json.loads(Path("out/concepts.json").read_text())["concepts"]
    assert len(concepts) == train_status["review"]["accepted"]
    assert all((Path("out") / concept["picture"]).exists() for concept in concepts)


def test_modified_export_is_neither_loaded_nor_overwritten(train_status):
    invoke_cli("export", train_status["run_id"], "out")
    Path("out/model.safetensors").write_bytes(b"mine")
    with pytest.raises(InputError, match="not the file that was exported"):
        interp_core.load_model("out")
    assert (
        "would be overwritten"
        in invoke_cli("export", train_status["run_id"], "out", exits=2).stderr
    )
    assert Path("out/model.safetensors").read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "mnsit"], "The presets are"),
        (["train", "mnist"], "Run `interp up`"),
        (["train", TINY, "--data", "nowhere"], "no file, folder or data called 'nowhere'"),
        (["train", TINY, "--data", "."], "no IDX files"),
        (["train", TINY, "--eps", "8"], "robustness.eps"),
        (["train", TINY, "--set", "review.notify=a/b"], "needs a Prefect server"),
        (["train", TINY, "--revoke", "red"], "Pass --from with --data, --revoke or --forbid"),
        (["status", "../../etc"], "There is no run"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_creates_no_run(arguments, message):
    result = invoke_cli(*arguments, "--json", exits=2)
    assert message in json.loads(result.stdout)["error"]
    assert len(result.stderr.splitlines()) == 1
    assert invoke_json("runs") == {"runs": []}


@pytest.mark.parametrize(
    ("variable", "message"),
    [("PREFECT_URL", "Prefect does not answer"), ("LABEL_STUDIO_URL", "Studio does not answer")],
)
def test_unavailable_service_is_an_error_without_fallback(idx_directory, variable, message):
    url = f"http://127.0.0.1:{programs.find_free_ports(1)[0]}"
    Path(".env").write_text(f"INTERP_{variable}={url}\r\nINTERP_LABEL_STUDIO_TOKEN=x", "utf-8-sig")
    failed = invoke_json(
        "train", TINY, "--data", idx_directory, "--reviewer", "label-studio", exits=1
    )
    assert message in failed["error"]
    assert invoke_json("runs") == {"runs": []}


@pytest.mark.parametrize("final_state", ["failed", "cancelled"])
def test_killed_or_cancelled_process_resumes_to_the_same_model(
    settings, idx_directory, final_state
):
    arguments = ["train", TINY, "--data", idx_directory, "--set", "layers.1.effort=6"]
    with subprocess.Popen([programs.INTERP, *arguments]) as process:
        run = programs.wait_until(lambda: Run.list_runs(settings))[0]
        programs.wait_until(lambda: run.has_record("layer-1/round-1/verdicts"))
        if final_state == "failed":
            process.kill()
        else:
            invoke_cli("cancel", run.id)
    assert invoke_json("status", run.id)["state"] == final_state

    for name, status in (("a", invoke_json("resume", run.id)), ("b", invoke_json(*arguments))):
        invoke_cli("export", status["run_id"], name)
    assert Path("a/model.safetensors").read_bytes() == Path("b/model.safetensors").read_bytes()
