"""`interp concepts`: commands for the concept pool."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from interp_cli.output import Json, Output, build_table, open_output
from tasks.store import keys

if TYPE_CHECKING:
    from tasks.runs.concept_pool import Pool

app = typer.Typer(help="List, show, rename and retire the concepts that later runs may reuse.")

PoolName = Annotated[str | None, Option("--pool", help="By default the pool `default`.")]
ConceptReference = Annotated[
    str, Argument(metavar="CONCEPT", help="A concept id, or a name that is unique in the pool.")
]
SOURCE_LABELS = {"label-studio": "people", "simulated": "simulated"}


@app.callback(invoke_without_command=True)
def select_pool(context: typer.Context, pool_name: PoolName = None, as_json: Json = False) -> None:
    context.obj = pool_name
    if context.invoked_subcommand is None:
        list_concepts(context, pool_name, as_json)


@app.command("list")
def list_concepts(
    context: typer.Context, pool_name: PoolName = None, as_json: Json = False
) -> None:
    """List a pool's concepts."""
    with open_output(as_json) as out:
        pool = _open_pool(context, pool_name)
        concepts = pool.list_concepts()
        pool_names = pool.store.list_children(keys.POOLS_PREFIX)
        rows = [
            [
                concept.id,
                f"{concept.name} (retired)" if concept.retired else concept.name,
                SOURCE_LABELS.get(concept.verdict.source, "script"),
                concept.data,
                str(len(concept.layers)),
                f"{concept.fidelity:.3f}",
            ]
            for concept in concepts
        ]
        out.print_result(
            {
                "pool": pool.name,
                "pools": pool_names,
                "concepts": [concept.model_dump(mode="json") for concept in concepts],
            },
            build_table(["Id", "Name", "Review", "Data", "Layer", "Fidelity"], rows)
            if rows
            else f"Pool {pool.name} is empty.",
            f"Pools: {', '.join(pool_names) or 'none yet'}",
        )


@app.command("show")
def show_concept(
    context: typer.Context,
    concept: ConceptReference,
    pool_name: PoolName = None,
    as_json: Json = False,
) -> None:
    """Show a concept's verdict and origin, and download its card."""
    with open_output(as_json) as out:
        _print_concept(out, _open_pool(context, pool_name), concept)


@app.command("rename")
def rename_concept(
    context: typer.Context,
    concept: ConceptReference,
    name: str,
    pool_name: PoolName = None,
    as_json: Json = False,
) -> None:
    """Rename a concept for later runs. Its verdict keeps the original name."""
    with open_output(as_json) as out:
        pool = _open_pool(context, pool_name)
        concept_id = pool.resolve_concept(concept).id
        pool.rename_concept(concept_id, name)
        _print_concept(out, pool, concept_id)


@app.command("retire")
def retire_concept(
    context: typer.Context,
    concept: ConceptReference,
    undo: Annotated[bool, Option("--undo", help="Restore a retired concept.")] = False,
    pool_name: PoolName = None,
    as_json: Json = False,
) -> None:
    """Exclude a concept from later runs. Existing models do not change."""
    with open_output(as_json) as out:
        pool = _open_pool(context, pool_name)
        concept_id = pool.resolve_concept(concept).id
        pool.retire_concept(concept_id, retired=not undo)
        _print_concept(out, pool, concept_id)


def _open_pool(context: typer.Context, name: str | None) -> Pool:
    from tasks.runs.concept_pool import Pool
    from tasks.runs.run import open_store
    from tasks.settings import load_settings

    return Pool(open_store(load_settings()), name or context.obj or "default")


def _print_concept(out: Output, pool: Pool, id_or_name: str) -> None:
    from tasks.runs.concept_pool import CARD_FILE
    from tasks.settings import load_settings
    from tasks.store.filesystem import FilesystemObjectStore

    concept = pool.resolve_concept(id_or_name)
    card_directory = load_settings().home / "cards"
    FilesystemObjectStore(card_directory).create_object(
        f"{concept.id}.png", pool.read_file(concept.id, CARD_FILE)
    )
    card_path = card_directory / f"{concept.id}.png"
    out.print_result(
        concept.model_dump(mode="json") | {"card": str(card_path)},
        f"{concept.name} ({concept.id}){', retired' if concept.retired else ''}",
        f"From {concept.verdict.card.id} of run {concept.run_id}, on {concept.data}.",
        *(
            f"{vote.choice} by {vote.by}, {vote.at:%Y-%m-%d %H:%M %Z}: {vote.name}"
            for vote in concept.verdict.votes
        ),
        f"Its detector reads {'brightness' if concept.ignores_colour else 'colour'}, "
        f"with fidelity {concept.fidelity:.3f}.",
        f"Card: {card_path}",
    )
