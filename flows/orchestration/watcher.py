"""Resumes suspended flow runs whose cards all have verdicts, and restarts crashed ones.

It also records the answers that reviewers change after a model is finished.

The watcher's only state is a cache, so it may be killed at any time, and several may run at once.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple
from uuid import UUID

from flows import pipeline
from flows.orchestration.client import PrefectApiClient, derive_run_id
from flows.orchestration.notifications import send_due_notification
from flows.orchestration.recovery import recover_flow_runs
from interp_core.concepts.sign_off import SCRIPT_SOURCE
from review.label_studio.counts import ProjectCounts, list_project_counts
from review.label_studio.project import (
    connect_to_label_studio,
    list_projects,
)
from review.reviewer import PendingReview
from tasks.runs.audits import Audit
from tasks.runs.reviews import advance_review, get_label_studio_credentials, record_late_changes
from tasks.runs.run import Run, open_store
from tasks.runs.scripted_votes import count_submitted_votes
from tasks.runs.step_specs import SampleAuditPairs
from tasks.settings import Settings, load_settings
from tasks.store.record_store import StoreError

if TYPE_CHECKING:
    from prefect.client.schemas import FlowRun

POLL_SECONDS = 0.7
RECOVERY_INTERVAL_SECONDS = 4
FULL_CHECK_INTERVAL_SECONDS = 60
SKIP_CHECK_INTERVAL_SECONDS = 5
SCRIPT_CHECK_INTERVAL_SECONDS = 10
"""The longest delay after `interp close`, which ends a round without a new vote."""
HEARTBEAT_VARIABLE = "interp_watcher_last_seen"
"""The Prefect variable that holds the time of the last heartbeat, read by `interp doctor`."""

log = logging.getLogger("interp.watcher")


class _ProjectCheck(NamedTuple):
    """When a project's annotations were last read, and its counts just before."""

    project_id: int
    counts: ProjectCounts | None
    checked_at: float

    def is_current(self, counts_by_project: dict[int, ProjectCounts]) -> bool:
        counts = counts_by_project.get(self.project_id)
        if counts is None or counts != self.counts or not counts.open_task_count:
            return False
        interval = SKIP_CHECK_INTERVAL_SECONDS if counts.skip_count else FULL_CHECK_INTERVAL_SECONDS
        return time.monotonic() - self.checked_at < interval


class _ScriptCheck(NamedTuple):
    """When the votes of a run with the api reviewer were last read, and their count just before."""

    run: Run
    vote_count: int
    checked_at: float

    def is_current(self, vote_count: int) -> bool:
        age = time.monotonic() - self.checked_at
        return vote_count == self.vote_count and age < SCRIPT_CHECK_INTERVAL_SECONDS


@contextmanager
def _log_check_errors(flow_run: FlowRun) -> Iterator[None]:
    """An error in one flow run must not block the others."""
    try:
        yield
    except Exception as error:
        log.warning("Could not check %s: %s", flow_run.name, error)


class Watcher:
    def __init__(self, settings: Settings, client: PrefectApiClient) -> None:
        self._settings = settings
        self._client = client
        self._last_checks: dict[UUID | None, _ProjectCheck | _ScriptCheck] = {}
        """By the state id of a suspension."""
        self._unchecked_run_ids: list[str] = []

    def resume_reviewed_runs(self) -> None:
        """Resume the suspended flow runs that no longer have a pending review.

        One request lists the counts of all projects. A project with open cards is read in full only
        when its counts change or its check interval elapses. If Prefect ignores a resume request,
        the flow run is still suspended at the next call, which repeats the request.
        """
        suspended = self._client.list_tagged_flow_runs(state={"name": {"any_": ["Suspended"]}})
        self._last_checks = {
            flow_run.state_id: self._last_checks[flow_run.state_id]
            for flow_run in suspended
            if flow_run.state_id in self._last_checks
        }
        in_label_studio = []
        for flow_run in suspended:
            with _log_check_errors(flow_run):
                if run := self._find_scripted_run(flow_run):
                    self._check_scripted_review(run, flow_run)
                else:
                    in_label_studio.append(flow_run)
        if not in_label_studio:
            return
        with connect_to_label_studio(
            *get_label_studio_credentials(self._settings)
        ) as label_studio_client:
            counts_by_project = list_project_counts(label_studio_client)
        for flow_run in in_label_studio:
            last_check = self._last_checks.get(flow_run.state_id)
            if isinstance(last_check, _ProjectCheck) and last_check.is_current(counts_by_project):
                continue
            with _log_check_errors(flow_run):
                if (pending := self._resume_if_reviewed(flow_run)) and pending.project_id:
                    self._last_checks[flow_run.state_id] = _ProjectCheck(
                        pending.project_id,
                        counts_by_project.get(pending.project_id),
                        time.monotonic(),
                    )

    def check_next_sign_off(self) -> None:
        """Look for changed answers in one review project. Successive calls cycle through all."""
        if not self._settings.label_studio_url:
            return
        if not self._unchecked_run_ids:
            with connect_to_label_studio(*get_label_studio_credentials(self._settings)) as client:
                project_keys = [project.key for project in list_projects(client)]
            self._unchecked_run_ids = sorted(
                key.run_id for key in project_keys if key.kind == "Review"
            )
        if self._unchecked_run_ids:
            run_id = self._unchecked_run_ids.pop()
            record_late_changes(Run(self._settings, open_store(self._settings), run_id))

    def recover_and_heartbeat(self) -> None:
        """Recover crashed and cancelled flow runs, then record that the watcher is alive."""
        recover_flow_runs(self._settings, self._client, self._cancel_run)
        self._client.set_variable(HEARTBEAT_VARIABLE, datetime.now(UTC).isoformat())
        if self._settings.alive_file:
            self._settings.alive_file.touch()

    def _cancel_run(self, run: Run) -> None:
        pipeline.cancel_execution(run, self._client.cancel_with_steps)

    def _find_scripted_run(self, flow_run: FlowRun) -> Run | None:
        """Return the run of `flow_run` if it waits for the api reviewer."""
        last_check = self._last_checks.get(flow_run.state_id)
        if isinstance(last_check, _ScriptCheck):
            return last_check.run
        if last_check or "audit" in flow_run.tags:
            return None
        run = Run.from_id(self._settings, derive_run_id(flow_run))
        with suppress(StoreError):  # `_find_pending_review` handles a corrupt record.
            return run if run.config.review.reviewer == SCRIPT_SOURCE else None
        return None

    def _check_scripted_review(self, run: Run, flow_run: FlowRun) -> None:
        """Read the run's votes if their count has changed, or the check interval has elapsed."""
        check = _ScriptCheck(run, count_submitted_votes(run), time.monotonic())
        last_check = self._last_checks.get(flow_run.state_id)
        if isinstance(last_check, _ScriptCheck) and last_check.is_current(check.vote_count):
            return
        if self._resume_if_reviewed(flow_run):
            self._last_checks[flow_run.state_id] = check

    def _resume_if_reviewed(self, flow_run: FlowRun) -> PendingReview | None:
        """Return the pending review of `flow_run`, or resume it if there is none."""
        if (pending := self._find_pending_review(flow_run)) is None:
            self._client.resume_flow_run(flow_run.id)
            log.info("Resumed %s", flow_run.name)
        return pending

    def _find_pending_review(self, flow_run: FlowRun) -> PendingReview | None:
        try:
            return self._poll_review(Run.from_id(self._settings, derive_run_id(flow_run)), flow_run)
        except StoreError:
            return None  # The resumed flow reads the same corrupt record, and fails with its key.

    def _poll_review(self, run: Run, flow_run: FlowRun) -> PendingReview | None:
        if "audit" in flow_run.tags:
            options = {key: value for key, value in flow_run.parameters.items() if key != "run_id"}
            return Audit(run, SampleAuditPairs(**options)).advance_audit()
        event = run.find_last_event()
        # The flow is also resumed to exit after a cancellation, or to report a recreated project.
        if event is None or event.waiting is None or advance_review(run) != event.waiting:
            return None
        send_due_notification(run, event.waiting)
        return event.waiting


def run_watcher() -> None:
    """Poll until the process is killed."""
    settings = load_settings()
    watcher = Watcher(settings, PrefectApiClient(settings, check_health=False))
    last_recovery_time = 0.0
    last_errors: dict[str, str] = {}

    def run_job(description: str, job: Callable[[], None]) -> None:
        """Log an error only when it changes, so that an outage is logged once."""
        try:
            job()
            last_errors.pop(description, None)
        except Exception as error:
            if last_errors.get(description) != str(error):
                log.warning("Could not %s: %s", description, error)
            last_errors[description] = str(error)

    while True:
        run_job("check suspended flow runs", watcher.resume_reviewed_runs)
        if time.monotonic() - last_recovery_time > RECOVERY_INTERVAL_SECONDS:
            run_job("recover flow runs", watcher.recover_and_heartbeat)
            run_job("check for changed answers", watcher.check_next_sign_off)
            last_recovery_time = time.monotonic()
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    run_watcher()
