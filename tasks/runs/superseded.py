"""The ancestors' verdicts on layers that a derived run retrains, which stay in its audit trail."""

from collections.abc import Sequence

from review.reviewer import get_card_file_name
from review.verdicts import Card, Verdict
from tasks.runs.records import TimestampedRecord
from tasks.runs.review_state import load_review_states, read_card_image
from tasks.runs.run import Run
from tasks.store import keys


class SupersededRecord(TimestampedRecord):
    """Its files are the card images of `verdicts`."""

    verdicts: tuple[Verdict, ...] = ()
    revoked_cards: tuple[Card, ...] = ()
    round_offsets: dict[int, int] = {}  # noqa: RUF012  # pydantic copies it
    """By layer index, the number of rounds that ancestors trained and the run did not copy."""


def load_superseded(run: Run) -> SupersededRecord:
    """Return the run's record, or an empty one if the run supersedes nothing."""
    record = run.find_record(keys.SUPERSEDED_RECORD, SupersededRecord)
    return record.body if record else SupersededRecord()


def get_round_offset(run: Run, layer_index: int) -> int:
    """Return the `Card.round_offset` that keeps new card ids distinct from all ancestors' ids."""
    return load_superseded(run).round_offsets.get(layer_index, 0)


def commit_superseded(
    parent: Run, child: Run, *, copied_layer_count: int, revoked_cards: Sequence[Card]
) -> None:
    """Record in `child` the rounds of `parent` and its ancestors that `child` does not copy.

    Args:
        parent: The run that `child` is derived from.
        child: The new run.
        copied_layer_count: The number of leading layers whose reviewed rounds `child` copies.
        revoked_cards: The cards whose verdicts `child` revokes.
    """
    earlier = load_superseded(parent)
    verdicts = list(earlier.verdicts)
    all_revoked_cards = [*earlier.revoked_cards, *revoked_cards]
    round_offsets = {}
    for layer_index, state in enumerate(load_review_states(parent)):
        next_round_name = keys.format_round_name(layer_index, state.round_count)
        has_open_round = parent.has_record(
            keys.format_round_record_name(next_round_name, "training")
        )
        round_offsets[layer_index] = earlier.round_offsets.get(layer_index, 0) + has_open_round
        all_revoked_cards += state.revoked_cards
        if layer_index >= copied_layer_count:
            verdicts += (*state.discarded_verdicts, *state.verdicts)
            round_offsets[layer_index] += state.round_count
    record = SupersededRecord(
        verdicts=tuple(verdicts),
        revoked_cards=tuple(dict.fromkeys(all_revoked_cards)),
        round_offsets=round_offsets,
    )
    files = {
        get_card_file_name(verdict.card): read_trail_card_image(parent, verdict.card)
        for verdict in verdicts
    }
    child.commit_record(keys.SUPERSEDED_RECORD, record, files)


def read_trail_card_image(run: Run, card: Card) -> bytes:
    """Return the PNG of any card in the run's audit trail, superseded or not."""
    record = run.find_record(keys.SUPERSEDED_RECORD, SupersededRecord)
    if record and get_card_file_name(card) in record.checksums:
        return record.read_file(get_card_file_name(card))
    return read_card_image(run, card)
