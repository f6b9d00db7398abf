"""Revocation of verdicts, as a new run that reuses all the work that does not depend on them."""

from collections.abc import Sequence

from interp_core.errors import InputError
from review.changes import is_acceptance_withdrawn
from review.names import compute_name_key
from review.verdicts import Verdict
from tasks.runs.concept_pool import compute_concept_id, get_run_pool
from tasks.runs.late_changes import load_late_changes
from tasks.runs.records import RevocationRecord, RunRecord, VerdictsRecord
from tasks.runs.review_state import load_accepted_concepts, load_amendments, load_review_states
from tasks.runs.reviews import check_reviewer, find_withdrawal, refresh_sign_off
from tasks.runs.run import Run, generate_run_id
from tasks.runs.step_specs import require_model
from tasks.runs.superseded import commit_superseded
from tasks.store import keys
from tasks.store.record_store import AnyBody


def create_revoked_run(parent: Run, names_or_ids: Sequence[str], forbid: Sequence[str] = ()) -> Run:
    """Create a child run of `parent` without some concepts, and retire them in the pool.

    Layers up to the first one that loses a concept are copied, and that one is reopened. Later
    layers depend on its outputs, so they are retrained, and inherit what still matches the pool.
    Their earlier verdicts stay in the audit trail, and their card ids are not reused. Answers that
    were changed after `parent` was finished take effect too.

    Args:
        parent: The run whose verdicts are revoked. It is not modified.
        names_or_ids: Card ids or concept names. A name selects all concepts that have it.
        forbid: More of them, for which the data of an image run is also repaired.

    Raises:
        InputError: An item matches no concept, or the reviewer is not configured.
    """
    review_states = load_review_states(parent)
    forbidden_verdicts = _find_all_concepts(parent, forbid)
    revoked_verdicts = [*_find_all_concepts(parent, names_or_ids), *forbidden_verdicts]
    check_reviewer(parent.settings, parent.config.review.reviewer)
    refresh_sign_off(parent)
    late_changes = load_late_changes(parent.store, review_states)
    revoked_verdicts += [
        concept
        for concept in load_accepted_concepts(parent)
        if (current := late_changes.get(concept))
        and is_acceptance_withdrawn(concept, current)
        and (concept.inherited or not current.accepted)
    ]
    child = _copy_rounds(parent, revoked_verdicts, reopens=True)
    if pool := get_run_pool(parent):
        for verdict in revoked_verdicts:
            pool.retire_concept(compute_concept_id(verdict))
    _commit_run_record(parent, child, forbidden=tuple(forbidden_verdicts))
    return child


def find_or_create_refitted_run(parent: Run, names_or_ids: Sequence[str]) -> Run:
    """Return the child run of `parent` that leaves out some concepts and only refits the head.

    It needs no review, and the pool does not change. `names_or_ids` is as in `create_revoked_run`.

    Raises:
        InputError: `parent` has no model or its sign-off is withdrawn, an item matches no concept
            of the last layer, or no model would remain.
    """
    require_model(parent)
    if withdrawal := find_withdrawal(parent):
        raise InputError(f"Run {parent.id} cannot be refitted. {withdrawal} Use --revoke.")
    verdicts = _find_all_concepts(parent, names_or_ids)
    concepts = load_review_states(parent)[-1].concepts
    if inner := [verdict for verdict in verdicts if verdict not in concepts]:
        raise InputError(
            f"Later layers read {inner[0].card.id}, so refitting the head is not enough. "
            f"Use `interp train --from {parent.id} --revoke CONCEPT`."
        )
    remaining_classes = {concept.card.of_class for concept in concepts if concept not in verdicts}
    if remaining_classes != {concept.card.of_class for concept in concepts}:
        raise InputError("--without would leave a class with no concept. Name fewer concepts.")
    card_ids = tuple(sorted({verdict.card.id for verdict in verdicts}))
    for run in Run.list_runs(parent.settings):
        if (run.record.parent, run.record.without) == (parent.id, card_ids):
            return run
    child = _copy_rounds(parent, verdicts, reopens=False)
    _commit_run_record(parent, child, without=card_ids)
    return child


def _copy_rounds(parent: Run, revoked_verdicts: Sequence[Verdict], *, reopens: bool) -> Run:
    """Start a child run with the layers of `parent` up to the first that loses a concept."""
    review_states = load_review_states(parent)
    late_changes = load_late_changes(parent.store, review_states)
    child = Run(parent.settings, parent.store, generate_run_id())
    reopened_index = min(verdict.card.layer for verdict in revoked_verdicts)
    next_round_name = keys.format_round_name(
        reopened_index, review_states[reopened_index].round_count
    )
    revocation_name = keys.format_round_record_name(next_round_name, "revocation")
    round_record_names = [
        keys.format_round_record_name(keys.format_round_name(layer_index, round_index), kind)
        for layer_index in range(reopened_index + 1)
        for round_index in range(review_states[layer_index].round_count + 1)
        for kind in keys.ROUND_RECORD_KINDS
        if round_index < review_states[layer_index].round_count
        or kind in ("revocation", "restart", "repair", "update")
    ]
    for name in (keys.DATA_RECORD, *round_record_names):
        if name != revocation_name and (record := parent.find_record(name, AnyBody)):
            child.commit_record(name, record.body, record.read_files(*record.checksums))
    amendments = load_amendments(parent)
    amendments += [current for verdict, current in late_changes.items() if not verdict.inherited]
    if amendments:
        child.store.append_record(
            child.build_key(keys.AMENDMENTS_PREFIX), VerdictsRecord(verdicts=tuple(amendments))
        )
    earlier_revocation = parent.find_record(revocation_name, RevocationRecord)
    earlier_cards = earlier_revocation.body.cards if earlier_revocation else ()
    cards = tuple(dict.fromkeys([*earlier_cards, *(verdict.card for verdict in revoked_verdicts)]))
    child.commit_record(revocation_name, RevocationRecord(cards=cards, reopens=reopens))
    commit_superseded(parent, child, copied_layer_count=reopened_index + 1, revoked_cards=cards)
    return child


def _commit_run_record(
    parent: Run, child: Run, *, forbidden: tuple[Verdict, ...] = (), without: tuple[str, ...] = ()
) -> None:
    """Call this last, so that a partially copied run can never be resumed."""
    record = RunRecord(
        config=parent.config,
        source=parent.data.name,
        parent=parent.id,
        data_label=parent.record.data_label,
        forbidden=forbidden,
        without=without,
    )
    child.commit_record(keys.RUN_RECORD, record)


def _find_all_concepts(run: Run, names_or_ids: Sequence[str]) -> list[Verdict]:
    return [verdict for item in names_or_ids for verdict in _find_concepts(run, item)]


def _find_concepts(run: Run, name_or_id: str) -> list[Verdict]:
    concepts = load_accepted_concepts(run)
    matches = [
        concept
        for concept in concepts
        if name_or_id == concept.card.id
        or compute_name_key(name_or_id) == compute_name_key(concept.name)
    ]
    if not matches:
        known_names = ", ".join(sorted({repr(concept.name) for concept in concepts})) or "none"
        raise InputError(
            f"Run {run.id} has no concept {name_or_id!r}. Its concepts are: {known_names}."
        )
    return matches
