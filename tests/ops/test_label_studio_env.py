"""The pins of Label Studio's environment, and its installer."""

import re
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from infra import label_studio_env
from interp_core.errors import ServiceError
from tests import programs


def test_every_requirement_is_an_exact_pin():
    lines = label_studio_env.REQUIREMENTS_FILE.read_text().splitlines()
    pins = dict(re.fullmatch(r"([\w-]+)==([\w.]+)", line).groups() for line in lines)
    assert {"label-studio", *label_studio_env.SOURCE_ONLY_PACKAGES} <= pins.keys()


def test_the_environment_satisfies_every_dependency_but_the_bound_on_numpy():
    python = Path(programs.require_label_studio()).with_name("python")
    command = [find_uv_bin(), "pip", "check", "--python", python]
    output = subprocess.run(command, capture_output=True, text=True).stderr
    assert re.search(r"Checked \d{3} packages", output)
    assert set(re.findall(r"requires `([\w-]+)", output)) <= {"numpy"}


def test_a_failed_installation_is_explained_and_is_repeated(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    for _ in range(2):
        with pytest.raises(ServiceError, match=r"(?s)could not be installed.*network"):
            label_studio_env.install_label_studio(tmp_path / "a directory with spaces")
