"""The statuses of all runs. Listing writes nothing, and one damaged run hides no other."""

from collections.abc import Iterator
from itertools import islice

from pydantic import BaseModel

from flows.control import resolve_event
from tasks.runs.run import Run
from tasks.runs.status import Status, build_run_status
from tasks.settings import Settings
from tasks.store.record_store import StoreError


class DamagedRun(BaseModel):
    run_id: str
    error: str


def iterate_run_statuses(
    settings: Settings, *, limit: int | None = None
) -> Iterator[Status | DamagedRun]:
    """Yield the status of the `limit` newest runs, or of all, newest first."""
    for run in islice(Run.iterate_runs(settings), limit):
        try:
            yield build_run_status(run, resolve_event(run), copy_report=False)
        except StoreError as error:
            yield DamagedRun(run_id=run.id, error=str(error))
