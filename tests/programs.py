"""The real programs that tests use, and our own command as a user runs it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from typer.testing import CliRunner

from interp_cli.main import app

INTERP = str(Path(sys.executable).with_name("interp"))


def _find_executable(*names):
    result = next(filter(None, map(shutil.which, names)), None)
    return result and str(Path(result).absolute())


_MINIO = _find_executable(os.environ.get("INTERP_MINIO_BIN", "minio"))
_LABEL_STUDIO = _find_executable(os.environ.get("INTERP_LABEL_STUDIO_BIN", "label-studio"))


def _require_executable(path, reason):
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return path


def require_minio():
    return _require_executable(_MINIO, "No MinIO: install micromamba, or set INTERP_MINIO_BIN.")


def require_label_studio():
    return _require_executable(_LABEL_STUDIO, "No Label Studio: `make test` installs it.")


def require_ops_tool(name):
    """docker-compose, caddy, or one of Postgres's programs."""
    result = _find_executable(str(Path(os.environ.get("INTERP_OPS_BIN", ""), name)))
    return _require_executable(
        result, f"No {name}: install micromamba, or set INTERP_OPS_BIN to its folder."
    )


def require_chromium():
    result = _find_executable("chromium", "chromium-browser", "google-chrome")
    return _require_executable(result, "No Chromium on PATH: install it with your package manager.")


def find_free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in sockets]


def run_interp(*arguments, exits=0, env=None, program=INTERP):
    """The one JSON object that the command prints."""
    result = subprocess.run(
        [program, *map(str, arguments), "--json"],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=1200,  # The demo can take 10 minutes on a slow, busy core.
    )
    assert result.returncode == exits, result.stderr
    return json.loads(result.stdout)


def invoke_cli(*arguments, exits=0):
    """The command in this process, which is quicker."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result


def invoke_json(*arguments, exits=0):
    return json.loads(invoke_cli(*arguments, "--json", exits=exits).stdout)


def wait_until(condition, timeout=180):
    """Return the first truthy result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still nothing after {timeout} s"
        time.sleep(0.3)
    return result
