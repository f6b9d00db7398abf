"""The number of cards that review takes with the simulated reviewer, as Markdown tables."""

from collections import Counter

import typer

from benchmarks.stored_runs import find_or_create_run
from benchmarks.timing import print_header, print_row
from flows import control
from interp_core.config_file import load_config
from tasks.runs.review_state import load_accepted_concepts
from tasks.runs.run import Run
from tasks.runs.status import Status

app = typer.Typer(add_completion=False)


def complete_run(preset: str, data: str, *, seed: int, pool: str) -> tuple[Run, Status]:
    overrides = [f"seed={seed}", f"pool.name={pool}", "review.reviewer=simulated"]
    # For the presets of Pan and Zhang (2021), only clean accuracy is reported.
    eps = 0 if preset.endswith("-paper") else 0.1
    run = find_or_create_run(load_config(preset, [*overrides, f"evaluation.eps=[{eps}]"]), data)
    return run, control.resume_run(run)


def format_concept_counts(run: Run, *, inherited_only: bool = False) -> str:
    concepts = load_accepted_concepts(run)
    counts = Counter(
        concept.name for concept in concepts if concept.inherited or not inherited_only
    )
    return ", ".join(
        f"{name} × {count}" if count > 1 else name for name, count in sorted(counts.items())
    )


@app.command("colours")
def benchmark_colour_concepts(data: str = "mnist", seeds: int = 5) -> None:
    """List the concepts of cmnist-paper, and those that mnist-paper inherits from its pool."""
    print_header("Seed", "Accuracy", "Cards", "Concepts")
    for seed in range(seeds):
        run, status = complete_run("cmnist-paper", data, seed=seed, pool=f"colours-{seed}")
        print_row(seed, status.accuracy, status.review.cards, format_concept_counts(run))
    run, status = complete_run("mnist-paper", data, seed=0, pool="colours-0")
    print_row(
        "then MNIST",
        status.accuracy,
        status.review.cards,
        format_concept_counts(run, inherited_only=True),
    )


@app.command("reuse")
def benchmark_concept_reuse(data: str = "mnist", seed: list[int] = [0, 1, 2]) -> None:  # noqa: B006
    """For each seed, train with an empty pool, and then with a new seed and the populated pool."""
    print_header(
        "Seed", "Cards", "Kept", "Inherited", "Clean", "Robust", "Certified", "Explanation"
    )
    for first_seed in seed:
        for run_seed in (first_seed, first_seed + 10):
            run, status = complete_run("mnist", data, seed=run_seed, pool=f"reuse-{first_seed}")
            review = status.review
            robustness = status.get_robustness(run.config.evaluation.eps[0])
            accuracies = (
                status.accuracy,
                robustness.attacked,
                robustness.certified,
                robustness.explanation_certified,
            )
            print_row(run_seed, review.cards, review.accepted, review.reused, *accuracies)


if __name__ == "__main__":
    app()
