"""This module sorts last, so that it scans the output of all earlier fault tests."""

import json
import ssl

import httpx
import pytest
from dotenv import dotenv_values

from infra.new_secrets import SECRETS
from tasks.runs.run import open_store
from tests.programs import invoke_json

pytestmark = pytest.mark.faults


def test_no_secret_is_in_a_log_a_parameter_an_artifact_or_the_store(
    compose_stack, settings, server
):
    def dump_all(kind):
        items = []
        while page := server.send_request("POST", f"{kind}/filter", json={"offset": len(items)}):
            items += page
        assert items
        return json.dumps(items)

    invitation = invoke_json("reviewers")["invitation_url"]
    ssl_context = ssl.create_default_context(cafile=compose_stack.ca_file)
    httpx.get(invitation, verify=ssl_context).raise_for_status()
    objects = open_store(settings).objects
    texts = {name: compose_stack.read_log(name) for name in compose_stack.services}
    texts |= {kind: dump_all(kind) for kind in ("flow_runs", "logs", "artifacts", "deployments")}
    texts |= {
        entry.key: objects.get_object(entry.key).decode("latin-1")
        for entry in objects.list_objects("runs")
    }
    variables = dotenv_values(compose_stack.directory / ".env")
    secrets = {name: variables[f"INTERP_{name}"].rpartition(":")[2] for name in SECRETS}
    secrets["invitation"] = invitation.partition("token=")[2]
    assert not [
        (name, source)
        for name, secret in secrets.items()
        for source in texts
        if secret in texts[source]
    ]
