"""The effect of answers that are changed before the model is finished."""

from collections.abc import Sequence

from review.verdicts import Verdict
from tasks.runs.records import RestartRecord, RevocationRecord, VerdictsRecord
from tasks.runs.review_state import LayerReviewState
from tasks.runs.run import Run
from tasks.store import keys


def list_own_verdicts(review_states: Sequence[LayerReviewState]) -> list[Verdict]:
    """Return the verdicts that reviewers can still change: those with votes on their own card."""
    return [
        verdict
        for state in review_states
        for verdict in state.verdicts
        if verdict.votes and not verdict.inherited
    ]


def list_retracted(
    review_states: Sequence[LayerReviewState], changed_verdicts: Sequence[Verdict]
) -> list[Verdict]:
    """Return those of `changed_verdicts` that no longer accept a concept of the model."""
    concept_cards = {concept.card for state in review_states for concept in state.concepts}
    return [
        verdict
        for verdict in changed_verdicts
        if verdict.card in concept_cards and not verdict.accepted
    ]


def commit_amendments(
    run: Run,
    review_states: Sequence[LayerReviewState],
    changed_verdicts: Sequence[Verdict],
    *,
    open_layer_index: int,
) -> None:
    """Make `changed_verdicts` replace the stored ones. This is idempotent.

    A concept that is no longer accepted is revoked, and the later layers, which read its output,
    start again. Call this just before the open round's verdicts are committed: no step can have
    started then that would read the records.

    Args:
        run: A run with an open round.
        review_states: Its layers, without the open round.
        changed_verdicts: The current form of verdicts of closed rounds.
        open_layer_index: The layer of the open round.
    """

    def get_next_record_name(layer_index: int, kind: keys.RoundRecordKind) -> str:
        round_index = review_states[layer_index].round_count + (layer_index == open_layer_index)
        return keys.format_round_record_name(keys.format_round_name(layer_index, round_index), kind)

    def is_revocable(verdict: Verdict) -> bool:
        name = get_next_record_name(verdict.card.layer, "revocation")
        existing = run.find_record(name, RevocationRecord)
        return existing is None or verdict.card in existing.body.cards

    retracted = list_retracted(review_states, changed_verdicts)
    # Only one revocation fits before a round. A change that misses it is found again later.
    deferred = [verdict for verdict in retracted if not is_revocable(verdict)]
    changed_verdicts = [verdict for verdict in changed_verdicts if verdict not in deferred]
    if retracted := [verdict for verdict in retracted if verdict not in deferred]:
        reopened_index = min(verdict.card.layer for verdict in retracted)
        for layer_index in range(reopened_index + 1, len(review_states)):
            if review_states[layer_index].round_count or layer_index == open_layer_index:
                run.commit_record(get_next_record_name(layer_index, "restart"), RestartRecord())
        cards = [verdict.card for verdict in retracted if verdict.card.layer == reopened_index]
        run.commit_record(
            get_next_record_name(reopened_index, "revocation"), RevocationRecord(cards=tuple(cards))
        )
    if changed_verdicts:
        run.store.append_record(
            run.build_key(keys.AMENDMENTS_PREFIX), VerdictsRecord(verdicts=tuple(changed_verdicts))
        )
