"""One real stack for all the tests in this directory: MinIO, Prefect, workers and Label Studio."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from flows.orchestration.client import PrefectApiClient
from review.label_studio.project import connect_to_label_studio
from review.label_studio.reviewer import LabelStudioReviewer
from tasks.settings import load_settings
from tests import programs


@pytest.fixture(scope="package")
def stack(tmp_path_factory):
    """The JSON output of `interp up`, plus the stack's environment variables under "variables"."""
    variables = {
        "INTERP_HOME": str(tmp_path_factory.mktemp("stack") / "a home with 100% spaces"),
        "INTERP_STORE": "minio",
        "INTERP_MINIO_BIN": programs.require_minio(),
        "INTERP_LABEL_STUDIO_BIN": programs.require_label_studio(),
    }
    names = ("prefect", "label-studio", "minio")
    ports = programs.find_free_ports(3)
    options = [f"--{name}-port={port}" for name, port in zip(names, ports, strict=True)]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("shell"))
        try:
            yield programs.run_interp("up", *options, env=variables) | {"variables": variables}
        finally:
            programs.run_interp("down", env=variables)


@pytest.fixture(autouse=True)
def home(home, stack, monkeypatch):
    for name, value in stack["variables"].items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def label_studio(settings):
    token = settings.label_studio_token.get_secret_value()
    with connect_to_label_studio(settings.label_studio_url, token) as client:
        yield client


@pytest.fixture
def local_settings(settings, monkeypatch, tmp_path):
    """The stack's Label Studio with a new store and no Prefect, so runs execute in-process."""
    monkeypatch.setenv("INTERP_HOME", str(tmp_path / "local"))
    monkeypatch.setenv("INTERP_STORE", "folder")
    monkeypatch.setenv("INTERP_LABEL_STUDIO_URL", settings.label_studio_url)
    monkeypatch.setenv("INTERP_LABEL_STUDIO_TOKEN", settings.label_studio_token.get_secret_value())
    return load_settings()


@pytest.fixture
def reviewer(settings):
    token = settings.label_studio_token.get_secret_value()
    return LabelStudioReviewer(settings.label_studio_url, token, secrets.token_hex(4))


@pytest.fixture
def two_vote_reviewer(settings):
    token = settings.label_studio_token.get_secret_value()
    return LabelStudioReviewer(settings.label_studio_url, token, secrets.token_hex(4), votes=2)


@pytest.fixture
def notifications(server):
    """The messages that a Prefect webhook block named `inbox` posts to a server on loopback."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    with HTTPServer(("127.0.0.1", 0), Handler) as http, server.open_sdk_client() as client:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        CustomWebhookNotificationBlock(
            name="inbox",
            url=f"http://127.0.0.1:{http.server_port}",
            json_data={"subject": "{{subject}}", "body": "{{body}}"},
        ).save("inbox", overwrite=True, client=client, _sync=True)
        yield received
        http.shutdown()


@pytest.fixture
def server(settings):
    return PrefectApiClient(settings)
