"""The step that aggregates all shards of an evaluation and writes the report."""

from dataclasses import dataclass

import numpy as np

from interp_core.concepts.sign_off import derive_reviewer
from interp_core.evaluation.metrics import Summary
from interp_core.evaluation.outcomes import NumericOutcomes, Outcomes
from interp_core.evaluation.scores import score_outcomes
from interp_core.evaluation.tasks import get_task
from interp_core.exports.manifest import compute_model_digest
from interp_core.families.base import get_family
from review.consensus import compute_consensus
from tasks.report import charts, overview
from tasks.report.audit_trail import build_audit_trail_rows
from tasks.report.card_images import encode_card_url
from tasks.report.error_gallery import build_error_gallery
from tasks.report.templates import render_template
from tasks.runs.acceptance import assess_acceptance
from tasks.runs.audits import list_voters, load_finished_audits
from tasks.runs.corruptions import load_corruption_results
from tasks.runs.evaluations import Evaluation
from tasks.runs.records import (
    REPORT_FILE,
    DetectorsRecord,
    ModelRecord,
    ReportRecord,
    RoundRecord,
    ScoresRecord,
)
from tasks.runs.review_state import load_review_states, read_card_image
from tasks.runs.run import Run
from tasks.runs.step_specs import (
    FinishModel,
    StepOutput,
    StoreConcepts,
    TrainReference,
    TrainRound,
    WriteReport,
)

EXAMPLES_PER_EPS = 6


@dataclass(frozen=True)
class AdversarialExample:
    clean_url: str
    adversarial_url: str
    label: str
    adversarial_label: str


def write_report(run: Run, step: WriteReport) -> StepOutput:
    """Return the `ReportRecord` of the evaluation that `step` names, and its HTML page."""
    evaluation = Evaluation.from_store(run, step.evaluation, baselines=step.baselines)
    outcomes_by_model = {name: evaluation.load_outcomes(name) for name in evaluation.model_names}
    model_records = {
        name: run.read_record(FinishModel(model=name).record_name, ModelRecord).body
        for name in evaluation.model_names
    }
    config = evaluation.config
    data = evaluation.data
    main_outcomes = outcomes_by_model["ours"]
    classifier_outcomes = {
        name: outcomes
        for name, outcomes in outcomes_by_model.items()
        if isinstance(outcomes, Outcomes)
    }
    has_bounds = get_family(run.config.family).has_bounds(run.config)
    summaries = {
        name: get_task(data).summarise_outcomes(
            outcomes, config, model_records[name].nearest_classes, has_bounds=has_bounds
        )
        for name, outcomes in outcomes_by_model.items()
    }
    classifier_summaries = {
        name: summary for name, summary in summaries.items() if isinstance(summary, Summary)
    }
    reference = (
        run.read_record(TrainReference().record_name, ScoresRecord).body
        if evaluation.has_reference
        else None
    )
    corruption_results = load_corruption_results(evaluation)
    controls_step = evaluation.controls_step
    controls = controls_step and run.read_record(controls_step.record_name, ScoresRecord).body
    record = ReportRecord(
        logistic_regression=controls.scores if controls else None,
        random_directions=controls.random_directions if controls else None,
        corruptions=corruption_results.corruptions,
        certified_corruptions=corruption_results.certificates,
        summaries=summaries,
        scores=score_outcomes(main_outcomes, data.classes),
        rules=model_records["ours"].rules,
        forbidden=model_records["ours"].forbidden,
        unconstrained=reference.scores if reference else None,
    )
    first_round = run.read_record(TrainRound(layer=0, number=0).record_name, RoundRecord)
    history = first_round.body.history
    layers = load_review_states(run)
    detectors = run.find_record(StoreConcepts().record_name, DetectorsRecord)
    checksums = run.read_record(FinishModel().record_name, ModelRecord).checksums
    concepts = model_records["ours"].concepts
    audits = list(load_finished_audits(run).values())[: step.audits]
    html = render_template(
        "report",
        other_data=evaluation.external_data,
        run=run,
        settings=evaluation.config,
        model=model_records["ours"],
        history=history,
        error_gallery=build_error_gallery(evaluation, main_outcomes),
        growth_chart=history and charts.draw_growth_chart(history),
        layers=layers,
        detectors=detectors and detectors.body,
        consensus=compute_consensus([verdict for layer in layers for verdict in layer.verdicts]),
        trail=build_audit_trail_rows(run, model_records["ours"]),
        audits=audits,
        acceptance=assess_acceptance(run.config, record, concepts, audits),
        signatures=overview.count_signatures(concepts),
        voters=list_voters(concepts),
        column_spans=overview.load_column_spans(run, model_records["ours"]),
        checksums=checksums,
        model_digest=compute_model_digest(checksums),
        reviewer=derive_reviewer(concept.source for concept in concepts),
        **dict(record),
        accuracy_chart=(
            classifier_summaries
            and charts.draw_accuracy_chart(classifier_summaries, classifier_outcomes)
        ),
        regression_chart=(
            isinstance(main_outcomes, NumericOutcomes)
            and charts.draw_regression_chart(main_outcomes)
        ),
        examples_by_eps={
            eps: _select_examples(main_outcomes, eps_index, data.classes)
            for eps_index, eps in enumerate(config.eps)
            if isinstance(main_outcomes, Outcomes) and not data.columns
        },
        encode_card=lambda card: encode_card_url(read_card_image(run, card), len(concepts)),
    )
    return record, {REPORT_FILE: html.encode()}


def _select_examples(
    outcomes: Outcomes, eps_index: int, classes: tuple[str, ...]
) -> list[AdversarialExample]:
    examples = []
    for row in np.flatnonzero(outcomes.example_rows[:, 1] == eps_index)[:EXAMPLES_PER_EPS]:
        label, _, adversarial_label = outcomes.example_rows[row]
        clean_url, adversarial_url = map(charts.encode_thumbnail, outcomes.example_images[row])
        examples.append(
            AdversarialExample(
                clean_url, adversarial_url, classes[label], classes[adversarial_label]
            )
        )
    return examples
