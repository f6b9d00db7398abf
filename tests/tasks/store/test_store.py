"""The record store, on the filesystem and on MinIO."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from interp_core.errors import ServiceError
from tasks.runs.run import open_store
from tasks.settings import Settings
from tasks.store.record_store import StoreError


class Note(BaseModel):
    text: str


@pytest.fixture(params=["folder", "minio"])
def store(request):
    if request.param == "folder":
        return open_store(Settings())
    access = request.getfixturevalue("minio")
    return open_store(Settings(store=f"s3://bucket/{secrets.token_hex(4)}", **access))


def commit_and_read_manifest(store):
    store.commit_record("good", Note(text="first"), {"file": b"content"})
    return json.loads(store.objects.get_object("good/record.json"))


def test_record_round_trips_with_its_files(store):
    assert store.find_record("a/b", Note) is None
    assert store.commit_record(
        "a/b", Note(text="héllo"), {"empty": b"", "bytes": bytes(range(256))}
    )
    record = store.read_record("a/b", Note)
    assert record.body.text == "héllo"
    assert record.read_files("empty", "bytes") == {"empty": b"", "bytes": bytes(range(256))}


def test_one_of_eight_concurrent_commits_succeeds(store):
    def commit_attempt(number):
        return store.commit_record("step", Note(text=str(number)), {"file": str(number).encode()})

    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(commit_attempt, range(8)))
    record = store.read_record("step", Note)
    assert results.count(True) == 1
    assert record.body.text == record.read_file("file").decode() == str(results.index(True))


def test_files_of_a_crashed_attempt_are_not_a_record(store):
    store.objects.create_object("step/attempt-dead/file", b"half")
    assert not store.has_record("step")
    assert store.commit_record("step", Note(text=""), {"file": b"whole"})
    assert store.read_record("step", Note).read_file("file") == b"whole"


def test_children_are_the_names_directly_below(store):
    for key in ("runs/b/deep/file", "runs/a/file", "runs/c", "runs-other/d"):
        store.objects.create_object(key, b"")
    assert store.objects.list_children("runs") == ["a", "b", "c"]
    assert store.objects.list_children("nothing") == []


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 2}, "newer version"), ({"body": {"text": "forged"}}, "damaged")],
)
def test_invalid_manifest_is_rejected(store, change, message):
    store.objects.create_object(
        "bad/record.json", json.dumps(commit_and_read_manifest(store) | change).encode()
    )
    with pytest.raises(StoreError, match=message):
        store.read_record("bad", Note)


def test_modified_file_is_rejected(store):
    manifest = commit_and_read_manifest(store)
    store.objects.create_object("bad/record.json", json.dumps(manifest).encode())
    store.objects.create_object(f"bad/{manifest['attempt']}/file", b"Content")
    with pytest.raises(StoreError, match="damaged"):
        store.read_record("bad", Note).read_file("file")


def test_wrong_secret_key_error_omits_the_key(minio):
    store = open_store(Settings(store="s3://bucket", **minio | {"s3_secret_key": "hush-hush"}))
    with pytest.raises(ServiceError, match="INTERP_S3_") as raised:
        store.has_record("anything")
    assert "hush-hush" not in str(raised.value)
