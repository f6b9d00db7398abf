"""The review state of a run's layers, derived from its records alone."""

import sys
from dataclasses import dataclass, replace
from itertools import count

from interp_core.concepts.sign_off import HUMAN_SOURCE
from interp_core.families.base import get_family
from review.curve_verdicts import drop_outdated_terms
from review.reviewer import get_card_file_name
from review.verdicts import Card, Verdict
from tasks.runs.records import RevocationRecord, RoundRecord, UpdateRecord, VerdictsRecord
from tasks.runs.run import Run
from tasks.store import keys

DEFAULT_CARDS_PER_NEURON = 3
REVOCATION_KINDS: tuple[keys.RoundRecordKind, ...] = ("repair", "revocation")


@dataclass(frozen=True)
class LayerReviewState:
    round_count: int
    """The number of rounds whose verdicts are committed."""
    verdicts: tuple[Verdict, ...]
    concepts: tuple[Verdict, ...]
    """The accepted neurons, up to the layer's width, by round and then by descending importance."""
    neuron_indices: tuple[int, ...]
    """The indices of `concepts` in the network of the last round."""
    is_open: bool
    """Whether the layer gets another round."""
    missing_reason: str
    """Why there can be no model yet, as the subject of "... was accepted". Empty if there can."""
    revoked_cards: tuple[Card, ...]
    remaining_round_count: int = 0
    """The maximum number of further rounds, if the layer is open."""
    first_round_index: int = 0
    """The round at which the layer last started anew. All fields above begin there."""
    discarded_verdicts: tuple[Verdict, ...] = ()
    """The verdicts before `first_round_index`."""
    replaced_verdicts: tuple[Verdict, ...] = ()
    """The earlier forms of verdicts whose votes were changed after their round closed."""
    update_round_index: int = 0
    """The first round on the run's data. Earlier rounds are an ancestor's, on other data."""
    pending_rechecks: tuple[Card, ...] = ()
    """If any, the next round trains nothing, and shows these concepts again."""

    @property
    def reviewed_card_count(self) -> int:
        """The number of cards shown to reviewers, which excludes inherited verdicts."""
        return sum(not verdict.inherited for verdict in self.verdicts)


def load_review_state(
    run: Run, layer_index: int, *, before_round: int | None = None
) -> LayerReviewState:
    """Return a layer's state after all its reviewed rounds, or those before index `before_round`.

    A layer closes when it is full, when its round or card budget is exhausted, or when
    `review.patience` consecutive rounds add no concept. A layer without a concept gets all its
    rounds, because closing it would stop the run. A layer without a width closes as soon as a
    model can be built: for prototypes, when every class has one.
    """
    review_config = run.config.review
    family = get_family(run.config.family)
    width = family.list_layer_widths(run.config)[layer_index]
    verdicts: list[Verdict] = []
    concepts: list[Verdict] = []
    neuron_indices: list[int] = []
    revoked_cards: list[Card] = []
    round_limit = review_config.rounds
    rounds_without_progress = 0
    first_round_index = 0
    discarded_verdicts: list[Verdict] = []
    can_change = review_config.reviewer == HUMAN_SOURCE
    can_reopen = bool(can_change or run.record.parent or run.list_children(keys.REPAIRS_PREFIX))
    is_proposal_accepted = False
    update_round_index = 0
    rechecks: tuple[Card, ...] = ()
    needs_candidates = False
    for round_index in count():
        name = keys.format_round_name(layer_index, round_index)
        update_name = keys.format_round_record_name(name, "update")
        if run.record.parent and (update := run.find_record(update_name, UpdateRecord)):
            update_round_index = round_index
            rechecks, needs_candidates = update.body.cards, update.body.adds_concepts
            round_limit = round_index + bool(rechecks) + needs_candidates * review_config.rounds
            rounds_without_progress = 0
            is_proposal_accepted = False
            if update.body.discards_concepts:
                concepts, neuron_indices = [], []
        if can_reopen and run.has_record(keys.format_round_record_name(name, "restart")):
            discarded_verdicts += verdicts
            verdicts, concepts, neuron_indices, revoked_cards = [], [], [], []
            first_round_index = round_index
            round_limit = round_index + review_config.rounds
            rounds_without_progress = 0
        if round_index == round_limit and run.has_record(
            keys.format_round_record_name(name, "extension")
        ):
            round_limit += review_config.rounds
        for kind in REVOCATION_KINDS if can_reopen else ():
            revocation_name = keys.format_round_record_name(name, kind)
            if (revocation := run.find_record(revocation_name, RevocationRecord)) is None:
                continue
            revoked_cards += revocation.body.cards
            neuron_indices = [
                index
                for index, concept in zip(neuron_indices, concepts, strict=True)
                if concept.card not in revoked_cards
            ]
            concepts = [concept for concept in concepts if concept.card not in revoked_cards]
            round_limit = round_index + (review_config.rounds if revocation.body.reopens else 0)
            rounds_without_progress = 0
            is_proposal_accepted = False
        record = run.find_record(keys.format_round_record_name(name, "verdicts"), VerdictsRecord)
        if record is None or round_index == before_round:
            break
        if any(verdict.card.rechecks for verdict in record.body.verdicts):
            verdicts += record.body.verdicts
            concepts, neuron_indices = _apply_rechecks(concepts, neuron_indices, record.body)
            if not all(verdict.accepted for verdict in record.body.verdicts):
                round_limit = round_index + 1 + review_config.rounds
            rechecks = ()
            continue
        needs_candidates = False
        accepted = [verdict for verdict in record.body.verdicts if verdict.accepted]
        new_concepts = accepted if width is None else accepted[: width - len(concepts)]
        neuron_indices = [*range(len(concepts)), *(verdict.card.neuron for verdict in new_concepts)]
        is_proposal_accepted = len(accepted) == len(record.body.verdicts)
        verdicts += record.body.verdicts
        concepts += new_concepts
        rounds_without_progress = 0 if new_concepts else rounds_without_progress + 1

    concepts = drop_outdated_terms(concepts, verdicts, revoked_cards)
    forms_by_card = {verdict.card: [verdict] for verdict in (*discarded_verdicts, *verdicts)}
    for amended in load_amendments(run) if can_change else ():
        if (forms := forms_by_card.get(amended.card)) and amended not in forms:
            forms.append(amended)

    def apply_amendments(originals: list[Verdict]) -> tuple[Verdict, ...]:
        return tuple(forms_by_card[verdict.card][-1] for verdict in originals)

    missing_reason = _describe_missing_concepts(
        verdicts, concepts, None if width is None else layer_index
    )
    is_complete = not missing_reason and (
        width in (None, len(concepts))
        or (family.closes_when_all_accepted and is_proposal_accepted)
        or rounds_without_progress >= review_config.patience
    )
    concept_ids = {concept.card.id for concept in concepts}
    state = LayerReviewState(
        round_count=round_index,
        verdicts=apply_amendments(verdicts),
        concepts=apply_amendments(concepts),
        neuron_indices=tuple(neuron_indices),
        is_open=False,
        missing_reason=missing_reason,
        revoked_cards=tuple(revoked_cards),
        remaining_round_count=round_limit - round_index,
        first_round_index=first_round_index,
        discarded_verdicts=apply_amendments(discarded_verdicts),
        replaced_verdicts=tuple(form for forms in forms_by_card.values() for form in forms[:-1]),
        update_round_index=update_round_index,
        pending_rechecks=tuple(card for card in rechecks if card.rechecks in concept_ids),
    )
    is_open = (
        round_index < round_limit
        and not is_complete
        and compute_card_budget(run, layer_index, state) > 0
    )
    return replace(state, is_open=is_open or needs_candidates or bool(state.pending_rechecks))


def _apply_rechecks(
    concepts: list[Verdict], neuron_indices: list[int], record: VerdictsRecord
) -> tuple[list[Verdict], list[int]]:
    """Replace each rechecked concept's verdict in its position, or drop the concept."""
    rechecks = {verdict.card.rechecks: verdict for verdict in record.verdicts}
    current = [rechecks.get(concept.card.id, concept) for concept in concepts]
    return (
        [verdict for verdict in current if verdict.accepted],
        [index for index, verdict in zip(neuron_indices, current, strict=True) if verdict.accepted],
    )


def load_amendments(run: Run) -> list[Verdict]:
    """Return the verdicts that replace those of closed rounds, oldest first."""
    records = (
        run.find_record(keys.join_key(keys.AMENDMENTS_PREFIX, number), VerdictsRecord)
        for number in run.list_children(keys.AMENDMENTS_PREFIX)
    )
    return [verdict for record in records if record for verdict in record.body.verdicts]


def _describe_missing_concepts(
    verdicts: list[Verdict], concepts: list[Verdict], layer_index: int | None
) -> str:
    if not concepts:
        return "Nothing" if layer_index is None else f"Nothing in layer {layer_index + 1}"
    reviewed_classes = {verdict.card.of_class for verdict in verdicts}
    missing_count = len(reviewed_classes - {concept.card.of_class for concept in concepts})
    if missing_count:
        return f"No prototype of {missing_count} {'class' if missing_count == 1 else 'classes'}"
    return ""


def compute_card_budget(run: Run, layer_index: int, state: LayerReviewState) -> int:
    """Return the maximum number of cards in the layer's next round.

    The run's budget is divided among the layers in proportion to their widths. A layer without a
    concept may exceed its quota, because the run cannot continue without one. New data renews it.
    """
    widths = [width or 0 for width in get_family(run.config.family).list_layer_widths(run.config)]
    if not widths[layer_index]:
        return sys.maxsize
    review_config = run.config.review
    run_budget = review_config.run_cards or DEFAULT_CARDS_PER_NEURON * sum(widths)
    quota = max(1, run_budget * widths[layer_index] // sum(widths))
    spent_count = sum(
        not (verdict.inherited or verdict.card.rechecks)
        for verdict in state.verdicts
        if verdict.card.round >= state.update_round_index
    )
    remaining = quota + len(state.revoked_cards) - spent_count
    layer_budget = quota if state.missing_reason and remaining <= 0 else remaining
    return min(review_config.round_cards or sys.maxsize, layer_budget)


def read_card_image(run: Run, card: Card) -> bytes:
    """Return the PNG of `card` exactly as reviewers saw it."""
    name = keys.format_round_name(card.layer, card.round)
    record = run.read_record(keys.format_round_record_name(name, "training"), RoundRecord)
    return record.read_file(get_card_file_name(card))


def load_review_states(run: Run) -> list[LayerReviewState]:
    return [
        load_review_state(run, layer_index)
        for layer_index in range(run.config.reviewed_layer_count)
    ]


def load_accepted_concepts(run: Run) -> list[Verdict]:
    """Return the concepts of all layers, in the model's order."""
    return [concept for state in load_review_states(run) for concept in state.concepts]
