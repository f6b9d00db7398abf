"""What the first release stored opens with the same metrics, report, predictions and verdicts."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fixtures.archive import unpack_format_1
from tests.programs import invoke_json

COMPLETED = ["first", "second", "two-layers", "image-prototypes", "prototypes", "table", "number"]
ADD_CONFIG_FIELD = """
import importlib.util, sys
spec = importlib.util.find_spec("interp_core.config")
source = open(spec.origin, encoding="utf-8").read()
header = "class ConfigSection(BaseModel):\\n"
assert header in source
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
exec(source.replace(header, header + "    added_later: int = 7\\n"), vars(module))
assert module.RunConfig.model_fields["evaluation"].default.budget.added_later == 7
import pytest
sys.exit(pytest.main(sys.argv[1:]))
"""


@pytest.fixture
def expected(home, monkeypatch):
    """The outputs of the first release, by run name."""
    unpack_format_1(home)
    monkeypatch.chdir(home)
    return json.loads(Path("expected.json").read_text())


def assert_contains(actual, expected, path=""):
    """Later versions may add keys. Floats may differ by the rounding of another CPU."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key}"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4), path
    else:
        assert actual == expected, path


@pytest.mark.parametrize("name", COMPLETED)
def test_completed_run_and_its_export_give_the_released_outputs(expected, name):
    outputs = expected["runs"][name]
    run_id = outputs["status"]["run_id"]
    status = invoke_json("status", run_id)
    assert_contains(status, outputs["status"])
    assert (
        hashlib.sha256(Path(status["report"]).read_bytes()).hexdigest() == outputs["report_sha256"]
    )
    for target in filter(None, (run_id, outputs["export"])):
        predictions = invoke_json("predict", target, outputs["input"])["predictions"]
        assert_contains(predictions, outputs["predictions"])
        explanations = invoke_json("explain", target, outputs["input"], "--row", 2)["explanations"]
        assert_contains(explanations, outputs["explanations"])
        verification = invoke_json("verify", target)
        results = {check["name"]: check["passed"] for check in verification["checks"]}
        assert verification["verified"]
        assert [results[name] for name in ("hashes", "verdicts", "certificates")] == [True] * 3


@pytest.mark.parametrize("name", ["first", "image-prototypes", "table", "number"])
def test_verify_recomputes_the_stored_certificates(expected, monkeypatch, name):
    monkeypatch.setattr("interp_core.verification.certificates.ROUNDING_TOLERANCE", float("inf"))
    outputs = expected["runs"][name]
    for target in (outputs["status"]["run_id"], outputs["export"]):
        checks = invoke_json("verify", target, exits=1)["checks"]
        assert [check["name"] for check in checks if check["passed"] is False] == ["certificates"]


def test_records_pool_and_waiting_run_are_intact(expected):
    assert invoke_json("store", "check")["damaged"] == []
    assert [concept["name"] for concept in invoke_json("concepts")["concepts"]] == expected["pool"]
    waiting_status = expected["runs"]["waiting"]["status"]
    assert waiting_status["state"] == "waiting_for_review"
    assert_contains(invoke_json("status", waiting_status["run_id"]), waiting_status)


def test_unfinished_run_resumes(expected):
    run_id = expected["runs"]["unfinished"]["status"]["run_id"]
    assert invoke_json("resume", run_id)["state"] == "completed"
    assert invoke_json("verify", run_id)["verified"]


def test_new_field_in_every_config_class_changes_nothing():
    arguments = [__file__, "-q", "-k", "released_outputs or intact", "--basetemp=inner"]
    result = subprocess.run(
        [sys.executable, "-c", ADD_CONFIG_FIELD, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{len(COMPLETED) + 1} passed" in result.stdout
