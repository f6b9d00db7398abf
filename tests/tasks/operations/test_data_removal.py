"""Removing runs and datasets from the store, with everything that was derived from them."""

import shutil
from pathlib import Path

import pytest

from tasks.runs.records import DataRecord, Event
from tasks.runs.run import Run
from tests.fixtures.archive import unpack_format_1
from tests.programs import invoke_json


@pytest.fixture
def run_ids(home, tmp_path):
    """The run ids of the format-1 store by name. The source files stay outside `home`."""
    unpack_format_1(tmp_path)
    home.mkdir()
    shutil.move(tmp_path / "store", home / "store")
    return {run["name"]: run["run_id"] for run in invoke_json("runs")["runs"]}


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def test_removed_run_takes_its_data_and_local_copies(home, settings, run_ids):
    run = Run.from_id(settings, run_ids["number"])
    data_name = run.data.name
    report = Path(invoke_json("status", run.id)["report"])
    page = Path(invoke_json("explain", run.id, "rows.csv", "--row", 1)["page"])
    record = run.store.read_record(f"data/{data_name}", DataRecord)
    cached = home / "cache" / record.checksums["train-values.npy"]
    cached.parent.mkdir(exist_ok=True)
    cached.write_bytes(record.read_file("train-values.npy"))

    files = list_files(home)
    assert invoke_json("store", "clean", "--run", run.id, "--dry-run")["data"] == [data_name]
    assert list_files(home) == files
    assert invoke_json("store", "clean", "--run", run.id)["data"] == [data_name]
    assert not any(path.exists() for path in (report, page, cached))
    assert not any(data_name.encode() in path.read_bytes() for path in list_files(home))
    assert invoke_json("verify", run_ids["table"])["verified"]


def test_data_in_use_is_retained_with_the_reason(settings, run_ids):
    data_name = Run.from_id(settings, run_ids["table"]).data.name
    result = invoke_json("store", "clean", "--run", run_ids["table"])
    assert (result["data"], list(result["kept"])) == ([], [data_name])
    assert "uses it" in invoke_json("store", "clean", "--data", "bars", exits=2)["error"]
    assert "no dataset" in invoke_json("store", "clean", "--data", "../runs", exits=2)["error"]


def test_removing_every_run_and_name_leaves_nothing(home, settings, run_ids):
    Run.from_id(settings, run_ids["waiting"]).append_event(Event(state="cancelled"))
    invoke_json("concepts", "show", "renamed")
    options = [f"--run={run_id}" for run_id in run_ids.values()]
    assert "--with-concepts" in invoke_json("store", "clean", *options, exits=2)["error"]
    (reason,) = invoke_json("store", "clean", *options, "--with-concepts")["kept"].values()
    assert "--data bars" in reason
    invoke_json("store", "clean", "--data", "bars")
    assert list_files(home) == []
