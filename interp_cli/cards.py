"""The commands of the api reviewer."""

from typing import Annotated

from typer import Argument, Option

from interp_cli.options import RunId, open_run
from interp_cli.output import Json, open_output


def list_cards(run_id: RunId, as_json: Json = False) -> None:
    """List the cards that await a verdict, and copy their images to this machine."""
    with open_output(as_json) as out:
        from tasks.operations.open_cards import list_open_cards

        cards = list_open_cards(open_run(run_id))
        out.print_result(
            {"run_id": run_id, "cards": [card.model_dump(mode="json") for card in cards]},
            *(
                f"{card.card_id}  {card.suggested_name}\n  {card.description}\n  {card.image}"
                for card in cards
            ),
            f"Open cards: {len(cards)}.",
        )


def give_verdict(
    run_id: RunId,
    card_id: Annotated[str, Argument(help="A card id, as listed by `interp cards`.")],
    choice: Annotated[
        str,
        Argument(
            metavar="accept|reject|unsure|forbid", help="A curve of one number also: rise, fall."
        ),
    ],
    by: Annotated[str, Option(metavar="WHO", help="The name that the vote is recorded under.")],
    name: Annotated[
        str, Option(help="The concept's name; by default the suggested one.", show_default=False)
    ] = "",
    as_json: Json = False,
) -> None:
    """Vote on a card of a run with --reviewer api. It is recorded as given by script."""
    with open_output(as_json) as out:
        from tasks.operations.open_cards import count_open_cards, submit_verdict

        run = open_run(run_id)
        vote = submit_verdict(run, card_id, choice, by=by, name=name)
        open_count = count_open_cards(run)
        fields = {"choice": choice, "name": vote.name, "by": vote.by, "source": "api"}
        out.print_result(
            {"run_id": run_id, "card_id": card_id, **fields, "open_cards": open_count},
            f"{card_id}: {choice}, by script as {vote.by}. Open cards: {open_count}.",
            *(() if open_count else [f"Continue with `interp resume {run_id} --no-wait`."]),
        )
