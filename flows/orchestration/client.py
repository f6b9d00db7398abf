"""A client for the Prefect server's API. It imports Prefect lazily, since that takes seconds."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from interp_core.errors import ServiceError
from tasks.runs.run import generate_run_id
from tasks.settings import Settings

if TYPE_CHECKING:
    import httpx
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas import FlowRun, State

POLL_SECONDS = 1
PAGE_SIZE = 100
UNFINISHED_STATE_FILTER = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "PAUSED"]}}
DEPLOYMENT_TAG = "interp"
"""Set on all our deployments, so that the watcher ignores other flow runs on a shared server."""
TOP_LEVEL_FILTER: dict[str, Any] = {"parent_task_run_id": {"is_null_": True}}


class FlowRunState(NamedTuple):
    """A flow run's state. The field names are keys of the API's state object."""

    type: str
    name: str
    message: str

    @property
    def is_final(self) -> bool:
        """CRASHED is not final, because the watcher restarts the flow run."""
        return self.type in ("COMPLETED", "FAILED", "CANCELLED")


@cache
def _get_http_client() -> httpx.Client:
    import httpx

    return httpx.Client(timeout=20, limits=httpx.Limits(keepalive_expiry=2))


def derive_run_id(flow_run: FlowRun) -> str:
    """Return the `run_id` parameter or, if there is none, an id stable across suspensions."""
    return flow_run.parameters.get("run_id") or generate_run_id(
        flow_run.expected_start_time or flow_run.created, flow_run.id.hex[-6:]
    )


def build_client_environment(settings: Settings) -> dict[str, str]:
    """Return the variables that Prefect reads on import. They bypass the user's Prefect profile."""
    return {
        "PREFECT_HOME": str(settings.home / "prefect"),
        "PREFECT_API_URL": f"{settings.prefect_url}/api",
        "PREFECT_UI_URL": settings.prefect_browser_url,
        "PREFECT_API_AUTH_STRING": settings.prefect_auth.get_secret_value(),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }


class PrefectApiClient:
    """Queries and changes flow runs. HTTP errors are raised as ServiceError.

    The constructor adds Prefect's client settings to `os.environ`.

    Args:
        settings: The server's URL and credentials.
        check_health: Fail immediately if the server is down. Prefect's own client would retry.
    """

    def __init__(self, settings: Settings, *, check_health: bool = True) -> None:
        self._settings = settings
        self._sdk_client: SyncPrefectClient | None = None
        if check_health:
            self.send_request("GET", "health")
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.environ.update(build_client_environment(settings))

    def send_request(self, method: str, route: str, **options: Any) -> Any:
        """Request /api/`route` without importing Prefect. Return the JSON body, or None on 404.

        `options` are passed to `httpx.Client.request`.
        """
        user, _, password = self._settings.prefect_auth.get_secret_value().partition(":")
        url = f"{self._settings.prefect_url}/api/{route}"
        with self._translate_errors():
            response = _get_http_client().request(
                method, url, auth=(user, password) if user else None, **options
            )
            if response.status_code == 404 and route != "health":
                return None
            return response.raise_for_status().content and response.json()

    def has_deployment(self, deployment: str) -> bool:
        return bool(self.send_request("GET", f"deployments/name/{deployment}"))

    def submit_flow_run(self, deployment: str, run_id: str, **parameters: Any) -> str:
        """Create a flow run of an existing `deployment` ("flow/name"), and return its id."""
        with self.open_sdk_client() as sdk_client:
            deployment_id = sdk_client.read_deployment_by_name(deployment).id
            flow_run = sdk_client.create_flow_run_from_deployment(
                deployment_id, parameters={"run_id": run_id, **parameters}, name=run_id
            )
        return str(flow_run.id)

    def get_flow_run_url(self, flow_run_id: str) -> str:
        """Return the URL of the flow run in the Prefect UI."""
        return f"{self._settings.prefect_browser_url}/runs/flow-run/{flow_run_id}"

    def get_flow_run_state(self, flow_run_id: str) -> FlowRunState | None:
        """Return the flow run's state without importing Prefect, or None for an unknown id."""
        flow_run = self.send_request("GET", f"flow_runs/{flow_run_id}")
        return (
            FlowRunState(*(flow_run["state"][key] or "" for key in FlowRunState._fields))
            if flow_run
            else None
        )

    def get_sdk_state(self, flow_run_id: str) -> State[Any] | None:
        """Return the flow run's state as Prefect's own type, or None for an unknown id."""
        matches = self.list_flow_runs(id={"any_": [flow_run_id]})
        return matches[0].state if matches else None

    def list_states_since_retry(self, flow_run_id: UUID) -> list[State[Any]]:
        """Return the flow run's states, oldest first, from its last manual retry or its creation.

        A manual retry, such as Retry in the UI, schedules a failed or cancelled flow run again.
        """
        with self.open_sdk_client() as sdk_client:
            states = sdk_client.read_flow_run_states(flow_run_id)
        retry_indices = [
            index
            for index, (previous, state) in enumerate(pairwise(states), start=1)
            if state.is_scheduled() and (previous.is_failed() or previous.is_cancelled())
        ]
        return states[max(retry_indices, default=0) :]

    def wait_until_finished(
        self, flow_run_id: str, *, stop_condition: Callable[[], bool] = lambda: False
    ) -> str:
        """Poll until the flow run ends or `stop_condition()` holds. Return its state message."""
        while (
            (state := self.get_flow_run_state(flow_run_id))
            and not state.is_final
            and not stop_condition()
        ):
            time.sleep(POLL_SECONDS)
        return state.message if state else "The flow run was deleted."

    def cancel_flow_runs(self, **filters: Any) -> None:
        """Cancel the matching flow runs that are unfinished or that the watcher would restart."""
        from prefect.states import Cancelled, Cancelling

        crashed = self.list_tagged_flow_runs(
            state={"type": {"any_": ["CRASHED"]}}, **TOP_LEVEL_FILTER, **filters
        )
        for flow_run in self.list_flow_runs(state=UNFINISHED_STATE_FILTER, **filters) + crashed:
            # Only a running flow run has a process that its worker must terminate.
            is_running = flow_run.state_type == "RUNNING"
            self.force_state(flow_run.id, Cancelling() if is_running else Cancelled())

    def cancel_with_steps(self, run_id: str, flow_run_id: str) -> None:
        """Cancel a run's top-level flow run, then its steps, which are tagged with `run_id`."""
        self.cancel_flow_runs(id={"any_": [flow_run_id]})
        self.cancel_flow_runs(tags={"all_": [run_id]})

    def mark_active_runs_crashed(self) -> None:
        """Mark pending and running flow runs as crashed. Call only while no worker is alive."""
        from prefect.states import Crashed

        for flow_run in self.list_tagged_flow_runs(
            state={"type": {"any_": ["PENDING", "RUNNING"]}}
        ):
            self.force_state(flow_run.id, Crashed(message="The stack went down."))

    def force_state(self, flow_run_id: UUID, state: State[Any]) -> None:
        """Set the flow run's state, bypassing Prefect's orchestration rules."""
        with self.open_sdk_client() as sdk_client:
            sdk_client.set_flow_run_state(flow_run_id, state, force=True)

    def set_variable(self, name: str, value: str) -> None:
        """Create or update a Prefect variable."""
        if self.send_request("PATCH", f"variables/name/{name}", json={"value": value}) is None:
            self.send_request("POST", "variables/", json={"name": name, "value": value})

    def list_tagged_flow_runs(self, **filters: Any) -> list[FlowRun]:
        """Return the matching flow runs that have our tag. A `tags` filter replaces that tag."""
        return self.list_flow_runs(**{"tags": {"all_": [DEPLOYMENT_TAG]}} | filters)

    def resume_flow_run(self, flow_run_id: UUID) -> None:
        with self.open_sdk_client() as sdk_client:
            sdk_client.resume_flow_run(flow_run_id)

    def list_flow_runs(self, **filters: Any) -> list[FlowRun]:
        """Return all flow runs that match `filters`, the fields of Prefect's FlowRunFilter."""
        from prefect.client.schemas.filters import FlowRunFilter

        flow_run_filter = FlowRunFilter.model_validate(filters)
        matches: list[FlowRun] = []
        with self.open_sdk_client() as sdk_client:
            while True:
                page = sdk_client.read_flow_runs(
                    flow_run_filter=flow_run_filter, offset=len(matches), limit=PAGE_SIZE
                )
                matches += page
                if len(page) < PAGE_SIZE:
                    return matches

    @contextmanager
    def open_sdk_client(self) -> Iterator[SyncPrefectClient]:
        """Yield Prefect's own client, and raise its HTTP errors as ServiceError."""
        from prefect.client.orchestration import SyncPrefectClient

        if self._sdk_client is None:
            auth = self._settings.prefect_auth.get_secret_value()
            self._sdk_client = SyncPrefectClient(
                f"{self._settings.prefect_url}/api", auth_string=auth or None
            )
        with self._translate_errors():
            yield self._sdk_client

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        import httpx

        url = self._settings.prefect_url
        try:
            yield
        except httpx.HTTPStatusError as error:
            status_code = error.response.status_code
            hint = "Check INTERP_PREFECT_AUTH." if status_code == 401 else "See the server's log."
            raise ServiceError(f"Prefect at {url} returned HTTP {status_code}. {hint}") from error
        except httpx.HTTPError as error:
            raise ServiceError(
                f"Prefect does not answer at {url}. Start it with `interp up`. To run without "
                "Prefect, run `interp down` and unset INTERP_PREFECT_URL."
            ) from error
