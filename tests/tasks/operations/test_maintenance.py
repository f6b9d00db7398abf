"""Cleaning, checking and copying a store, and opening one that an earlier version wrote."""

import os
import time
from pathlib import Path

import pytest

from flows import control
from tasks.datasets.ingestion import create_run
from tasks.runs.records import Event
from tasks.runs.run import Run
from tests import builders
from tests.fixtures.archive import unpack_format_1
from tests.programs import find_free_ports, invoke_json


@pytest.fixture
def stored(home):
    """Two runs of images, of which the newer inherits from the older, and three of a table."""
    unpack_format_1(home)
    return {entry["name"]: entry["run_id"] for entry in invoke_json("runs")["runs"]}


def backdate_files(directory):
    for path in Path(directory).rglob("*"):
        os.utime(path, (time.time() - 2 * 86400,) * 2)


def test_cleaning_takes_what_is_lost_and_leaves_what_is_needed(
    home, stored, settings, idx_directory
):
    abandoned, working = (
        create_run(settings, builders.build_config(), str(idx_directory)) for _ in range(2)
    )
    working.append_event(Event(state="running", process=control.describe_current_process()))
    run = Run.from_id(settings, stored["first"])
    run.store.objects.create_object(
        old := run.build_key("models/ours/attempt-00000000000a/weights"), b"old"
    )
    invoke_json("data", "add", home / "bars.npz", "--name", "attempt-00000000000c")
    backdate_files(home)
    run.store.objects.create_object(
        fresh := run.build_key("models/ours/attempt-00000000000b/weights"), b"new"
    )

    assert (
        invoke_json("store", "clean", "--dry-run")["files"]
        == invoke_json("store", "clean")["files"]
        == 1
    )
    assert (run.store.objects.get_object(old), run.store.objects.get_object(fresh)) == (
        None,
        b"new",
    )
    cleaned = invoke_json("store", "clean", "--older-than", 0)
    assert cleaned["runs"] == sorted([abandoned.id, stored["unfinished"]])
    assert cleaned["kept"] == dict.fromkeys([working.id, stored["waiting"]], "it is under way")
    assert "has its concept" in invoke_json("store", "clean", "--run", run.id, exits=2)["error"]
    cleaned = invoke_json("store", "clean", "--run", stored["number"], "--older-than", 1)
    assert (len(cleaned["runs"]), len(cleaned["data"])) == (1, 1)
    for name in ("first", "second", "prototypes"):
        assert invoke_json("verify", stored[name])["verified"]


def test_a_copy_is_whole_may_be_repeated_and_spreads_no_damage(home, stored, monkeypatch):
    records = invoke_json("store", "check")["records"]
    weights = next((home / "store/runs" / stored["number"] / "models").rglob("*.safetensors"))
    whole = weights.read_bytes()
    weights.write_bytes(whole[::-1])
    first = invoke_json("store", "copy", "other/store", exits=1)
    assert (first["copied"], len(first["damaged"])) == (records - 1, 1)
    weights.write_bytes(whole)
    assert invoke_json("store", "copy", "other/store")["copied"] == 1
    monkeypatch.setenv("INTERP_HOME", "other")
    assert all(invoke_json("verify", stored[name])["verified"] for name in ("second", "number"))


def test_the_doctor_needs_no_service_and_names_one_that_is_down(monkeypatch):

    assert {c["name"] for c in invoke_json("doctor")["checks"] if c["passed"]} == {
        "disk",
        "store",
        "device",
    }
    monkeypatch.setenv("INTERP_PREFECT_URL", f"http://127.0.0.1:{find_free_ports(1)[0]}")
    (failed,) = [
        entry for entry in invoke_json("doctor", exits=1)["checks"] if entry["passed"] is False
    ]
    assert "interp up" in failed["detail"]
