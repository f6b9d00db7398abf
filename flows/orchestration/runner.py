"""The Prefect runner: steps are child flow runs on work pools, and reviews suspend the parent."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import cast
from uuid import UUID, uuid4

import httpx
from prefect import get_run_logger, suspend_flow_run
from prefect.client.schemas import FlowRun
from prefect.deployments import run_deployment
from prefect.runtime import flow_run

from flows.orchestration import artifacts
from flows.orchestration.client import UNFINISHED_STATE_FILTER, PrefectApiClient
from flows.orchestration.recovery import MAX_CONSECUTIVE_CRASHES
from flows.pipeline import Runner, StopRun
from interp_core.errors import InterpError, ServiceError, is_outage
from review.reviewer import PendingReview
from tasks.runs.records import Event, RunState
from tasks.runs.step_specs import Step

MIN_POLL_SECONDS = 0.2
MAX_POLL_SECONDS = 5
MAX_BACKOFF_SECONDS = 60
PERMANENT_FAILURE_STATE = "Refused"
"""The state name of a step that failed with an error that a retry would repeat."""
OUTAGE_FAILURE_STATE = "Interrupted"
"""The state name of a step that failed because of an outage."""


def retry_with_backoff[T](
    operation: Callable[[], T], on_retry: Callable[[str], None] = lambda _: None
) -> T:
    """Return `operation()`, retrying without limit while a service is down or a disk is full.

    The delay grows exponentially up to MAX_BACKOFF_SECONDS, and resets after an attempt that ran
    for longer than that. `on_retry` receives a status message before every delay. Other errors
    propagate.
    """
    delay = 1.0
    while True:
        start_time = time.monotonic()
        try:
            return operation()
        except Exception as error:
            if not (is_outage(error) or isinstance(error, httpx.HTTPError)):
                raise
            is_new_outage = time.monotonic() - start_time > MAX_BACKOFF_SECONDS
            delay = 1 if is_new_outage else min(MAX_BACKOFF_SECONDS, 1.5 * delay)
            get_run_logger().warning("Retrying in %.0f s: %s", delay, error)
            on_retry(f"Waiting to retry: {error}")
            time.sleep(delay)


class PrefectRunner(Runner):
    """Executes the pipeline inside a Prefect flow run."""

    @cached_property
    def _client(self) -> PrefectApiClient:
        return PrefectApiClient(self.run.settings, check_health=False)

    def dispatch_steps(self, steps: Sequence[Step], attempt: int) -> list[str]:
        """A crash means a lost worker, so a crashed step restarts without using an attempt."""
        children = self._start_steps(steps)
        errors = []
        crash_counter = count(1)
        max_crashes = MAX_CONSECUTIVE_CRASHES * len(steps)
        start_time = time.monotonic()
        while children:
            elapsed = time.monotonic() - start_time
            time.sleep(min(MAX_POLL_SECONDS, max(MIN_POLL_SECONDS, elapsed / 100)))
            child_runs = self._client.list_flow_runs(id={"any_": list(children)})
            states = {child.id: child.state for child in child_runs}
            for child_id, step in list(children.items()):
                if (state := states.get(child_id)) and not state.is_final():
                    continue
                del children[child_id]
                if state is None or state.is_crashed():
                    if (
                        not self.run.has_record(step.record_name)
                        and next(crash_counter) < max_crashes
                    ):
                        children |= self._start_steps([step])
                    else:
                        reason = state.message if state else "the flow run was deleted"
                        errors.append(f"Crashed: {reason}")
                elif state.name in (PERMANENT_FAILURE_STATE, OUTAGE_FAILURE_STATE):
                    raise (InterpError if state.name == PERMANENT_FAILURE_STATE else ServiceError)(
                        state.message
                    )
                elif not state.is_completed():
                    errors.append(f"{state.name}: {state.message}")
        return errors

    def run_with_retry(self, operation: Callable[[], None]) -> None:
        def log_retry(message: str) -> None:
            with suppress(OSError, ServiceError):
                last_event = self.run.find_last_event()
                if last_event is None or last_event.message != message:
                    pending = last_event.waiting if last_event else None
                    Runner.report_state(self, "running", message, pending)

        with suppress(StopRun):
            retry_with_backoff(operation, log_retry)

    def wait_for_review(self, pending: PendingReview) -> None:
        # Prefect suspends only once per key, and a run may wait for the same round again.
        suspend_flow_run(timeout=None, key=uuid4().hex)

    def attach_driver(self, event: Event) -> Event:
        return event.model_copy(update={"flow_run_id": flow_run.id})

    def report_state(
        self, state: RunState, message: str, pending: PendingReview | None = None
    ) -> None:
        super().report_state(state, message, pending)
        get_run_logger().info("%s", message or state)
        if self._records_events:
            artifacts.publish_progress(self.run, state)
        if pending:
            artifacts.publish_review_link(self.run, pending, is_audit=not self._records_events)

    def was_retried_after(self, event: Event) -> bool:
        """Return whether this flow run was retried manually, as in the UI, after `event`."""
        first_state, *_ = self._client.list_states_since_retry(UUID(flow_run.id))
        return first_state.timestamp > event.at

    def _start_steps(self, steps: Sequence[Step]) -> dict[UUID, Step]:
        """Return the steps by flow run id, reusing flow runs still active from before a restart."""
        active_runs = self._client.list_flow_runs(
            tags={"all_": [self.run.id]}, state=UNFINISHED_STATE_FILTER
        )
        children = {}
        for step in steps:
            parameters = {"run_id": self.run.id, "step": step.model_dump()}
            child: object = next(
                (active for active in active_runs if active.parameters == parameters), None
            )
            child = child or run_deployment(
                f"step/{step.deployment}",
                parameters=parameters,
                flow_run_name=str(step),
                tags=[self.run.id],
                timeout=0,
                idempotency_key=uuid4().hex,
            )
            children[cast(FlowRun, child).id] = step
        return children
