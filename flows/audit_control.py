"""Implements `interp audit`: in-process, or through Prefect if a server is configured."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from flows import control, pipeline
from flows.local_runner import LocalRunner
from flows.orchestration.client import UNFINISHED_STATE_FILTER, PrefectApiClient
from interp_core.errors import InputError, InterpError
from review.audit import AuditFindings, HitRate
from tasks.runs.audits import Audit, load_finished_audits
from tasks.runs.evaluations import Evaluation
from tasks.runs.review_state import load_accepted_concepts


class ConceptFinding(HitRate):
    card: str
    name: str


class AuditStatus(BaseModel):
    run_id: str
    state: Literal["waiting_for_review", "completed"]
    project_id: int | None = None
    url: str | None = None
    model: HitRate | None = None
    concepts: list[ConceptFinding] | None = None
    report: Path | None = None
    report_url: str | None = None


def run_audit(audit: Audit, *, wait: bool = True, close: bool = False) -> AuditStatus:
    """Start or resume an audit.

    Args:
        audit: The run and the audit's parameters.
        wait: Block until the audit completes. If false, return once its pairs are published.
        close: End the audit with the answers submitted so far.

    Raises:
        InputError: `close` is set and the audit has not been started.
        InterpError: The audit's flow run ended before the report was written.
    """
    run = audit.run
    if close:
        if not run.has_record(audit.step.record_name):
            raise InputError(
                f"Run {run.id} has no audit {audit.step.name} to close. "
                "Pass the --pairs, --budget and --seed that started the audit."
            )
        audit.advance_audit(closing=True)
    if run.settings.prefect_url:
        _run_with_prefect(audit, wait=wait or close)
    else:
        with suppress(pipeline.StopRun):
            pipeline.run_audit(LocalRunner(run, wait_for_review=wait, records_events=False), audit)
    if pending := audit.advance_audit():
        return AuditStatus(run_id=run.id, state="waiting_for_review", **dict(pending))
    return _build_completed_status(audit, load_finished_audits(run)[audit.step.name].findings)


def _run_with_prefect(audit: Audit, *, wait: bool) -> None:
    run = audit.run
    client = PrefectApiClient(run.settings)

    def is_report_written() -> bool:
        report = Evaluation(run, run.config.evaluation).report_step
        return audit.step.name in load_finished_audits(run) and run.has_record(report.record_name)

    if is_report_written():
        return
    name_filter = {"any_": [f"audit {run.id} {audit.step.name}"]}
    if active_flow_runs := client.list_flow_runs(name=name_filter, state=UNFINISHED_STATE_FILTER):
        flow_run_id = str(active_flow_runs[0].id)
    else:
        parameters = audit.step.model_dump(exclude={"kind"})
        flow_run_id = control.submit_deployment(client, "audit/finished-run", run, **parameters)
    client.wait_until_finished(
        flow_run_id, stop_condition=lambda: run.has_record(audit.step.record_name)
    )
    if run.has_record(audit.step.record_name) and (pending := audit.advance_audit()):
        if not wait:
            return
        pipeline.log.info("Pairs await review at %s", pending.url)
    reason = client.wait_until_finished(flow_run_id, stop_condition=is_report_written)
    if not is_report_written():
        raise InterpError(f"The audit did not finish: {reason} Run the command again.")


def _build_completed_status(audit: Audit, findings: AuditFindings) -> AuditStatus:
    concepts = load_accepted_concepts(audit.run)
    run_status = control.get_run_status(audit.run)
    return AuditStatus(
        run_id=audit.run.id,
        state="completed",
        model=findings.model,
        concepts=[
            ConceptFinding(card=concepts[index].card.id, name=concepts[index].name, **dict(rate))
            for index, rate in findings.concepts.items()
        ],
        report=run_status.report,
        report_url=run_status.report_url,
    )
