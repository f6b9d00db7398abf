"""`interp up` and `interp down`: all services on this machine, managed by supervisor."""

import logging
import os
import shlex
import subprocess
import sys
import time
from configparser import ConfigParser
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
from pydantic import BaseModel

from flows.orchestration.client import PrefectApiClient
from infra.services import LABEL_STUDIO_USER
from infra.stack_settings import (
    assign_report_port,
    check_ports,
    get_ports,
    resolve_stack_settings,
    to_variables,
    write_env_file,
)
from interp_core.errors import InputError, ServiceError
from review.label_studio.members import get_invitation_url
from review.label_studio.project import connect_to_label_studio
from tasks.settings import Settings

START_TIMEOUT_SECONDS = 300
STOP_TIMEOUT_SECONDS = 40
SERVERS, WORKERS = "servers", "workers"
"""One supervisor per group, so that workers start after the servers and stop before them."""

log = logging.getLogger("interp")


class Stack(BaseModel):
    prefect_url: str
    label_studio_url: str
    label_studio_user: str
    invitation_url: str
    report_url: str
    minio_url: str | None
    env_file: Path
    logs: Path


def start_stack(settings: Settings) -> Stack:
    """Start the stack unless it is running, and return its URLs and paths.

    Raises:
        InputError: A port is in use, or the settings conflict with the stack's.
        ServiceError: A service did not start. The others are then stopped.
    """
    if settings.env_file.exists() and all(
        _find_supervisor(settings, group) for group in (SERVERS, WORKERS)
    ):
        running_settings = Settings(_env_file=settings.env_file)
        if get_ports(running_settings) != get_ports(settings):
            raise InputError("The stack is up with other ports or store. Run `interp down` first.")
        return _describe_stack(running_settings)
    _stop_services(settings)
    check_ports(settings)
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in ("stack", "stack/logs", "prefect", "label-studio", "minio"):
        (settings.home / name).mkdir(mode=0o700, exist_ok=True)
    settings = resolve_stack_settings(assign_report_port(settings))
    try:
        _start_services(settings)
        stack = _describe_stack(settings)
    except BaseException:
        _stop_services(settings)
        raise
    write_env_file(settings.env_file, _select_client_variables(settings))
    return stack


def stop_stack(settings: Settings) -> bool:
    """Stop the stack and keep its data. Return whether it was running."""
    was_running = _stop_services(settings)
    settings.env_file.unlink(missing_ok=True)
    return was_running


def _select_client_variables(settings: Settings) -> dict[str, str]:
    """INTERP_STORE is left out, so that starting a stack never hides earlier runs."""
    s3_suffixes = ("_ENDPOINT", "_KEY") if settings.store == "minio" else ()
    suffixes = ("_URL", "_AUTH", "_TOKEN", "STUDIO_PASSWORD", "_PORT", "_ADDRESS", *s3_suffixes)
    variables = to_variables(settings)
    return {name: value for name, value in variables.items() if name.endswith(suffixes)}


def _start_services(settings: Settings) -> None:
    health_urls = {
        "prefect": f"{settings.prefect_url}/api/health",
        "label-studio": f"{settings.label_studio_url}/health",
        "reports": f"{settings.report_url}/health",
    }
    if settings.store == "minio":
        health_urls["minio"] = f"{settings.s3_endpoint}/minio/health/cluster"
    log.info("Starting %s", ", ".join(health_urls))
    _start_supervisor(settings, SERVERS, list(health_urls))
    _wait_until_healthy(settings, "prefect", health_urls.pop("prefect"))
    if "minio" in health_urls:
        _wait_until_healthy(settings, "minio", health_urls.pop("minio"))
    provision = [sys.executable, "-m", "infra.services", "provision"]
    _run_command(settings, "Provisioning", provision, os.environ | to_variables(settings))
    for name, url in health_urls.items():
        _wait_until_healthy(settings, name, url)
    PrefectApiClient(settings).mark_active_runs_crashed()
    _start_supervisor(settings, WORKERS, ["cpu-worker", "gpu-worker", "watcher"])


def _start_supervisor(settings: Settings, group: str, names: list[str]) -> None:
    """Secrets reach the services through the environment, not through the config file."""
    config = ConfigParser(interpolation=None)
    config["supervisord"] = {
        "logfile": f"logs/{group}.log",
        "pidfile": f"{group}.pid",
        "childlogdir": "logs",
        "umask": "077",
    }
    for name in names:
        command = shlex.join([sys.executable, "-m", "infra.services", name])
        config[f"program:{name}"] = {
            "command": command.replace("%", "%%"),
            "stdout_logfile": f"logs/{name}.log",
            "redirect_stderr": "true",
            "autorestart": "true",
            "startretries": "1000000",
            "killasgroup": "true",
            "stopwaitsecs": str(STOP_TIMEOUT_SECONDS),
        }
    with (path := settings.stack_directory / f"{group}.conf").open("w") as file:
        config.write(file)
    supervisord = [sys.executable, "-m", "supervisor.supervisord", "-c", str(path)]
    _run_command(
        settings, f"Starting the {group}", supervisord, os.environ | to_variables(settings)
    )


def _run_command(
    settings: Settings, purpose: str, command: list[str], variables: dict[str, str]
) -> None:
    result = subprocess.run(
        command, env=variables, cwd=settings.stack_directory, capture_output=True, text=True
    )
    if result.returncode:
        raise ServiceError(f"{purpose} failed: {result.stderr.strip()[-600:]}")


def _wait_until_healthy(settings: Settings, name: str, url: str) -> None:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    logs = settings.stack_directory / "logs"
    max_exit_count = _count_exits(logs, name) + 3
    while time.monotonic() < deadline and _count_exits(logs, name) < max_exit_count:
        with suppress(httpx.HTTPError):
            if httpx.get(url, trust_env=False).is_success:
                return
        time.sleep(0.5)
    raise ServiceError(f"{name} did not start. The reason is in {logs / name}.log.")


def _count_exits(logs: Path, name: str) -> int:
    return (logs / f"{SERVERS}.log").read_text().count(f"exited: {name} ")


def _describe_stack(settings: Settings) -> Stack:
    url = settings.label_studio_url
    with connect_to_label_studio(url, settings.label_studio_token.get_secret_value()) as client:
        invitation = get_invitation_url(client, settings.label_studio_browser_url)
    return Stack(
        prefect_url=settings.prefect_browser_url,
        label_studio_url=settings.label_studio_browser_url,
        label_studio_user=LABEL_STUDIO_USER,
        invitation_url=invitation,
        report_url=settings.report_browser_url,
        minio_url=settings.s3_endpoint if settings.store == "minio" else None,
        env_file=settings.env_file,
        logs=settings.stack_directory / "logs",
    )


def _find_supervisor(settings: Settings, group: str) -> psutil.Process | None:
    """After a reboot the stored PID may belong to any process, so the command line must match."""
    try:
        process = psutil.Process(int((settings.stack_directory / f"{group}.pid").read_text()))
        return (
            process
            if str(settings.stack_directory / f"{group}.conf") in process.cmdline()
            else None
        )
    except OSError, ValueError, psutil.Error:
        return None


def _stop_services(settings: Settings) -> bool:
    supervisors = [
        process for group in (WORKERS, SERVERS) if (process := _find_supervisor(settings, group))
    ]
    for supervisor in supervisors:
        process_tree = [supervisor, *supervisor.children(recursive=True)]
        supervisor.terminate()
        deadline = time.monotonic() + 3 * STOP_TIMEOUT_SECONDS
        while _is_alive(supervisor) and time.monotonic() < deadline:
            time.sleep(0.2)
        # A flow run's process is in its own session, and can outlive its worker.
        for process in process_tree:
            with suppress(psutil.Error):
                process.kill()
    return bool(supervisors)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
