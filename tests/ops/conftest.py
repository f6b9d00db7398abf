"""One stack from the compose file, shared by all tests marked `faults`."""

import pytest

from flows.orchestration.client import PrefectApiClient
from tasks.settings import load_settings
from tests.ops.native import NativeStack


@pytest.fixture(scope="package")
def shared_stack():
    with NativeStack(INTERP_SILENCE_SECONDS=45, INTERP_CHECKPOINT_SECONDS=0.5) as stack:
        stack.start_all_services()
        stack.start_service("training-worker")
        stack.start_service("watcher")
        yield stack


@pytest.fixture
def compose_stack(shared_stack, monkeypatch):
    """Has two training workers and two watchers. Commands get the cpu worker's settings."""
    shared_stack.configure_client(monkeypatch)
    return shared_stack


@pytest.fixture
def settings(compose_stack):
    return load_settings()


@pytest.fixture
def server(settings):
    return PrefectApiClient(settings)
