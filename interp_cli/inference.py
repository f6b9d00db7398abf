"""`interp predict` and `interp explain`. Neither needs a running service."""

import hashlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.table import Table
from typer import Argument, Option

from interp_cli import options
from interp_cli.output import REVIEWER_DESCRIPTIONS, Json, build_table, open_output
from interp_core.errors import InputError

if TYPE_CHECKING:
    from interp_core.inference.predictions import Prediction
    from tasks.operations.explain import Explanation

Model = Annotated[str, Argument(metavar="RUN|DIR", help="A run id, or an export directory.")]
Inputs = Annotated[
    list[str],
    Argument(metavar="INPUT...", help="Images, tables, directories, zip files or s3:// URLs."),
]
Eps = Annotated[float | None, Option(help="The ε to certify; by default the training ε.")]
Without = Annotated[list[str] | None, Option(metavar="NAME", help="Ablate a concept; repeatable.")]
MAX_DISPLAYED_PREDICTIONS = 50
CERTIFICATE_NOTE = "Certified means stable within ε, not right."

logger = logging.getLogger("interp")


def predict_labels(
    model: Model,
    inputs: Inputs,
    eps: Eps = None,
    without: Without = None,
    occlusion: Annotated[
        int | None,
        Option(metavar="PIXELS", help="Abstain unless certified against any square of this side."),
    ] = None,
    output_path: Annotated[
        Path | None, Option("--output", "-o", help="A .csv or .json file.")
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, and nothing else.")] = False,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    exclude: options.Exclude = None,
    skip_broken: options.SkipBroken = False,
    as_json: Json = False,
) -> None:
    """Predict labels for new inputs, with their top concepts and certificates."""
    with open_output(as_json) as out:
        from tasks.operations.prediction_output import SpooledPredictions, write_csv, write_json
        from tasks.operations.predictor import fetch_source, open_predictor
        from tasks.runs import file_output

        suffix = output_path.suffix.lower() if output_path else None
        if suffix not in (None, ".csv", ".json"):
            raise InputError(f"--output {output_path} must be a .csv or a .json file.")
        if as_csv and as_json:
            raise InputError("Pass only one of --csv and --json.")
        data_options = options.DataOptions(
            decimal=decimal, sheet=sheet, exclude=exclude, skip_broken=skip_broken
        )
        data_config = data_options.to_config().data
        predictor = open_predictor(model, eps=eps)
        if without:
            predictor = predictor.ablate_concepts(without)
            card_ids = [concept.id for concept in predictor.ablated_concepts]
            logger.info("--without removes %s: %s.", _count_concepts(card_ids), ", ".join(card_ids))
        if occlusion is not None:
            predictor = predictor.guard_predictions(occlusion)
        samples = predictor.read_inputs(inputs, data_config, fetch_source)
        # Spooled to disk, so that memory is constant and a late error leaves no partial output.
        with (
            tempfile.TemporaryFile("w+", encoding="utf-8") as spool,
            tempfile.TemporaryDirectory() as directory,
        ):
            spooled = SpooledPredictions(spool, predictor.iterate_predictions(samples))
            if output_path:
                staged_path = Path(directory, output_path.name)
                encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
                with staged_path.open("w", encoding=encoding, newline="") as file:
                    if suffix == ".csv":
                        write_csv(file, predictor, spooled)
                    else:
                        write_json(file, predictor, spooled, ensure_ascii=False)
                file_output.write_file(output_path, staged_path)
            abstentions = f"The model abstains on {spooled.abstention_count} of {spooled.count}."
            if as_csv:
                write_csv(out.stream, predictor, spooled)
            elif as_json:
                write_json(out.stream, predictor, spooled, ensure_ascii=True)
                out.stream.write("\n")
            elif output_path:
                out.print_result(
                    {}, f"Wrote {spooled.count} predictions to {output_path}.", abstentions
                )
            else:
                displayed = list(islice(spooled, MAX_DISPLAYED_PREDICTIONS))
                parts = _format_predictions(displayed, spooled.count, predictor.eps)
                out.print_result({}, *parts, abstentions)


def explain_predictions(
    model: Model,
    inputs: Inputs,
    eps: Eps = None,
    without: Without = None,
    row: Annotated[
        list[int] | None, Option(help="Explain only this row, counted from 1; repeatable.")
    ] = None,
    output_path: Annotated[
        Path | None, Option("--output", "-o", help="The path of the HTML page.")
    ] = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    exclude: options.Exclude = None,
    skip_broken: options.SkipBroken = False,
    as_json: Json = False,
) -> None:
    """Attribute every input's label to named concepts, and write the result as an HTML page."""
    with open_output(as_json) as out:
        from tasks.operations import explain
        from tasks.operations.predictor import fetch_source, open_predictor
        from tasks.runs import file_output
        from tasks.settings import load_settings

        data_options = options.DataOptions(
            decimal=decimal, sheet=sheet, exclude=exclude, skip_broken=skip_broken
        )
        data_config = data_options.to_config().data
        predictor = open_predictor(model, eps=eps)
        samples = predictor.read_inputs(inputs, data_config, fetch_source)
        selected = explain.select_input_rows(samples, row) if row else samples
        explanations = explain.explain_inputs(predictor, selected, without or ())
        page = explain.render_explanation_page(predictor, explanations)
        page_name = f"{hashlib.sha256(page).hexdigest()[:12]}.html"
        # A run's pages can show its cards, so they are grouped for removal with the run.
        subdirectory = "" if Path(model).is_dir() else model
        default_path = load_settings().home / "explanations" / subdirectory / page_name
        page_path = file_output.write_file(output_path or default_path, page)
        reviewer = predictor.reviewer
        out.print_result(
            {
                "explanations": [explanation.model_dump() for explanation in explanations],
                "page": str(page_path),
                "reviewer": reviewer,
            },
            *(line for explanation in explanations for line in _format_explanation(explanation)),
            CERTIFICATE_NOTE,
            f"The concepts were {'kept ' if reviewer == 'none' else ''}"
            f"{REVIEWER_DESCRIPTIONS[reviewer]}.",
            f"Page: {page_path}",
        )


def _count_concepts(card_ids: Sequence[str]) -> str:
    return "1 concept" if len(card_ids) == 1 else f"{len(card_ids)} concepts"


def _format_predictions(
    predictions: Sequence[Prediction], total_count: int, eps: float
) -> list[str | Table]:
    rows = [
        [
            prediction.input,
            _format_label(prediction),
            prediction.formatted_concepts,
            _format_certificate(prediction),
        ]
        for prediction in predictions
    ]
    headers = ["Input", "Label", "Concepts", f"Certified at ε = {eps:g}"]
    parts: list[str | Table] = [build_table(headers, rows, wrap=True)]
    if omitted_count := total_count - len(rows):
        parts.append(f"And {omitted_count} more. --csv, --json and --output include all of them.")
    parts += [
        f"{prediction.input}: {' '.join(prediction.warnings)}"
        for prediction in predictions
        if prediction.warnings
    ]
    return [*parts, CERTIFICATE_NOTE]


def _format_label(prediction: Prediction) -> str:
    if prediction.label is None:
        return "abstained"
    label = prediction.label if isinstance(prediction.label, str) else f"{prediction.label:.5g}"
    if prediction.abstained:  # the probability is calibrated only for familiar inputs
        return f"abstained; best guess {label}"
    return label if prediction.probability is None else f"{label} ({prediction.probability:.1%})"


def _format_certificate(prediction: Prediction) -> str:
    if prediction.abstained:
        return "no certificate"
    if prediction.explanation_certified is None:
        return "against occlusion only" if prediction.occlusion_certified else "no proof exists"
    if prediction.bounds:
        text = "{:.5g} to {:.5g}".format(*prediction.bounds)
    else:
        text = "label" if prediction.certified else ""
    if prediction.explanation_certified:
        text += " and concepts"
    return text or "no"


def _format_explanation(explanation: Explanation) -> Iterator[str]:
    yield (
        f"{explanation.input}: {_format_label(explanation)}. "
        f"Certified at ε = {explanation.eps:g}: {_format_certificate(explanation)}."
    )
    yield from (f"  Warning: {warning}" for warning in explanation.warnings)
    top_k = len(explanation.concepts)
    for layer_number, layer in enumerate(explanation.path or (), 1):
        top_concepts = [concept for concept in layer.concepts[:top_k] if concept.activation]
        yield f"  Layer {layer_number}"
        for concept in top_concepts:
            location = " at x {0}-{2}, y {1}-{3}".format(*concept.where) if concept.where else ""
            card_id = explanation.concept_ids[layer_number - 1][concept.place]
            yield f"    {concept.contribution:+9.3f}  {concept.name}{location} [{card_id}]"
        remainder = explanation.logit - sum(concept.contribution for concept in top_concepts)
        yield f"    {remainder:+9.3f}  other concepts, and biases"
    if explanation.path:
        total_name = "the output" if explanation.probability is None else "the logit"
        yield f"  = {explanation.logit:+9.3f}  {total_name}"
    if waterfall := explanation.waterfall:
        yield f"    {waterfall.base:+9.3f}  the average row"
        for step in waterfall.steps:
            cells = ", ".join(f"{column} = {value}" for column, value in step.cells.items())
            card_id = explanation.concept_ids[0][step.place]
            yield f"    {step.contribution:+9.3f}  {cells} [{card_id}]"
        yield f"  = {waterfall.total:+9.3f}  {waterfall.quantity}"
        if waterfall.smallest_change:
            yield f"  The smallest change of one column: {waterfall.smallest_change}."
    if explanation.counterexample:
        yield f"  Within ε: {explanation.counterexample}."
    if explanation.rule is not None:
        yield f"  The rule for {explanation.label}"
        for term in explanation.rule:
            amount = f"{term.contribution:+9.3f}" if term.fraction else "absent"
            yield f"    {amount:>9}  {term.concept} {term.region_phrase}"
    if explanation.top_k_fraction is not None:
        yield (
            f"  The top {top_k} concepts carry {explanation.top_k_fraction:.0%} "
            "of what all concepts contribute."
        )
    for prototype in (explanation.prototypes or [])[:top_k]:
        details = f"class {prototype.of_class}, distance {prototype.distance:.2f}"
        card_id = explanation.concept_ids[0][prototype.place]
        yield f"  {prototype.importance:7.1%}  {prototype.name} ({details}) [{card_id}]"
    if ablation := explanation.without:
        removed_names = f"{', '.join(ablation.removed)} ({_count_concepts(ablation.removed_ids)})"
        yield (
            f"  Without {removed_names}: {_format_label(ablation)}, "
            f"from {ablation.formatted_concepts}."
        )
