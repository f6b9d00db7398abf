"""Review of a whole run by a Python function."""

from collections.abc import Callable
from dataclasses import dataclass

from flows import control
from tasks.operations.open_cards import (
    OpenCard,
    list_open_cards,
    require_scripted_review,
    submit_verdict,
)
from tasks.runs.run import Run
from tasks.runs.status import Status


@dataclass(frozen=True)
class Decision:
    """The `choice` and `name` arguments of `submit_verdict`."""

    choice: str
    name: str = ""


def review_run(run: Run, decide: Callable[[OpenCard], Decision], *, by: str) -> Status:
    """Resume `run`, and vote on each of its cards with `decide`, under the name `by`.

    Returns:
        The status once the run has ended, or once its open cards need only other voters.

    Raises:
        InputError: The run's reviewer is not `api`, or `decide` returned an invalid decision.
    """
    require_scripted_review(run)
    while True:
        status = control.resume_run(run, wait=False)
        cards = [card for card in list_open_cards(run) if not card.has_voter(by)]
        if status.state != "waiting_for_review" or not cards:
            return status
        for card in cards:
            decision = decide(card)
            submit_verdict(run, card.card_id, decision.choice, by=by, name=decision.name)
