"""The differences between two finished runs: concepts, rules, metrics and predictions."""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from interp_core.data.dataset import Split
from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.samples import TEST
from interp_core.data.splitting import compute_sample_digests
from interp_core.errors import InputError
from interp_core.evaluation.metrics import Scores
from interp_core.evaluation.scores import compute_scores
from interp_core.evaluation.tasks import get_task
from interp_core.runtime.device import get_default_device
from interp_core.training.loader import iterate_split_outputs
from review.verdicts import Verdict
from tasks.datasets.conversion import read_samples_for_run
from tasks.datasets.external_test_set import find_unseen
from tasks.datasets.storage import load_run_data, load_split
from tasks.runs.concept_pool import compute_concept_id
from tasks.runs.features import list_feature_steps
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import ModelRecord
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, require_model
from tasks.steps.extract_features import use_stored_features

NUMERIC_CHANGE_FRACTION = 0.1
"""A numeric prediction has changed if it moves by this fraction of the targets' deviation."""

type Label = str | float


class ConceptPair(BaseModel):
    """A concept of either run. `first` and `second` are card ids, or None in a run without it."""

    change: Literal["identical", "retrained", "removed", "added"]
    """`retrained`: other weights under the same pooled verdict, or a curve of the same columns."""
    name: str
    earlier_name: str | None = None
    """The name in the first run, if it differs."""
    first: str | None = None
    second: str | None = None


class TermPair(BaseModel):
    """A term of a class's rule. `first` and `second` are weights, or None in a run without it."""

    concept: str
    region: str
    first: float | None = None
    second: float | None = None


class ClassPair(BaseModel):
    """A class's recall under each model."""

    name: str
    samples: int
    first: float | None
    second: float | None


class ChangedSample(BaseModel):
    input: str | None
    index: int
    """In the second run's test split."""
    label: Label
    first: Label
    second: Label


class Comparison(BaseModel):
    first: str
    second: str
    concepts: list[ConceptPair]
    rules: dict[str, list[TermPair]]
    samples: int = 0
    """The count of the second run's test samples that the first did not learn from."""
    scores: tuple[Scores, Scores] | None = None
    per_class: list[ClassPair] = []
    changed: list[ChangedSample] = []
    note: str = ""
    """Why the predictions were not compared, or which samples were left out."""


def compare_runs(first: Run, second: Run) -> Comparison:
    """Compare two finished runs. Raise `InputError` if either has no model."""
    require_model(first)
    require_model(second)
    records = [
        run.read_record(FinishModel().record_name, ModelRecord).body for run in (first, second)
    ]
    pairs = _match_concepts(records[0].concepts, records[1].concepts)
    comparison = Comparison(
        first=first.id, second=second.id, concepts=pairs, rules=_pair_terms(records, pairs)
    )
    try:
        return comparison.model_copy(update=_compare_predictions(first, second))
    except InputError as error:
        return comparison.model_copy(update={"note": f"Predictions were not compared. {error}"})


def _match_concepts(first: tuple[Verdict, ...], second: tuple[Verdict, ...]) -> list[ConceptPair]:
    """Pair concepts with equal weights, and then those with the same verdict or columns."""

    def get_identity(verdict: Verdict) -> object:
        return verdict.card.columns or compute_concept_id(verdict)

    unmatched = list(first)
    earlier_by_id: dict[str, Verdict] = {}
    for get_key in (lambda verdict: verdict.card.fingerprint, get_identity):
        candidates = {get_key(verdict): verdict for verdict in unmatched}
        for verdict in second:
            if verdict.card.id not in earlier_by_id and (
                match := candidates.pop(get_key(verdict), None)
            ):
                earlier_by_id[verdict.card.id] = match
                unmatched.remove(match)
    pairs = []
    for verdict in second:
        pair = ConceptPair(change="added", name=verdict.name, second=verdict.card.id)
        if earlier := earlier_by_id.get(verdict.card.id):
            is_identical = earlier.card.fingerprint == verdict.card.fingerprint
            pair.change = "identical" if is_identical else "retrained"
            pair.first = earlier.card.id
            pair.earlier_name = None if earlier.name == verdict.name else earlier.name
        pairs.append(pair)
    return pairs + [
        ConceptPair(change="removed", name=verdict.name, first=verdict.card.id)
        for verdict in unmatched
    ]


def _pair_terms(records: list[ModelRecord], pairs: list[ConceptPair]) -> dict[str, list[TermPair]]:
    """Align the terms of each class by concept and region. Names need not be unique."""
    terms: dict[str, dict[tuple[int, str], TermPair]] = {}
    for side, record in zip(("first", "second"), records, strict=True):
        pair_indices = {getattr(pair, side): index for index, pair in enumerate(pairs)}
        last_layer = record.concepts[-1].card.layer
        card_ids = [item.card.id for item in record.concepts if item.card.layer == last_layer]
        for class_name, rule in record.rules.rules.items() if record.rules else ():
            class_terms = terms.setdefault(class_name, {})
            for term in rule:
                index = pair_indices[card_ids[term.concept_index]]
                empty = TermPair(concept=pairs[index].name, region=term.region)
                setattr(class_terms.setdefault((index, term.region), empty), side, term.weight)
    return {name: list(class_terms.values()) for name, class_terms in terms.items()}


def _compare_predictions(first: Run, second: Run) -> dict[str, Any]:
    """Return the fields of `Comparison` from `samples` on. Raise `InputError` if tasks differ."""
    test = load_split(second.store, second.data.name, "test")
    converted = test
    if first.data.name != second.data.name:
        converted = _convert_test_split(second, first)
    digests = compute_sample_digests(converted.values)
    rows = np.flatnonzero(find_unseen(digests, converted.labels, load_run_data(first)))
    if not len(rows):
        raise InputError(f"Run {first.id} learned from every test sample of run {second.id}.")
    classes = second.data.classes
    labels = test.labels[rows]
    predicted = [_predict_labels(first, converted[rows]), _predict_labels(second, test[rows])]
    if is_numeric := second.data.preparation.is_numeric:
        is_changed = abs(predicted[0] - predicted[1]) > NUMERIC_CHANGE_FRACTION * labels.std()
    else:
        classes = tuple(dict.fromkeys([*classes, *first.data.classes]))
        predicted[0] = np.take([classes.index(name) for name in first.data.classes], predicted[0])
        is_changed = predicted[0] != predicted[1]
    first_scores, second_scores = (compute_scores(labels, values, classes) for values in predicted)

    def decode_label(value: Any) -> Label:
        return float(value) if is_numeric else classes[value]

    seen_count = len(test) - len(rows)
    return {
        "samples": len(rows),
        "scores": (first_scores, second_scores),
        "per_class": [
            ClassPair(name=old.name, samples=old.samples, first=old.recall, second=new.recall)
            for old, new in zip(
                first_scores.per_class or (), second_scores.per_class or (), strict=True
            )
        ],
        "changed": [
            ChangedSample(
                input=test.get_source(int(rows[index])),
                index=int(rows[index]),
                label=decode_label(labels[index]),
                first=decode_label(predicted[0][index]),
                second=decode_label(predicted[1][index]),
            )
            for index in np.flatnonzero(is_changed)
        ],
        "note": f"Left out {seen_count} that run {first.id} learned from." if seen_count else "",
    }


def _convert_test_split(source: Run, target: Run) -> Split:
    """Return the test split of `source` with the columns, categories and classes of `target`."""
    if bool(source.data.columns) != bool(target.data.columns) or (
        not source.data.columns and source.data.input_shape != target.data.input_shape
    ):
        raise InputError(
            f"The inputs have the shapes {target.data.input_shape} and {source.data.input_shape}."
        )
    if not {*source.data.classes} & {*target.data.classes}:
        raise InputError("The runs have no class or numeric target in common.")
    samples = read_samples_for_run(target, source.data.name, (), IngestionReport())
    is_test = np.asarray(samples.split_indices) == TEST
    return Split(samples.inputs.values, samples.labels.values)[is_test]


def _predict_labels(run: Run, split: Split) -> NDArray[Any]:
    model = load_finished_model(run).to(get_default_device())
    steps = list_feature_steps(run, run.data, ["test"])
    has_features = all(run.has_record(step.record_name) for step in steps)
    with use_stored_features(run, run.data, ["test"] if has_features else []):
        outputs = torch.cat(list(iterate_split_outputs(model, split))).numpy(force=True)
    return get_task(model).decode_outputs(outputs)
