"""The status of a run, as the commands print it."""

import socket
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel

from interp_core.config import ReviewerName
from interp_core.evaluation.corruption_metrics import CertifiedAccuracy, CorruptionMetrics
from interp_core.evaluation.metrics import (
    ExplanationMetrics,
    NumericRobustness,
    NumericSummary,
    Robustness,
    Scores,
    Summary,
)
from interp_core.evaluation.reliance import ForbiddenConcept
from interp_core.evaluation.rule_summary import NamedTerm
from review.changes import ChangedAnswer
from review.verdicts import Verdict
from tasks.runs.acceptance import Acceptance, assess_acceptance
from tasks.runs.audits import load_finished_audits
from tasks.runs.evaluations import Evaluation
from tasks.runs.late_changes import annotate_report, describe_withdrawal, list_changed_answers
from tasks.runs.records import (
    REPORT_FILE,
    DataChange,
    Event,
    ModelName,
    Process,
    RoundRecord,
    RunState,
)
from tasks.runs.review_state import load_review_states
from tasks.runs.reviews import find_pending_round
from tasks.runs.run import Run
from tasks.store import keys
from tasks.store.filesystem import FilesystemObjectStore
from tasks.store.record_store import Record


class ReviewStatus(BaseModel):
    reviewer: ReviewerName
    cards: int
    accepted: int
    reused: int
    project_id: int | None = None
    url: str | None = None
    sign_off_withdrawn: bool = False
    changed_answers: list[ChangedAnswer] | None = None
    """The answers that reviewers changed after the model was finished."""


class ExplanationStatus(ExplanationMetrics):
    overlap: float
    distinct: int


class Status(Scores):
    run_id: str
    name: str
    family: str
    data: str
    target: str | None
    task: str
    created: datetime
    state: RunState
    message: str
    review: ReviewStatus
    parent: str | None = None
    update: DataChange | None = None
    report: Path | None = None
    report_url: str | None = None
    acceptance: Acceptance | None = None
    unconstrained: Scores | None = None
    logistic_regression: Scores | None = None
    random_directions: Scores | None = None
    robustness: Sequence[Robustness | NumericRobustness] | None = None
    corruptions: list[CorruptionMetrics] | None = None
    certified_corruptions: list[CertifiedAccuracy] | None = None
    warnings: list[str] | None = None
    explanations: ExplanationStatus | None = None
    rules: dict[str, tuple[NamedTerm, ...]] | None = None
    top_k_fraction: float | None = None
    """The mean fraction of a rule's sum that the concepts in an explanation carry."""
    baselines: dict[ModelName, Summary | NumericSummary] | None = None
    forbidden: tuple[ForbiddenConcept, ...] | None = None

    def get_robustness(self, eps: float) -> Robustness:
        """Return a classifier's robustness metrics at `eps`, which must be an evaluated radius."""
        return next(
            metrics
            for metrics in self.robustness or ()
            if isinstance(metrics, Robustness) and metrics.eps == eps
        )

    def to_json_dict(self) -> dict[str, Any]:
        """Serialise without the None fields, but keep unavailable metrics and criteria as null."""
        fields = self.model_dump(mode="json", exclude_none=True)
        for row in fields.get("robustness", ()):
            row |= {key: row.get(key) for key in ("attacked", "certified", "explanation_certified")}
        if self.acceptance:
            fields["acceptance"] = self.acceptance.model_dump()
        return fields


def describe_current_process() -> Process:
    os_process = psutil.Process()
    return Process(host=socket.gethostname(), pid=os_process.pid, started=os_process.create_time())


def find_live_process(process: Process) -> psutil.Process | None:
    """Return the OS process, or None if it is remote, has exited, or its PID was reused."""
    try:
        os_process = psutil.Process(process.pid)
        is_same_process = (
            process.host == socket.gethostname()
            and abs(os_process.create_time() - process.started) < 2
        )
        is_live = is_same_process and os_process.status() != psutil.STATUS_ZOMBIE
        return os_process if is_live else None
    except psutil.Error:
        return None


def get_current_event(run: Run) -> Event:
    """Return the last event, or a `failed` event if there is none or its local process exited."""
    event = run.find_last_event()
    if event is None:
        return Event(state="failed", message="The run never started.")
    process = event.process if event.state == "running" else None
    if process and process.host == socket.gethostname() and not find_live_process(process):
        return Event(state="failed", message=f"The run's process exited during: {event.message}.")
    return event


def build_run_status(
    run: Run, event: Event, evaluation: Evaluation | None = None, *, copy_report: bool = True
) -> Status:
    """Return the status of `run` as of `event`.

    If `evaluation` (by default the run's own) has a report, the state is `completed`, the metrics
    are included, and the HTML report is copied to `INTERP_HOME/reports`. With `copy_report=False`
    that happens only if it must show changed answers; otherwise `report` is the store's own file,
    or None if the store is remote.
    """
    evaluation = evaluation or Evaluation(run, run.config.evaluation)
    review_states = load_review_states(run)
    concepts = [concept for review_state in review_states for concept in review_state.concepts]
    changed_answers = list_changed_answers(run.store, review_states)
    withdrawal = describe_withdrawal(changed_answers)
    update = run.record.update

    def is_reused(verdict: Verdict) -> bool:
        is_copied = update and verdict.card.round < update.round_counts[verdict.card.layer]
        return bool(verdict.inherited or is_copied)

    review = ReviewStatus(
        reviewer=run.config.review.reviewer,
        cards=sum(
            not is_reused(verdict)
            for state in review_states
            for verdict in (*state.discarded_verdicts, *state.verdicts)
        ),
        reused=sum(map(is_reused, concepts)),
        accepted=len(concepts),
        sign_off_withdrawn=bool(withdrawal),
        changed_answers=changed_answers or None,
        **(event.waiting.model_dump() if event.waiting else {}),
    )
    if event.state != "completed" and (round_name := find_pending_round(run)):
        record_name = keys.format_round_record_name(round_name, "training")
        review.cards += len(run.read_record(record_name, RoundRecord).body.cards)
    status = Status(
        run_id=run.id,
        name=run.config.name,
        family=run.config.family,
        data=evaluation.data.name,
        target=run.data.account.target or None,
        task=run.data.account.task,
        created=run.record.at,
        state=event.state,
        message=event.message,
        review=review,
        parent=run.record.parent,
        update=update,
    )
    if latest_report := evaluation.find_latest_report():
        step, report = latest_report
        summary = report.body.summaries["ours"]
        status.state = "completed"
        status.message = withdrawal
        status = status.model_copy(update=dict(report.body.scores))
        status.report_url = evaluation.report_url
        audits = list(load_finished_audits(run).values()) if step.audits else []
        status.acceptance = assess_acceptance(
            run.config, report.body, concepts, audits, withdrawal=withdrawal
        )
        status.robustness = summary.robustness
        status.logistic_regression = report.body.logistic_regression
        status.random_directions = report.body.random_directions
        status.corruptions = report.body.corruptions or None
        status.certified_corruptions = report.body.certified_corruptions or None
        status.unconstrained = report.body.unconstrained
        status.forbidden = report.body.forbidden or None
        if rule_summary := report.body.rules:
            status.rules = rule_summary.rules
            status.top_k_fraction = rule_summary.top_k_fraction
        if isinstance(summary, Summary):
            status.accuracy = summary.accuracy
            status.warnings = summary.warnings
        if isinstance(summary, Summary) and summary.meaning:
            diversity = {"overlap": summary.overlap, "distinct": summary.distinct_explanations}
            status.explanations = ExplanationStatus.model_validate(
                dict(summary.meaning) | diversity
            )
        status.baselines = {
            model_name: baseline_summary
            for model_name, baseline_summary in report.body.summaries.items()
            if model_name != "ours"
        } or None
        if copy_report or changed_answers:
            status.report = _copy_report(run, step.record_name, report, changed_answers)
        else:
            object_key = keys.join_key(report.attempt_prefix, REPORT_FILE)
            status.report = run.store.objects.get_local_path(object_key)
    return status


def _copy_report(
    run: Run, record_name: str, report: Record[Any], changed_answers: Sequence[ChangedAnswer]
) -> Path:
    """Return the path of a current copy: in INTERP_HOME or, if that is read-only, in TMPDIR."""
    directory = run.settings.home / "reports"
    relative_path = f"{run.id}/{record_name.split('/', 1)[1].replace('/', '-')}.html"
    content = annotate_report(report.read_file(REPORT_FILE), changed_answers)
    copies = FilesystemObjectStore(directory)
    try:
        if (copied_content := copies.get_object(relative_path)) != content:
            copies.delete_objects([] if copied_content is None else [relative_path])
            copies.create_object(relative_path, content)
    except OSError:
        directory = Path(tempfile.mkdtemp(prefix="interp-report-"))
        FilesystemObjectStore(directory).create_object(relative_path, content)
    return directory / relative_path
