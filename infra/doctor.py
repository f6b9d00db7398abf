"""`interp doctor`: checks the services, credentials, work pools and device, and suggests fixes."""

import shutil
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx

from flows.orchestration.client import PrefectApiClient
from flows.orchestration.gpu_check import check_gpu
from flows.orchestration.recovery import AUTOMATION_NAME
from flows.orchestration.watcher import HEARTBEAT_VARIABLE
from interp_core.errors import InterpError, ServiceError
from tasks.operations.checks import CheckResult, SkipCheck, run_check
from tasks.runs.reviews import check_reviewer
from tasks.runs.run import open_store
from tasks.settings import Settings

MIN_FREE_BYTES = 2**30
PROVISION_HINT = "Run `docker compose run --rm provision`, or `interp down` and `interp up`."


def run_diagnostics(settings: Settings) -> list[CheckResult]:
    """Run all checks. One that does not apply to `settings` has `passed=None`."""
    client = PrefectApiClient(settings, check_health=False)
    prefect_checks: dict[str, Callable[[], str]] = {
        "deployments": partial(_check_deployments, client),
        "pool cpu": partial(_check_work_pool, client, "cpu"),
        "pool gpu": partial(_check_work_pool, client, "gpu"),
        "watcher": partial(_check_watcher, client),
    }
    checks = [
        run_check("disk", partial(_check_disk, settings)),
        run_check("store", partial(_check_store, settings)),
    ]
    if not settings.prefect_url:
        checks.append(
            CheckResult(
                name="prefect",
                passed=None,
                detail="INTERP_PREFECT_URL is unset; runs execute in-process.",
            )
        )
    else:
        checks.append(prefect := run_check("prefect", partial(_check_prefect, settings)))
        skipped = partial(CheckResult, passed=None, detail="It needs Prefect.")
        checks += [
            run_check(name, check) if prefect.passed else skipped(name=name)
            for name, check in prefect_checks.items()
        ]
    if not settings.label_studio_url:
        checks.append(
            CheckResult(
                name="label studio",
                passed=None,
                detail="INTERP_LABEL_STUDIO_URL is unset; run `interp up`.",
            )
        )
    else:
        checks.append(run_check("label studio", partial(_check_label_studio, settings)))
    checks.append(run_check("reports", partial(_check_report_server, settings)))
    return [*checks, run_check("device", partial(_check_device, settings))]


def _check_disk(settings: Settings) -> str:
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    free_bytes = {}
    for variable, directory in (("INTERP_HOME", settings.home), ("TMPDIR", tempfile.gettempdir())):
        with tempfile.TemporaryFile(dir=directory):
            free_bytes[variable] = shutil.disk_usage(directory).free
        if free_bytes[variable] < MIN_FREE_BYTES:
            raise InterpError(
                f"{directory} has {free_bytes[variable] >> 20} MiB free. Run `interp store clean`, "
                f"or point {variable} at a larger disk."
            )
    return ", ".join(f"{size >> 30} GiB free in {name}" for name, size in free_bytes.items()) + "."


def _check_store(settings: Settings) -> str:
    if not open_store(settings).is_write_once():
        raise InterpError("The store overwrites objects. Use an S3 that honours If-None-Match.")
    if settings.s3_endpoint and settings.store != "folder":
        bucket = "interp" if settings.store == "minio" else settings.store.split("/")[2]
        _require_authentication(
            "GET", f"{settings.s3_endpoint}/{bucket}", "Make the bucket private."
        )
    return f"{settings.store}: it reads, writes, and refuses to overwrite."


def _check_prefect(settings: Settings) -> str:
    PrefectApiClient(settings).list_tagged_flow_runs(state={"name": {"any_": ["Suspended"]}})
    _require_authentication(
        "POST",
        f"{settings.prefect_url}/api/flows/count",
        "Set PREFECT_SERVER_API_AUTH_STRING there.",
    )
    return f"{settings.prefect_url} accepts the password and rejects anonymous requests."


def _check_deployments(client: PrefectApiClient) -> str:
    from flows.orchestration.deployments import DEPLOYMENTS

    for flow, name, _ in DEPLOYMENTS:
        if not client.send_request("GET", f"deployments/name/{flow.name}/{name}"):
            raise InterpError(f"{flow.name}/{name} is missing. {PROVISION_HINT}")
    automations = client.send_request("POST", "automations/filter", json={})
    if not any(
        automation["name"] == AUTOMATION_NAME and automation["enabled"]
        for automation in automations
    ):
        raise InterpError(
            f"The automation that detects dead workers is missing or disabled. {PROVISION_HINT}"
        )
    return f"All {len(DEPLOYMENTS)} deployments and the automation exist."


def _check_work_pool(client: PrefectApiClient, name: str) -> str:
    if not (pool := client.send_request("GET", f"work_pools/{name}")):
        raise InterpError(f"The work pool {name} is missing. {PROVISION_HINT}")
    if pool["is_paused"]:
        raise InterpError(f"The work pool {name} is paused. Resume it in Prefect's UI.")
    workers = client.send_request("POST", f"work_pools/{name}/workers/filter", json={})
    if not (online := [worker["name"] for worker in workers if worker["status"] == "ONLINE"]):
        raise InterpError("No worker is online. See `docker compose ps`, or the stack's logs.")
    return f"Online: {'; '.join(online)}."


def _check_watcher(client: PrefectApiClient) -> str:
    heartbeat = client.send_request("GET", f"variables/name/{HEARTBEAT_VARIABLE}")
    if not heartbeat or datetime.now(UTC) - datetime.fromisoformat(heartbeat["value"]) > timedelta(
        minutes=1
    ):
        raise InterpError(
            "The watcher has sent no heartbeat for a minute, so no run will resume. "
            "Start it, and see its log."
        )
    return "It sent a heartbeat within the last minute."


def _check_label_studio(settings: Settings) -> str:
    check_reviewer(settings, "label-studio")
    _require_authentication(
        "GET", f"{settings.label_studio_url}/api/projects", "Check its reverse proxy."
    )
    links = f"Links go to {settings.label_studio_browser_url}."
    return f"{settings.label_studio_url} accepts the token and rejects anonymous requests. {links}"


def _check_report_server(settings: Settings) -> str:
    if not (url := settings.report_url):
        raise SkipCheck("INTERP_REPORT_URL is unset; reports are local files only.")
    _require_authentication("GET", url, "Check its reverse proxy.")
    login = settings.report_auth.get_secret_value() or settings.prefect_auth.get_secret_value()
    user, _, password = login.partition(":")
    try:
        status_code = httpx.get(url, auth=(user, password), timeout=60).status_code
    except httpx.HTTPError as error:
        raise ServiceError(f"{url} does not respond: {error}. See its log.") from error
    if status_code == httpx.codes.UNAUTHORIZED:
        raise InterpError(f"{url} rejects the login. Correct INTERP_REPORT_AUTH.")
    if status_code != httpx.codes.OK:
        raise ServiceError(f"{url} answers {status_code}. Open it in a browser for the reason.")
    links = f"Links go to {settings.report_browser_url}."
    return f"{url} accepts the login and rejects anonymous requests. {links}"


def _check_device(settings: Settings) -> str:
    import torch

    has_driver = shutil.which("nvidia-smi") is not None
    return (
        check_gpu(required=settings.requires_gpu or has_driver)
        or f"No GPU here; training would use {torch.get_num_threads()} threads of the CPU."
    )


def _require_authentication(method: str, url: str, hint: str) -> None:
    try:
        is_public = httpx.request(method, url).is_success
    except httpx.HTTPError as error:
        raise ServiceError(f"{url} does not respond: {error}. Check the URL.") from error
    if is_public:
        raise InterpError(f"{url} accepts requests without credentials. {hint}")
