"""Prefect UI artifacts of a run. They render Markdown, so user-supplied text is escaped."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from uuid import UUID

from prefect import get_client
from prefect.artifacts import (
    create_link_artifact,
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.client.schemas.filters import ArtifactFilter
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run

from interp_core.evaluation.metrics import Summary
from review.reviewer import PendingReview
from tasks.report.templates import escape_markdown
from tasks.runs.audits import Audit, list_voters, load_finished_audits
from tasks.runs.evaluations import Evaluation
from tasks.runs.records import REPORT_FILE, RunState
from tasks.runs.review_state import load_accepted_concepts, load_review_states
from tasks.runs.run import Run
from tasks.runs.status import build_run_status, get_current_event
from tasks.runs.step_specs import FinishModel


def publish_progress(run: Run, state: RunState) -> None:
    """Create or update the current flow run's single progress artifact."""
    layers = load_review_states(run)
    stages_completed = [not layer.is_open for layer in layers]
    stages_completed += [run.has_record(FinishModel().record_name), state == "completed"]
    concept_counts = ", ".join(
        f"{len(layer.concepts)} in layer {number}" for number, layer in enumerate(layers, 1)
    )
    percent = 100 * sum(stages_completed) / len(stages_completed)
    description = f"{run.config.unit.title()}s kept: {concept_counts}"
    if artifact_id := _find_artifact_id(f"progress-{run.id}"):
        update_progress_artifact(artifact_id, percent, description)
    else:
        create_progress_artifact(percent, f"progress-{run.id}", description)


def publish_review_link(run: Run, pending: PendingReview, *, is_audit: bool = False) -> None:
    """Make the Label Studio project of `pending` the run's only review link, or audit link."""
    key = f"{'audit' if is_audit else 'review'}-{run.id}"
    text = f"Open the {'blind audit' if is_audit else 'review'} in Label Studio"
    if pending.url:
        _replace_link(key, pending.url, text)


def publish_results(evaluation: Evaluation, *, note: str = "") -> None:
    """Create artifacts of the evaluation's metrics and of its report's URL, if it has a report.

    `note` is a Markdown paragraph for the top.
    """
    run = evaluation.run
    if (stored_report := evaluation.find_latest_report()) is None:
        return
    _, report = stored_report
    status = build_run_status(run, get_current_event(run), evaluation, copy_report=False)
    lines = [
        f"## Run {run.id}, on {escape_markdown(evaluation.data.name)}",
        note,
        _format_report_link(evaluation),
        escape_markdown(status.acceptance.format_summary()) if status.acceptance else "",
        f"Reviewer: **{run.config.review.reviewer}**",
    ]
    if report.body.scores.is_accuracy_misleading:
        lines.append(f"Test {escape_markdown(report.body.scores.format_summary())}.")
    for model_name, summary in report.body.summaries.items():
        row_cells = [row.format_cells() for row in summary.robustness]
        lines += [
            f"### {model_name.title()}: {summary}",
            _format_table(row_cells[0], [cells.values() for cells in row_cells]),
        ]
        if isinstance(summary, Summary):
            lines += summary.warnings + (summary.meaning.doubts if summary.meaning else [])
    if unconstrained := report.body.unconstrained:
        lines.append(
            f"An unconstrained network has {escape_markdown(unconstrained.format_summary())}."
        )
    lines += [
        f"The report is `{report.attempt_prefix}/{REPORT_FILE}` in the store. "
        f"`interp status {run.id}` downloads the report of the run's default evaluation."
    ]
    _publish_markdown(f"results-{run.id}", lines, "Accuracy and robustness")
    if evaluation.report_url:
        create_link_artifact(
            evaluation.report_url,
            "Open the report",
            f"report-{run.id}",
            _format_report_link(evaluation),
        )


def publish_audit_findings(audit: Audit) -> None:
    """Create a Markdown artifact with the hit rates of a finished audit."""
    run = audit.run
    findings = load_finished_audits(run)[audit.step.name].findings
    concepts = load_accepted_concepts(run)
    rates = [("All pairs", findings.model)]
    rates += [(concepts[index].name, rate) for index, rate in findings.concepts.items()]
    rows = [[escape_markdown(name), *rate.format_cells().values()] for name, rate in rates]
    voters = list_voters(concepts)
    auditors = ", ".join(
        f"{escape_markdown(name)} ({'also' if name in voters else 'not'} a reviewer of this model)"
        for name in findings.auditors
    )
    lines = [
        f"## Blind audit of run {run.id}: {findings.model.finding}",
        _format_report_link(Evaluation(run, run.config.evaluation)),
        f"{len(findings.concepts)} of {len(concepts)} concepts were tested, by "
        f"{auditors or 'nobody'}. Guessing hits half of the pairs.",
        _format_table(["Concept", *findings.model.format_cells()], rows),
    ]
    _publish_markdown(f"findings-{run.id}", lines, "The blind audit's findings")


def _publish_markdown(key: str, paragraphs: Iterable[str], description: str) -> None:
    create_markdown_artifact("\n\n".join(filter(None, paragraphs)), key, description)


def _format_report_link(evaluation: Evaluation) -> str:
    return f"[Open the report]({evaluation.report_url})" if evaluation.report_url else ""


def _format_table(headers: Collection[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


def _replace_link(key: str, url: str, text: str) -> None:
    """Delete every version of the artifact `key`, in any flow run, and create a new one."""
    with get_client(sync_client=True) as sdk_client:
        key_filter = ArtifactFilter.model_validate({"key": {"any_": [key]}})
        for artifact in sdk_client.read_artifacts(artifact_filter=key_filter):
            with suppress(ObjectNotFound):  # A concurrent retry may have deleted it.
                sdk_client.delete_artifact(artifact.id)
    create_link_artifact(url, text, key, f"[{text}]({url})")


def _find_artifact_id(key: str) -> UUID | None:
    artifact_filter = ArtifactFilter.model_validate(
        {"key": {"any_": [key]}, "flow_run_id": {"any_": [flow_run.id]}}
    )
    with get_client(sync_client=True) as sdk_client:
        artifacts = sdk_client.read_artifacts(artifact_filter=artifact_filter)
    return next((artifact.id for artifact in artifacts), None)
