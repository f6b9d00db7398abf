"""A worker's health check and its GPU check. These need no running service."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from flows.orchestration.gpu_check import check_gpu
from interp_core.errors import InterpError
from tests import programs


@pytest.fixture
def alive_file(tmp_path, monkeypatch):
    monkeypatch.setenv("INTERP_ALIVE_FILE", str(tmp_path / "alive"))
    return tmp_path / "alive"


@pytest.fixture
def worker_environment(tmp_path):
    """Points a worker at a loopback port on which nothing listens."""
    (port,) = programs.find_free_ports(1)
    return os.environ | {
        "PREFECT_HOME": str(tmp_path),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_CLIENT_MAX_RETRIES": "0",
        "PREFECT_WORKER_QUERY_SECONDS": "0.1",
        "PYTHONUNBUFFERED": "1",
    }


def run_health_check():
    return subprocess.run([sys.executable, "-m", "infra.health"], capture_output=True, text=True)


def test_the_health_check_requires_a_recent_alive_file(alive_file):
    alive_file.touch()
    assert run_health_check().returncode == 0
    os.utime(alive_file, (0, time.time() - 300))
    assert "last reached Prefect 30" in run_health_check().stderr


def test_a_worker_that_has_never_reached_prefect_is_unhealthy(alive_file, worker_environment):
    alive_file.touch()  # as left by the previous process in a restarted container
    command = [sys.executable, "-m", "flows.orchestration.worker", "cpu"]
    environment = worker_environment | {"INTERP_ALIVE_FILE": str(alive_file)}
    with Path("log").open("w") as log:
        worker = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        programs.wait_until(lambda: "started!" in Path("log").read_text() or worker.poll())
        time.sleep(1)  # ten polling intervals
        result = run_health_check()
        assert worker.poll() is None, Path("log").read_text()
    finally:
        worker.terminate()
        worker.wait()
    assert (result.returncode, "has not reached Prefect" in result.stderr) == (1, True)


def test_a_worker_that_requires_a_gpu_exits_without_one(worker_environment):
    command = [sys.executable, "-m", "flows.orchestration.worker", "gpu"]
    environment = worker_environment | {"INTERP_REQUIRES_GPU": "true", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    assert "finds no GPU" in result.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="The kernel would succeed on this GPU.")
def test_a_gpu_that_is_listed_but_cannot_run_a_kernel_is_rejected(monkeypatch):
    assert check_gpu(required=False) is None
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(InterpError, match="could not run a kernel"):
        check_gpu(required=False)
