"""What the verdicts on the cards of a curve model mean for its terms."""

from collections.abc import Sequence

from review.verdicts import DIRECTIONS, Card, Verdict


def find_demanded_direction(verdict: Verdict) -> int:
    """Return 1 if the curve must be refitted to only rise, −1 to only fall, and else 0.

    A demand holds if nobody demands the opposite, and with the accepting votes it has a majority.
    """
    demands = [DIRECTIONS[vote.choice] for vote in verdict.votes if vote.choice in DIRECTIONS]
    has_majority = 2 * (len(demands) + len(verdict.accept_votes)) > len(verdict.votes)
    is_applicable = verdict.card.takes_direction and not verdict.accepted
    return demands[0] if is_applicable and has_majority and len(set(demands)) == 1 else 0


def drop_outdated_terms(
    concepts: Sequence[Verdict], verdicts: Sequence[Verdict], revoked_cards: Sequence[Card]
) -> list[Verdict]:
    """Return the `concepts` that later or related verdicts leave in force.

    A card for the same columns replaces an earlier one. A pair goes if the curve of either of its
    columns was revoked or not accepted. Concepts of other families, which have no columns, stay.
    """
    latest_cards = {verdict.card.columns: verdict.card for verdict in verdicts}
    refused_cards = [
        *revoked_cards,
        *(verdict.card for verdict in verdicts if not verdict.accepted),
    ]
    refused_columns = {card.columns[0] for card in refused_cards if len(card.columns) == 1}

    def is_in_force(card: Card) -> bool:
        has_refused_column = len(card.columns) == 2 and bool(refused_columns & set(card.columns))
        return not card.columns or (latest_cards[card.columns] == card and not has_refused_column)

    return [concept for concept in concepts if is_in_force(concept.card)]
