"""The command that compares two runs."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

from rich.table import Table
from typer import Argument

from interp_cli.output import Json, build_table, open_output

if TYPE_CHECKING:
    from tasks.operations.comparison import Comparison

MAX_LISTED_SAMPLE_COUNT = 20
ABSENT = "-"

RunReference = Annotated[str, Argument(metavar="RUN", help="A run id, latest or latest:NAME.")]


def compare_models(first: RunReference, second: RunReference, as_json: Json = False) -> None:
    """Show how the second run differs from the first: concepts, rules, metrics and labels."""
    with open_output(as_json) as out:
        from tasks.operations.comparison import compare_runs
        from tasks.runs.evaluations import resolve_run_reference
        from tasks.settings import load_settings

        runs = (resolve_run_reference(load_settings(), reference) for reference in (first, second))
        comparison = compare_runs(*runs)
        out.print_result(
            comparison.model_dump(mode="json"),
            f"First: run {comparison.first}. Second: run {comparison.second}.",
            *_format_concepts(comparison),
            *_format_rules(comparison),
            *_format_predictions(comparison),
        )


def _format_concepts(comparison: Comparison) -> list[str | Table]:
    counts = Counter(pair.change for pair in comparison.concepts)
    summary = f"Concepts: {', '.join(f'{count} {change}' for change, count in counts.items())}."
    rows = [
        [
            pair.name + (f" (was {pair.earlier_name})" if pair.earlier_name else ""),
            pair.change,
            pair.second or pair.first or "",
        ]
        for pair in comparison.concepts
        if pair.change != "identical" or pair.earlier_name
    ]
    return [summary, *_build_tables(["Concept", "Weights", "Card"], rows)]


def _format_rules(comparison: Comparison) -> list[str | Table]:
    terms = [(name, term) for name, rule in comparison.rules.items() for term in rule]
    if not terms:
        return []
    rows = [
        [name, term.concept, term.region, _format_value(term.first), _format_value(term.second)]
        for name, term in terms
        if term.first is None or term.second is None
    ]
    summary = f"Rules: {len(terms) - len(rows)} terms are in both runs, and {len(rows)} in one."
    return [summary, *_build_tables(["Class", "Concept", "Region", "First", "Second"], rows)]


def _format_predictions(comparison: Comparison) -> list[str | Table]:
    if comparison.scores is None:
        return [comparison.note]
    class_rows = [
        [pair.name, str(pair.samples), f"{pair.first:.1%}", f"{pair.second:.1%}"]
        for pair in comparison.per_class
        if pair.samples
    ]
    sample_rows = [
        [
            sample.input or f"test sample {sample.index}",
            *map(_format_value, (sample.label, sample.first, sample.second)),
        ]
        for sample in comparison.changed[:MAX_LISTED_SAMPLE_COUNT]
    ]
    hint = " --json lists them all." if len(comparison.changed) > len(sample_rows) else ""
    return [
        f"On {comparison.samples} test samples of the second run. {comparison.note}".rstrip(),
        f"First: {comparison.scores[0].format_summary()}.",
        f"Second: {comparison.scores[1].format_summary()}.",
        *_build_tables(["Class", "Samples", "First recall", "Second recall"], class_rows),
        f"Changed predictions: {len(comparison.changed)}.{hint}",
        *_build_tables(["Sample", "Label", "First", "Second"], sample_rows),
    ]


def _build_tables(headers: list[str], rows: list[list[str]]) -> list[Table]:
    return [build_table(headers, rows, wrap=True)] if rows else []


def _format_value(value: str | float | None) -> str:
    if value is None:
        return ABSENT
    return value if isinstance(value, str) else f"{value:.4g}"
