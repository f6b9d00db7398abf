"""The concept pool, card budgets, revocation and verification, run in-process."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from flows import control
from interp_core.errors import InputError
from review.simulated.reviewer import SimulatedReviewer
from review.verdicts import Verdict, Vote
from tasks.datasets.aliases import assign_alias
from tasks.datasets.ingestion import create_run
from tasks.operations.export import export_run
from tasks.operations.verify import verify_run
from tasks.runs.concept_pool import Pool, load_pinned_concepts, pin_pool
from tasks.runs.review_state import load_review_states
from tasks.runs.run import Run, open_store
from tests import builders
from tests.programs import invoke_cli, invoke_json

REMARK = "as in the scan of patient 17"
UNSAFE_NAMES = ['=HYPERLINK("x")', "<img src=x onerror=alert(1)>", "../crème/brûlée", "Red", "RED"]


@pytest.fixture
def run_factory(settings, idx_directory, monkeypatch):
    """Creates runs whose reviewer accepts every card and names the first five from UNSAFE_NAMES."""

    def build_verdict(index, card):
        name_index = index + 3 * card.layer
        name = UNSAFE_NAMES[name_index] if name_index < len(UNSAFE_NAMES) else card.id
        vote = Vote(choice="accept", name=name, by="test", at=datetime.now(UTC), remark=REMARK)
        return Verdict(card=card, source="simulated", votes=(vote,))

    monkeypatch.setattr(
        SimulatedReviewer,
        "review_batch",
        lambda _, batch: [build_verdict(index, card) for index, card in enumerate(batch.cards)],
    )
    return lambda *changes, data=idx_directory: create_run(
        settings, builders.build_config("review.reviewer=simulated", *changes), str(data)
    )


@pytest.fixture
def first_run(run_factory):
    control.resume_run(run := run_factory())
    return run


def get_concepts(run):
    return [concept for layer in load_review_states(run) for concept in layer.concepts]


def test_second_run_inherits_verdicts_and_records_their_origin(first_run, run_factory, browser):
    status = control.resume_run(second_run := run_factory("seed=1"))
    assert (status.review.cards, status.review.reused, status.review.accepted) == (0, 7, 7)
    for reused_concept, original in zip(
        get_concepts(second_run), get_concepts(first_run), strict=True
    ):
        assert (reused_concept.inherited.run_id, reused_concept.inherited.card) == (
            first_run.id,
            original.card,
        )
        assert (reused_concept.name, reused_concept.votes) == (original.name, original.votes)
    assert len(Pool(first_run.store, "default").list_concepts()) == 7
    assert all(check.passed for check in verify_run(second_run).checks)

    page = browser.new_page()
    page.goto(status.report.as_uri())
    assert page.locator(".inherited").count() == 7
    assert all(name in page.inner_text("body") for name in UNSAFE_NAMES[:4])
    page.close()


def test_reuse_requires_the_same_pool_and_a_compatible_reviewer(first_run, run_factory, settings):
    def count_usable_concepts(*changes):
        other = run_factory()
        config = builders.build_config("review.reviewer=simulated", *changes)
        run = Run.create_in_store(settings, other.id + "x", config, other.data)
        pin_pool(run)
        return len(load_pinned_concepts(run))

    assert count_usable_concepts() == 7
    for change in (
        "pool.name=other",
        "pool.name=none",
        "pool.reuse=false",
        "review.reviewer=label-studio",
    ):
        assert count_usable_concepts(change) == 0


def test_rename_and_retire_affect_only_runs_started_later(first_run, run_factory):
    pin_pool(started_run := run_factory())
    listed = invoke_json("concepts")["concepts"]
    assert [concept["name"] for concept in listed[:5]] == [*UNSAFE_NAMES[:4], "Red"]
    assert all(concept["fidelity"] > 0.999 for concept in listed)
    assert UNSAFE_NAMES[1][:8] in invoke_cli("concepts", "list").stdout
    assert (
        Path(invoke_json("concepts", "show", UNSAFE_NAMES[2])["card"])
        .read_bytes()
        .startswith(b"\x89PNG")
    )
    assert listed[3]["id"] in invoke_json("concepts", "retire", "red ", exits=2)["error"]
    assert invoke_json("concepts", "rename", listed[0]["id"], " rED")["name"] == "Red"
    assert invoke_json("concepts", "retire", listed[1]["id"])["retired"]
    assert invoke_json("concepts", "--pool", "other")["concepts"] == []
    assert "no pool's name" in invoke_json("concepts", "--pool", "../runs", exits=2)["error"]

    pin_pool(started_run)
    pin_pool(later_run := run_factory())
    assert [concept.name for concept in load_pinned_concepts(started_run)[:2]] == UNSAFE_NAMES[:2]
    assert [concept.name for concept in load_pinned_concepts(later_run) if not concept.retired][
        :2
    ] == [
        "Red",
        UNSAFE_NAMES[2],
    ]


def test_concurrent_runs_add_all_their_concepts_to_the_pool(run_factory, settings):
    runs = [run_factory(f"seed={seed}", "pool.reuse=false") for seed in range(2)]
    with ThreadPoolExecutor() as executor:
        list(executor.map(control.resume_run, runs))
    pooled = {concept.verdict for concept in Pool(open_store(settings), "default").list_concepts()}
    assert pooled == {*get_concepts(runs[0]), *get_concepts(runs[1])}


def test_card_budgets_are_enforced(run_factory):
    status = control.resume_run(
        run := run_factory("review.round_cards=2", "review.run_cards=6", "review.rounds=9")
    )
    assert [
        (layer.round_count, layer.reviewed_card_count) for layer in load_review_states(run)
    ] == [(1, 2), (2, 3)]
    assert status.review.cards == 5


@pytest.mark.parametrize(
    ("revoked", "kept_indices"), [(UNSAFE_NAMES[1], [0, 2]), ("red", [0, 1, 2, 5, 6])]
)
def test_revocation_keeps_unaffected_verdicts(first_run, settings, revoked, kept_indices):
    before = get_concepts(first_run)
    status = invoke_json("train", "--from", first_run.id, "--revoke", revoked)
    after = get_concepts(run := Run.from_id(settings, status["run_id"]))
    assert status["state"] == "completed"
    assert after[: len(kept_indices)] == [before[index] for index in kept_indices]
    revoked_concepts = [concept for concept in before if concept.name.lower() == revoked.lower()]
    assert not {concept.card.fingerprint for concept in revoked_concepts} & {
        concept.card.fingerprint for concept in after
    }
    assert [
        concept.verdict for concept in Pool(run.store, "default").list_concepts() if concept.retired
    ] == revoked_concepts
    assert get_concepts(first_run) == before
    assert all(check.passed for check in verify_run(run).checks)
    with pytest.raises(InputError, match="has no concept 'blue'"):
        control.train_from_parent(first_run, ["blue"])


def test_prototype_can_be_revoked(settings, idx_directory):
    control.resume_run(
        parent := create_run(settings, builders.build_prototype_config(), str(idx_directory))
    )
    status = control.train_from_parent(parent, [get_concepts(parent)[0].card.id])
    run = Run.from_id(settings, status.run_id)
    assert get_concepts(run)[: len(get_concepts(parent)) - 1] == get_concepts(parent)[1:]
    assert all(check.passed for check in verify_run(run).checks)


def test_names_are_escaped_in_the_audit_trail_and_absent_from_paths(first_run, home):
    export_run(first_run, Path("out"), with_samples=True)
    rows = list(csv.DictReader(Path("out/trail.csv").read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in rows[:3]] == [f"'{UNSAFE_NAMES[0]}", *UNSAFE_NAMES[1:3]]
    assert [row["weights_sha256"] for row in rows] == [
        concept.card.fingerprint for concept in get_concepts(first_run)
    ]
    paths = [*(home / "store").rglob("*"), *Path("out").rglob("*")]
    assert all(path.name.isascii() and not set(path.name) & set('<=" ') for path in paths)


def test_verification_of_a_corrupt_run_names_the_file(first_run, home):
    assert invoke_json("verify", first_run.id)["verified"]
    (weights,) = (home / "store" / first_run.build_key("models/ours")).glob("*/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x07")
    assert (
        "model.safetensors in the store"
        in invoke_json("verify", first_run.id, exits=1)["checks"][0]["detail"]
    )


def test_revoked_concept_is_not_reused_through_a_duplicate(first_run, run_factory):
    control.resume_run(duplicate_run := run_factory("pool.reuse=false"))
    child = control.train_from_parent(duplicate_run, [UNSAFE_NAMES[0]])
    assert child.review.reused > 0
    control.resume_run(later_run := run_factory())
    inherited_cards = {
        concept.inherited.card for concept in get_concepts(later_run) if concept.inherited
    }
    assert get_concepts(first_run)[1].card in inherited_cards
    assert get_concepts(first_run)[0].card not in inherited_cards


def write_digits(path, split, class_prefix=""):
    labels = [f"{class_prefix}{label}" for label in split.labels]
    np.savez(path, x=split.values[:, 0], y=labels)
    return path


def test_default_pool_offers_concepts_only_within_one_task(first_run, run_factory, digits):
    def count_pinned_concepts(data):
        pin_pool(run := run_factory(data=data))
        assert run.data.name != first_run.data.name
        return len(load_pinned_concepts(run))

    grown, disjoint = digits.train[:1000], digits.train[1000:1400]
    assert count_pinned_concepts(write_digits("grown.npz", grown)) == 7
    assert count_pinned_concepts(write_digits("relabelled.npz", grown, "class ")) == 0
    assert count_pinned_concepts(write_digits("disjoint.npz", disjoint)) == 0
    assign_alias(first_run.store, "digits", first_run.data)
    invoke_json("data", "add", "disjoint.npz", "--name", "digits")
    assert count_pinned_concepts("digits") == 7


def test_named_pool_crosses_tasks_with_its_source_and_no_text_about_it(run_factory, digits):
    source_data = write_digits("secret.npz", digits.train[1000:1600], "secret-")
    control.resume_run(source_run := run_factory("pool.name=team", data=source_data))
    assert all(concept.card.about for concept in get_concepts(source_run))
    status = control.resume_run(run := run_factory("pool.name=team", "pool.share=1"))
    assert status.review.reused > 0
    export_run(run, Path("out"), with_samples=True)
    assert b"secret-" not in b"".join(path.read_bytes() for path in Path("out").glob("*.*"))
    rows = csv.DictReader(Path("out/trail.csv").read_text("utf-8-sig").splitlines())
    assert {
        (row["inherited_from_data"], row["comment"]) for row in rows if row["inherited_from"]
    } == {(source_run.data.name, "")}
    verdicts = json.loads(Path("out/verdicts.json").read_text())
    assert {x["inherited"]["card"]["about"] for x in verdicts if x["inherited"]} == {""}
    assert source_run.data.name in status.report.read_text()
    assert invoke_json("verify", "out")["verified"]


def test_trail_lists_every_revoked_concept_and_no_id_is_reused(first_run, settings):
    first_concepts = get_concepts(first_run)
    revoked_ids = [first_concepts[index].card.id for index in (0, 3, 5)]
    child = Run.from_id(settings, control.train_from_parent(first_run, revoked_ids).run_id)
    revoked_ids += [get_concepts(child)[index].card.id for index in (0, -1)]
    grandchild = Run.from_id(settings, control.train_from_parent(child, revoked_ids[3:]).run_id)

    export_run(grandchild, Path("out"), with_samples=True)
    rows = list(csv.DictReader(Path("out/trail.csv").read_text("utf-8-sig").splitlines()))
    assert {row["card"] for row in rows if row["outcome"] == "revoked"} == set(revoked_ids)
    weights_by_id = {row["card"]: row["weights_sha256"] for row in rows}
    assert len(weights_by_id) == len(rows) == len(list(Path("out/cards").iterdir()))
    for run in (first_run, child, grandchild):
        for concept in get_concepts(run):
            assert weights_by_id[concept.card.id] == concept.card.fingerprint
    assert invoke_json("verify", "out")["verified"]
