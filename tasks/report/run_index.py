"""The entries of the report server's list of runs."""

from dataclasses import dataclass, field
from itertools import islice

from tasks.runs.evaluations import Evaluation
from tasks.runs.review_progress import describe_subject
from tasks.runs.run import Run
from tasks.runs.status import Status, build_run_status, get_current_event
from tasks.settings import Settings
from tasks.store import keys
from tasks.store.record_store import StoreError


@dataclass(frozen=True)
class RunEntry:
    run_id: str
    status: Status | None = None
    """None if the run's records are damaged."""
    subject: str = ""
    other_evaluations: list[Evaluation] = field(default_factory=list)
    """Those with a report, apart from the run's own."""


def list_run_entries(settings: Settings, offset: int, limit: int) -> tuple[list[RunEntry], bool]:
    """Return up to `limit` runs after the `offset` newest, and whether older ones exist."""
    runs = list(islice(Run.iterate_runs(settings), offset, offset + limit + 1))
    return [_build_entry(run) for run in runs[:limit]], len(runs) > limit


def _build_entry(run: Run) -> RunEntry:
    try:
        status = build_run_status(run, get_current_event(run), copy_report=False)
        return RunEntry(run.id, status, describe_subject(run), _list_other_evaluations(run))
    except StoreError:
        return RunEntry(run.id)


def _list_other_evaluations(run: Run) -> list[Evaluation]:
    evaluations = (
        Evaluation.from_store(run, name, baselines=baselines)
        for name in run.list_children(keys.EVALUATIONS_PREFIX)
        if run.has_record(keys.format_evaluation_record_name(name))
        for baselines in (False, True)
    )
    return [
        evaluation
        for evaluation in evaluations
        if not evaluation.is_default and evaluation.find_latest_report()
    ]
