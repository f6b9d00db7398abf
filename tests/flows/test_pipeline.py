"""The pipeline, run in-process. tests/stack runs the same pipeline through Prefect."""

import pytest

from flows import control
from flows.paper_tables import PUBLISHED_ACCURACIES, check_published_claims, measure_paper_tables
from flows.pipeline import StepError
from interp_core.errors import InputError
from review.simulated import reviewer as simulated_reviewer
from review.simulated.patterns import Judgement
from tasks.datasets.ingestion import create_run
from tasks.runs.evaluations import Evaluation
from tasks.runs.records import ModelRecord
from tasks.runs.review_state import load_review_states
from tasks.steps import evaluate_shard
from tasks.store.filesystem import FilesystemObjectStore
from tests import builders


class SimulatedKill(BaseException):
    """Bypasses every `except Exception` handler, as the termination of the process would."""


@pytest.fixture
def run_factory(settings, idx_directory):
    return lambda *changes: create_run(
        settings, builders.build_config(*changes), str(idx_directory)
    )


def read_model_record(run):
    return run.store.read_record(run.build_key("models/ours"), ModelRecord)


def test_model_contains_exactly_the_accepted_neurons(run_factory, accept):
    from interp_core.families.serialization import deserialise_model

    accept(lambda card, index: index == 0)
    status = control.resume_run(run := run_factory())
    record = read_model_record(run)
    network = deserialise_model(record.read_files(*record.checksums))
    cards = [concept.card for concept in record.body.concepts]
    assert (status.state, status.review.accepted) == ("completed", 4)
    assert [(card.layer, card.round) for card in cards] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert network.compute_fingerprints(0) + network.compute_fingerprints(1) == [
        card.fingerprint for card in cards
    ]


def test_simulated_reviewer_is_shown_the_concepts_of_earlier_rounds(run_factory, monkeypatch):
    calls = []

    def accept_first_card(evidence, accepted_names, *, is_photograph):
        calls.append((list(accepted_names), evidence.accepted_responses.shape[1]))
        rejections = [Judgement("", "")] * (evidence.responses.shape[1] - 1)
        return [Judgement(f"idea {len(calls)}", ""), *rejections]

    monkeypatch.setattr(simulated_reviewer, "judge_patterns", accept_first_card)
    control.resume_run(run_factory("review.reviewer=simulated"))
    assert calls == [([], 0), (["idea 1"], 1), ([], 0), (["idea 3"], 1)]


def test_run_killed_in_every_step_produces_the_same_model(run_factory, accept, monkeypatch):
    accept(lambda card, index: index == 0)
    reference_run = run_factory()
    expected = control.resume_run(reference_run)
    run = run_factory()
    original_create = FilesystemObjectStore.create_object
    interrupted_keys = set()

    def create_or_kill(objects, key, content):
        """Raise once per record, after its files are written and before its manifest is."""
        if key.endswith("record.json") and "/events/" not in key and key not in interrupted_keys:
            interrupted_keys.add(key)
            raise SimulatedKill
        return original_create(objects, key, content)

    monkeypatch.setattr(FilesystemObjectStore, "create_object", create_or_kill)
    status = None
    while status is None:
        try:
            status = control.resume_run(run)
        except SimulatedKill:
            continue
    # Rounds, verdicts, model, evaluation settings, shards, corruptions and report.
    assert len(interrupted_keys) == 4 + 4 + 1 + 1 + 2 + 1 + 1
    assert read_model_record(run).checksums == read_model_record(reference_run).checksums
    assert status.robustness == expected.robustness


def test_run_stops_if_nothing_is_accepted_and_resume_adds_rounds(run_factory, accept):
    accept(lambda card, index: card.layer == 0 or card.round >= 2)
    stopped = control.resume_run(run := run_factory())
    assert stopped.state == "stopped"
    assert "Nothing in layer 2 was accepted" in stopped.message
    before = load_review_states(run)

    assert control.resume_run(run).state == "completed"
    after = load_review_states(run)
    assert after[0] == before[0]
    assert after[1].verdicts[: len(before[1].verdicts)] == before[1].verdicts
    assert after[1].concepts[0].card.round == 2


def test_layer_closes_when_full_or_when_rounds_add_no_concepts(run_factory, accept):
    accept(lambda card, index: card.layer == 1 or (card.round, index) == (0, 0))
    control.resume_run(
        run := run_factory("review.rounds=9", "review.patience=2", "layers.1.spare=4")
    )
    assert [(layer.round_count, len(layer.concepts)) for layer in load_review_states(run)] == [
        (3, 1),
        (1, 4),
    ]


def test_failed_shard_is_retried_and_never_omitted(run_factory, monkeypatch):
    original_evaluate_shard = evaluate_shard.evaluate_shard
    shard_indices = []
    injected_errors = [MemoryError()] * 4

    def evaluate_or_fail(run, step):
        shard_indices.append(step.index)
        if step.index == 1 and injected_errors:
            raise injected_errors.pop()
        return original_evaluate_shard(run, step)

    monkeypatch.setattr(evaluate_shard, "evaluate_shard", evaluate_or_fail)
    with pytest.raises(StepError, match="shard 2 of 2: failed 3 times"):
        control.resume_run(run := run_factory())
    failed = control.get_run_status(run)
    assert (failed.state, failed.accuracy, failed.report) == ("failed", None, None)
    assert control.resume_run(run).state == "completed"
    assert shard_indices == [0, 1, 1, 1, 1, 1]


def test_additional_evaluation_does_not_change_the_default_one(run_factory):
    default_status = control.resume_run(run := run_factory())
    additional_status = control.evaluate_run(run, eps=[0, 0.02], baselines=True)
    assert additional_status.robustness[0].attacked == default_status.accuracy
    assert additional_status.robustness[1].certified == default_status.robustness[0].certified
    assert set(additional_status.baselines) == {"baseline", "sparse"}
    assert additional_status.report != default_status.report
    assert control.get_run_status(run) == default_status
    with pytest.raises(InputError, match="cannot change now"):
        Evaluation.from_request(run, eps=[], baselines=False, overrides=["seed=3"])


def test_both_paper_tables_are_measured_for_three_networks(run_factory):
    control.resume_run(run := run_factory())
    tables = measure_paper_tables(run)
    assert [table.title.partition(",")[0] for table in tables] == ["Table 3: PGD", "Table 4: C&W"]
    for table in tables:
        assert set(table.measured) == {"ours", "baseline", "sparse"}
        for row in table.measured.values():
            assert len(row) == len(table.eps)
            assert list(row) == sorted(row, reverse=True)
            assert row[0] > row[-1]


def test_findings_name_the_eps_at_which_a_claim_fails():
    eps = (0, 0.1, 0.2, 0.3)
    published = PUBLISHED_ACCURACIES["mnist", "pgd"]
    sentences = check_published_claims(eps, published, published)
    assert len(sentences) == 3
    assert all(sentence.endswith(": reproduces.") for sentence in sentences)
    measured = published | {"sparse": (0.98, 0.5, 0.355, 0.051)}
    assert check_published_claims(eps, measured, published)[0].endswith(
        "does not reproduce at ε = 0.1."
    )
