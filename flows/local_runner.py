"""The in-process runner, which needs no Prefect server."""

import time
from collections.abc import Sequence

from flows.pipeline import Runner, StopRun, log
from interp_core.errors import InterpError, is_outage
from review.reviewer import PendingReview
from tasks.runs.records import Event
from tasks.runs.run import Run
from tasks.runs.status import describe_current_process
from tasks.runs.step_specs import Step, execute_and_commit_step

POLL_SECONDS = 2


class LocalRunner(Runner):
    """Executes steps sequentially in the calling process.

    Args:
        run: The run to execute.
        wait_for_review: Poll until a pending review completes. If false, raise StopRun instead.
        records_events: See `Runner`.
    """

    def __init__(
        self, run: Run, *, wait_for_review: bool = True, records_events: bool = True
    ) -> None:
        super().__init__(run, records_events=records_events)
        self._wait_for_review = wait_for_review
        self._logged_review: PendingReview | None = None

    def dispatch_steps(self, steps: Sequence[Step], attempt: int) -> list[str]:
        errors = []
        for step in steps:
            log.info("%s", step)
            try:
                execute_and_commit_step(self.run, step)
            except Exception as error:
                if isinstance(error, InterpError) or is_outage(error):
                    raise
                log.warning("%s failed", step, exc_info=attempt == 0)
                errors.append(f"{type(error).__name__}: {error}")
        self._logged_review = None
        return errors

    def wait_for_review(self, pending: PendingReview) -> None:
        if not self._wait_for_review:
            raise StopRun
        if pending != self._logged_review:
            log.info("Cards await review %s", pending.describe_location(self.run.id))
            self._logged_review = pending
        time.sleep(POLL_SECONDS)

    def attach_driver(self, event: Event) -> Event:
        if event.waiting and not self._wait_for_review:
            return event  # This process may live on, but it stops executing the run.
        return event.model_copy(update={"process": describe_current_process()})
