"""Listing, cleaning and copying a store that has damaged records."""

import errno
import os
import secrets
import shutil
import time
from pathlib import Path

import pytest

from tasks.runs.evaluations import resolve_run_reference
from tasks.runs.records import Event
from tasks.runs.run import open_store
from tasks.settings import Settings
from tasks.store.copy import copy_store
from tasks.store.filesystem import FilesystemObjectStore
from tests.fixtures.archive import unpack_format_1
from tests.programs import invoke_cli, invoke_json


@pytest.fixture
def run_ids(home):
    """The ids of the stored runs by name, newest first."""
    unpack_format_1(home)
    return {run["name"]: run["run_id"] for run in invoke_json("runs")["runs"]}


def list_files(directory):
    return {path for path in directory.rglob("*") if path.is_file()}


def test_listing_writes_nothing_and_matches_status(home, run_ids):
    files = list_files(home)
    runs = invoke_json("runs")["runs"]
    assert list_files(home) == files
    assert not (home / "reports").exists()
    assert [run["created"] for run in runs] == sorted(run["created"] for run in runs)[::-1]
    for run in runs:
        status = invoke_json("status", run["run_id"])
        if run["state"] == "completed":
            assert Path(run.pop("report")).read_bytes() == Path(status.pop("report")).read_bytes()
        assert run == status


def test_limit_reads_only_the_newest_runs(run_ids, monkeypatch):
    read_keys = []
    get_object = FilesystemObjectStore.get_object
    monkeypatch.setattr(
        FilesystemObjectStore,
        "get_object",
        lambda self, key: read_keys.append(key) or get_object(self, key),
    )
    newest_ids = list(run_ids.values())[:2]
    assert [run["run_id"] for run in invoke_json("runs", "--limit", 2)["runs"]] == newest_ids
    assert {key.split("/")[1] for key in read_keys} == set(newest_ids)
    invoke_cli("runs", "--limit", 0, exits=2)


def test_read_only_home_gives_a_usable_report(home, run_ids, monkeypatch, tmp_path):
    make_directory = Path.mkdir

    def refuse_in_home(path, *arguments, **options):  # File permissions do not apply to root.
        if path.is_relative_to(home):
            raise OSError(errno.EROFS, "Read-only file system")
        make_directory(path, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", refuse_in_home)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert len(invoke_json("runs")["runs"]) == len(run_ids)
    assert "<html" in Path(invoke_json("status", run_ids["first"])["report"]).read_text()


@pytest.mark.parametrize("record", ["run", "data", "events/*", "layer-1/round-1/verdicts"])
def test_damaged_run_hides_no_other_and_can_be_removed(home, settings, run_ids, record):
    damaged_id = run_ids.pop("number")
    max((home / "store/runs" / damaged_id).glob(f"{record}/record.json")).write_text("{")
    listing = invoke_json("runs")
    assert [run["run_id"] for run in listing["runs"]] == list(run_ids.values())
    assert [run["run_id"] for run in listing["damaged"]] == [damaged_id]
    assert f"store clean --run {damaged_id}" in invoke_cli("runs").stdout
    assert resolve_run_reference(settings, "latest:first").id == run_ids["first"]

    assert invoke_json("store", "clean", "--run", damaged_id)["runs"] == [damaged_id]
    assert "damaged" not in invoke_json("runs")
    assert invoke_json("store", "check")["damaged"] == []


def test_cleaning_keeps_what_a_damaged_run_may_need(home, run_ids):
    run_directory = home / "store/runs" / run_ids["number"]
    shutil.copytree(run_directory, "backup")
    for manifest in run_directory.rglob("record.json"):
        manifest.write_text("")
    for path in list_files(home):
        os.utime(path, (time.time() - 2 * 86400,) * 2)
    assert run_ids["number"] not in invoke_json("store", "clean", "--older-than", 0)["runs"]
    error = invoke_json("store", "clean", "--run", run_ids["prototypes"], exits=2)["error"]
    assert f"{run_ids['number']} is damaged" in error

    for manifest in Path("backup").rglob("record.json"):
        shutil.copy(manifest, run_directory / manifest.relative_to("backup"))
    assert invoke_json("verify", run_ids["number"])["verified"]


@pytest.fixture(params=["folder", "minio"])
def backup(request):
    if request.param == "folder":
        return open_store(Settings(), "backup")
    access = request.getfixturevalue("minio")
    return open_store(Settings(store=f"s3://bucket/{secrets.token_hex(4)}", **access))


@pytest.fixture
def source(settings):
    store = open_store(settings)
    store.commit_record("step", Event(state="running"), {"file": b"content"})
    return store


def replace_object(store, key, content):
    store.objects.delete_objects([key])
    if content is not None:
        store.objects.create_object(key, content)


@pytest.mark.parametrize("content", [None, b"Content"])
@pytest.mark.parametrize("has_manifest", [True, False])
def test_copy_repairs_a_damaged_file_in_the_target(source, backup, content, has_manifest):
    copy_store(source, backup)
    replace_object(backup, f"{source.read_record('step', Event).attempt_prefix}/file", content)
    if not has_manifest:
        replace_object(backup, "step/record.json", None)
    result = copy_store(source, backup)
    assert (result.present, result.repaired) == (0, ["step"] if has_manifest else [])
    assert backup.verify_records("") == (1, [])
    assert copy_store(source, backup).present == 1


def test_copy_reports_damage_that_it_cannot_repair(source, backup):
    copy_store(source, backup)
    for store in (source, backup):
        replace_object(store, f"{store.read_record('step', Event).attempt_prefix}/file", b"")
    result = copy_store(source, backup)
    assert (result.present, len(result.damaged)) == (0, 1)
    replace_object(backup, "step/record.json", b"{")
    (message,) = copy_store(source, backup).damaged
    assert message.startswith("In the target: step/record.json")
