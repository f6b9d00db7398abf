"""The behaviour of AWS S3, injected by a proxy in front of a real MinIO."""

import secrets
from pathlib import Path

import pytest

from interp_core.data.ingestion_report import IngestionReport
from interp_core.errors import InputError, ServiceError
from tasks.datasets.sources import S3Source
from tasks.runs.records import Event
from tasks.runs.run import Run, open_store
from tasks.settings import Settings, load_settings
from tasks.store import s3
from tests.fault_proxy import Fault, run_fault_proxy


@pytest.fixture
def proxy(minio, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    monkeypatch.setattr(s3, "CONFLICT_RETRY_DELAYS", (0,) * len(s3.CONFLICT_RETRY_DELAYS))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(Path("aws-config").absolute()))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(Path("aws-credentials").absolute()))
    s3._get_client.cache_clear()
    with run_fault_proxy(minio["s3_endpoint"]) as proxy:
        yield proxy


@pytest.fixture
def settings(minio, proxy):
    store = f"s3://bucket/{secrets.token_hex(4)}"
    return Settings(store=store, **minio | {"s3_endpoint": proxy.url})


@pytest.fixture
def store(settings):
    return open_store(settings)


def write_aws_profiles(settings, *, valid_profile, invalid_profile):
    Path("aws-credentials").write_text(
        f"[{valid_profile}]\naws_access_key_id={settings.s3_access_key}\n"
        f"aws_secret_access_key={settings.s3_secret_key.get_secret_value()}\n"
        f"[{invalid_profile}]\naws_access_key_id=other\naws_secret_access_key=other\n"
    )


def test_409_is_retried(store, proxy):
    proxy.faults.append(Fault("PUT", "record.json", 409, count=3))
    assert store.commit_record("step", Event(state="running", message="first"))
    proxy.faults.append(Fault("PUT", "record.json", 409))
    assert not store.commit_record("step", Event(state="running", message="second"))
    assert store.read_record("step", Event).body.message == "first"
    assert [fault.count for fault in proxy.faults] == [0, 0]


@pytest.mark.parametrize("status", [409, 500, 503])
def test_persistent_error_is_an_outage(store, proxy, status):
    proxy.faults.append(Fault("PUT", "record.json", status, count=100))
    with pytest.raises(ServiceError):
        store.commit_record("step", Event(state="running"))
    assert not store.has_record("step")


@pytest.mark.parametrize("lost_count", [1, 100])
def test_lost_response_appends_a_record_once(settings, store, proxy, lost_count):
    proxy.faults.append(Fault("PUT", "changes/", None, count=lost_count))
    proxy.faults.append(Fault("PUT", "events/", None, count=lost_count))
    store.append_record("changes", Event(state="running"))
    run = Run(settings, store, "run")
    assert run.append_event(Event(state="running"))
    assert store.list_children("changes") == run.list_children("events") == ["000001"]
    assert all(fault.count < lost_count for fault in proxy.faults)


def test_lost_response_does_not_claim_the_record_of_another_writer(store, proxy):
    event = Event(state="running")
    assert store.commit_record("step", event)
    proxy.faults.append(Fault("PUT", "record.json", None))
    assert not store.commit_record("step", event)


def test_region_is_used_to_sign_requests(settings, proxy, monkeypatch):
    open_store(settings.model_copy(update={"s3_region": "eu-north-1"})).has_record("step")
    assert "/eu-north-1/s3/" in proxy.authorizations[-1]
    monkeypatch.setenv("INTERP_S3_REGION", "Europe (Stockholm)")
    with pytest.raises(InputError, match="INTERP_S3_REGION"):
        load_settings()


@pytest.mark.parametrize("data_profile", ["data", "missing"])
@pytest.mark.parametrize("has_keys", [True, False])
def test_store_ignores_aws_profile(settings, monkeypatch, data_profile, has_keys):
    write_aws_profiles(settings, valid_profile="default", invalid_profile="data")
    Path("aws-config").write_text("[profile data]\nuse_fips_endpoint=true\n")
    monkeypatch.setenv("AWS_PROFILE", data_profile)
    if not has_keys:
        settings = Settings(store=settings.store, s3_endpoint=settings.s3_endpoint)
    assert open_store(settings).commit_record("step", Event(state="running"))


def test_store_uses_its_own_profile(settings):
    write_aws_profiles(settings, valid_profile="store", invalid_profile="default")
    location = {"store": settings.store, "s3_endpoint": settings.s3_endpoint}
    assert open_store(Settings(**location, s3_profile="store")).is_write_once()
    with pytest.raises(ServiceError, match="missing"):
        open_store(Settings(**location, s3_profile="missing"))


@pytest.mark.parametrize(("method", "url_part"), [("GET", "list-type"), ("GET", "/rows.csv")])
@pytest.mark.parametrize(
    ("status", "error_type"),
    [(500, ServiceError), (503, ServiceError), (None, ServiceError), (403, InputError)],
)
def test_server_error_on_data_is_an_outage(
    settings, store, proxy, monkeypatch, method, url_part, status, error_type
):
    store.objects.create_object("data/rows.csv", b"a,b\n")
    write_aws_profiles(settings, valid_profile="data", invalid_profile="default")
    monkeypatch.setenv("AWS_PROFILE", "data")
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)

    def read_rows():
        with S3Source(f"{settings.store}/data").fetch_files(IngestionReport()) as directory:
            return (directory / "rows.csv").read_bytes()

    proxy.faults.append(Fault(method, url_part, status, count=100))
    with pytest.raises(error_type):
        read_rows()
    proxy.faults.clear()
    assert read_rows() == b"a,b\n"
