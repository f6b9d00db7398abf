"""A notification is delivered once through a real block, whichever write to the store fails."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from flows.orchestration import notifications as notifications_module
from flows.orchestration.notifications import send_due_notification
from interp_core.errors import ServiceError
from review.reviewer import PendingReview
from tasks.datasets.ingestion import create_run
from tasks.runs.records import RoundRecord
from tasks.runs.run import Run
from tests.builders import build_config
from tests.fault_proxy import Fault, run_fault_proxy

PENDING = PendingReview(project_id=1, url="http://127.0.0.1/cards")


def send_notification(run):
    """Use a thread: under Playwright's event loop, Prefect's calls would return coroutines."""
    with ThreadPoolExecutor(1) as executor:
        executor.submit(send_due_notification, run, PENDING).result()


@pytest.fixture
def proxy(settings):
    with run_fault_proxy(settings.s3_endpoint) as proxy:
        yield proxy


@pytest.fixture
def run(settings, proxy, idx_directory):
    config = build_config("review.notify=custom-webhook/inbox")
    run = create_run(settings, config, str(idx_directory))
    run.commit_record("layer-1/round-1/training", RoundRecord(cards=(), validation_accuracy=0))
    return Run.from_id(settings.model_copy(update={"s3_endpoint": proxy.url}), run.id)


def test_lost_response_neither_drops_nor_repeats_a_notification(run, proxy, notifications):
    proxy.faults += [Fault("PUT", "/claims/", None), Fault("PUT", "/notices/0/record", None)]
    for _ in range(2):
        send_notification(run)
    assert [fault.count for fault in proxy.faults] == [0, 0]
    assert [message["subject"] for message in notifications] == ["Cards to review"]


def test_notification_is_sent_after_its_claim_expires(run, proxy, notifications, monkeypatch):
    proxy.faults += [
        Fault("PUT", "/claims/", None, count=100),
        Fault("GET", "/claims/", 500, count=100),
    ]
    with pytest.raises(ServiceError):
        send_notification(run)
    proxy.faults.clear()
    send_notification(run)
    assert not notifications
    monkeypatch.setattr(notifications_module, "CLAIM_TIMEOUT", timedelta(0))
    for _ in range(2):
        send_notification(run)
    assert len(notifications) == 1
