"""Detect flow runs whose process has died, and restart them."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from flows.orchestration.client import (
    DEPLOYMENT_TAG,
    TOP_LEVEL_FILTER,
    PrefectApiClient,
    derive_run_id,
)
from interp_core.errors import InputError
from tasks.runs.run import Run
from tasks.settings import Settings

if TYPE_CHECKING:
    from prefect.client.schemas import FlowRun
    from prefect.events.schemas.automations import AutomationCore

AUTOMATION_NAME = "Interp: mark silent runs as crashed"
MAX_CONSECUTIVE_CRASHES = 10
"""The limit on crashes with no suspension in between. Beyond it, the run itself is the cause."""

log = logging.getLogger("interp.watcher")


def build_heartbeat_automation(settings: Settings) -> AutomationCore:
    """Build the automation that marks a flow run as crashed when its heartbeats stop.

    Any event within `settings.silence_seconds` satisfies the trigger, so a flow run that suspends
    or finishes is not affected.
    """
    from prefect.events.schemas.automations import AutomationCore

    trigger = {
        "type": "event",
        "posture": "Proactive",
        "match": {"prefect.resource.id": "prefect.flow-run.*"},
        "match_related": {"prefect.resource.id": f"prefect.tag.{DEPLOYMENT_TAG}"},
        "after": ["prefect.flow-run.heartbeat", "prefect.flow-run.Running"],
        "expect": ["prefect.flow-run.*"],
        "for_each": ["prefect.resource.id"],
        "threshold": 1,
        "within": settings.silence_seconds,
    }
    action = {
        "type": "change-flow-run-state",
        "state": "CRASHED",
        "message": "The flow run's heartbeat timed out.",
    }
    return AutomationCore.model_validate(
        {"name": AUTOMATION_NAME, "trigger": trigger, "actions": [action]}
    )


def recover_flow_runs(
    settings: Settings, client: PrefectApiClient, cancel_run: Callable[[Run], None]
) -> None:
    """Restart crashed top-level flow runs, and finalise those cancelled in Prefect.

    Crashed steps are not handled here, because their parent flow run restarts them.

    Args:
        settings: The store and the heartbeat timeout.
        client: The Prefect server's client.
        cancel_run: Called for a run whose current flow run was cancelled in Prefect.
    """
    from prefect.states import Cancelled, Crashed

    # These two states send no heartbeat, so the automation cannot detect that their worker died.
    cutoff_time = datetime.now(UTC) - timedelta(seconds=settings.silence_seconds)
    for flow_run in client.list_tagged_flow_runs(
        state={"type": {"any_": ["PENDING", "CANCELLING"]}}
    ):
        if flow_run.state and flow_run.state.timestamp < cutoff_time:
            crashed: Any = Crashed(message="The worker never started the flow run.")
            client.force_state(
                flow_run.id, Cancelled() if flow_run.state.is_cancelling() else crashed
            )
    for flow_run in client.list_tagged_flow_runs(
        state={"name": {"any_": ["Crashed", "Cancelled"]}}, **TOP_LEVEL_FILTER
    ):
        try:
            if flow_run.state_name == "Crashed":
                _restart_flow_run(client, flow_run)
            else:
                _finalise_cancellation(settings, client, flow_run, cancel_run)
        except Exception as error:  # An error in one flow run must not block the others.
            log.warning("Could not recover %s: %s", flow_run.name, error)


def _restart_flow_run(client: PrefectApiClient, flow_run: FlowRun) -> None:
    from prefect.states import AwaitingRetry, Cancelled, Failed

    history = [state.name for state in client.list_states_since_retry(flow_run.id)]
    resume_index = len(history) - history[::-1].index("Suspended") if "Suspended" in history else 0
    if {"Cancelling", "Cancelled"} & {*history}:  # A terminated process reports a crash.
        client.force_state(flow_run.id, Cancelled())
        return
    if history[resume_index:].count("Crashed") >= MAX_CONSECUTIVE_CRASHES:
        message = f"The flow run crashed {MAX_CONSECUTIVE_CRASHES} consecutive times."
        client.force_state(flow_run.id, Failed(message=message))
        return
    # Read the state again, since a concurrent watcher may already have restarted the flow run.
    if (state := client.get_sdk_state(str(flow_run.id))) and state.is_crashed():
        client.force_state(flow_run.id, AwaitingRetry(scheduled_time=datetime.now(UTC)))
        log.info("Restarted %s", flow_run.name)


def _finalise_cancellation(
    settings: Settings,
    client: PrefectApiClient,
    flow_run: FlowRun,
    cancel_run: Callable[[Run], None],
) -> None:
    """Give a cancellation in the Prefect UI the same effect as `interp cancel`."""
    from prefect.states import Cancelled

    client.cancel_flow_runs(parent_flow_run_id={"any_": [flow_run.id]})
    try:
        run = Run.from_id(settings, derive_run_id(flow_run))
        event = run.find_last_event()
    except InputError:  # The flow run was cancelled before it created its run.
        event = None
    if event and event.flow_run_id == str(flow_run.id) and event.state != "completed":
        cancel_run(run)
    client.force_state(flow_run.id, Cancelled(name="Withdrawn"))
