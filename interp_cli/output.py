"""Print results as JSON or as text, and errors as a single message."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from interp_cli.rule_text import format_rules
from interp_core.errors import InputError, InterpError, ServiceError, is_outage

if TYPE_CHECKING:
    from flows.audit_control import AuditStatus
    from flows.paper_tables import PaperTable
    from interp_core.evaluation.metrics import NumericRobustness, Robustness
    from tasks.operations.checks import CheckResult
    from tasks.runs.status import Status

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
REVIEWER_DESCRIPTIONS = {
    "label-studio": "reviewed by people in Label Studio",
    "api": "judged by script, under no login",
    "simulated": "judged by the simulated reviewer, not by a person",
    "none": "with no review at all",
}


@dataclass(frozen=True)
class Output:
    """Prints a command's result to `stream`."""

    stream: TextIO
    as_json: bool

    def print_result(self, payload: dict[str, Any], *text_parts: str | Table) -> None:
        """Print `payload` in JSON mode, and `text_parts` otherwise."""
        if self.as_json:
            print(json.dumps(payload), file=self.stream)
            return
        console = Console(file=self.stream, markup=False, highlight=False, emoji=False)
        for part in text_parts:
            console.print(part, soft_wrap=isinstance(part, str))

    def print_status(self, status: Status, *, exit_on_failure: bool = False) -> None:
        """Print `status`. With `exit_on_failure`, exit 1 if the run ended without a model."""
        self.print_result(status.to_json_dict(), *_format_status(status))
        if exit_on_failure and status.state in ("stopped", "failed", "cancelled"):
            raise typer.Exit(1)

    def print_checks(
        self,
        key: str,
        checks: Sequence[CheckResult],
        *,
        extra_fields: dict[str, Any] | None = None,
        header_lines: Sequence[str] = (),
    ) -> None:
        """Print `checks`, with the overall result under the JSON `key`. Exit 1 if any failed."""
        passed = all(check.passed is not False for check in checks)
        labels = {True: "ok", False: "FAILED", None: "skipped"}
        self.print_result(
            {
                key: passed,
                **(extra_fields or {}),
                "checks": [check.model_dump() for check in checks],
            },
            *header_lines,
            *(f"{labels[check.passed]:8}{check.name:14}{check.detail}" for check in checks),
        )
        if not passed:
            raise typer.Exit(1)


@contextmanager
def open_output(as_json: bool) -> Iterator[Output]:
    """Reserve stdout for the command's result, and redirect all other output to stderr.

    An expected error is printed as one message. The exit code is 2 for an InputError, 130 for an
    interrupt, and 1 otherwise.
    """
    log = logging.getLogger("interp")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.propagate = False
    log.setLevel(logging.INFO)
    out = Output(sys.stdout, as_json)
    try:
        with redirect_stdout(sys.stderr):
            yield out
    except (InterpError, ServiceError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and is_outage(error):
            message += ". Free disk space in INTERP_HOME and TMPDIR, then retry."
        out.print_result({"error": message})
        print(f"Error: {message}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        out.print_result({"error": "Interrupted"})
        print("\nInterrupted. Completed steps are kept; `interp runs` lists runs.", file=sys.stderr)
        raise typer.Exit(130) from None


def build_table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], *, wrap: bool = False
) -> Table:
    """Build a table whose cells are never parsed as markup. `wrap` lets the first column wrap."""
    rich_table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, header in enumerate(headers):
        rich_table.add_column(header, no_wrap=index == 0 and not wrap, overflow="fold")
    for row in rows:
        rich_table.add_row(*map(Text, row))
    return rich_table


def format_paper_table(paper_table: PaperTable) -> list[str | Table]:
    rows = [
        [
            model.title(),
            *(
                f"{measured:.3f}" + ("" if published is None else f" ({published:.3f})")
                for measured, published in zip(values, paper_table.published[model], strict=True)
            ),
        ]
        for model, values in paper_table.measured.items()
    ]
    headers = ["", *(f"ε = {eps:g}" for eps in paper_table.eps)]
    caption = f"{paper_table.title}; published values in parentheses"
    return [caption, build_table(headers, rows), *paper_table.findings, ""]


def format_audit_status(audit: AuditStatus) -> list[str | Table]:
    if audit.model is None:
        return [f"Pairs await review at {audit.url}"]
    rates = [
        ("All pairs", audit.model),
        *((concept.name, concept) for concept in audit.concepts or ()),
    ]
    rows = [[name, *rate.format_cells().values()] for name, rate in rates]
    return [
        build_table(["Concept", *audit.model.format_cells()], rows),
        f"Report: {audit.report}",
        *([f"In a browser: {audit.report_url}"] if audit.report_url else []),
    ]


def _format_status(status: Status) -> list[str | Table]:
    from interp_core.families.base import get_family

    review = status.review
    unit = f"{get_family(status.family).concept_noun}s"
    parts: list[str | Table] = [
        f"Run {status.run_id} ({status.name}): {status.state.replace('_', ' ')}. {status.message}",
        f"{review.accepted} {unit} kept from {review.cards} cards, "
        f"{REVIEWER_DESCRIPTIONS[review.reviewer]}.",
    ]
    if status.update:
        parts.append(f"{review.reused} of them keep an earlier verdict, and needed no card.")
        parts.append(f"Since run {status.parent}: {status.update.describe_change()}")
    elif review.reused:
        parts.append(f"{review.reused} of them inherit their verdict from the concept pool.")
    for concept in status.forbidden or ():
        before, after = (
            "unknown" if reliance is None else f"{reliance:.1%}"
            for reliance in (concept.reliance_before, concept.reliance_after)
        )
        parts.append(f"Reliance on the forbidden “{concept.name}”: {before} before, {after} now.")
        parts += [] if concept.removed else [f"Warning: {concept.warning}"]
    if status.rules:
        parts += format_rules(status.rules, status.top_k_fraction or 0)
    if status.robustness:
        parts += [f"Test {status.format_summary()}."]
        if status.unconstrained:
            parts.append(f"Unconstrained: {status.unconstrained.format_summary()}.")
        parts.append(_build_robustness_table(status.robustness))
        if status.corruptions:
            worst = min(status.corruptions, key=lambda metrics: metrics.accuracy)
            parts.append(
                f"Worst corruption, on {worst.samples} images: {worst.kind} {worst.severity:g}, "
                f"which takes accuracy from {worst.clean_accuracy:.1%} to {worst.accuracy:.1%}."
            )
        parts += [
            f"Certified against any {row.severity:g}-pixel square: {row.certified:.1%} "
            f"of {row.samples} images."
            for row in status.certified_corruptions or ()
            if row.kind == "occlusion"
        ]
        parts += [f"Warning: {warning}" for warning in status.warnings or ()]
        if metrics := status.explanations:
            parts.append(
                f"Explanation overlap between unrelated inputs: {metrics.overlap:.0%}; "
                f"{metrics.distinct} distinct explanations; "
                f"{metrics.in_use:.0%} of the concepts in use."
            )
            parts += [f"Warning: {warning}" for warning in metrics.doubts]
        for name, summary in (status.baselines or {}).items():
            parts += [f"{name.title()}: {summary}", _build_robustness_table(summary.robustness)]
        if status.acceptance:
            parts.append(status.acceptance.format_summary())
        parts.append(f"Report: {status.report}")
        if status.report_url:
            parts.append(f"In a browser: {status.report_url}")
    elif status.state == "failed":
        parts.append(f"Completed steps are kept; `interp resume {status.run_id}` resumes the run.")
    return parts


def _build_robustness_table(robustness: Sequence[Robustness | NumericRobustness]) -> Table:
    return build_table(
        list(robustness[0].format_cells()),
        [list(row.format_cells().values()) for row in robustness],
    )
