"""Accuracy and robustness of the presets on the whole test split, as a Markdown table.

Training takes hours, so matching runs in the store are reused.
"""

from dataclasses import dataclass
from statistics import median
from typing import Annotated

import typer

from benchmarks.stored_runs import compute_training_minutes, find_or_create_run
from benchmarks.timing import print_header, print_row
from flows import control
from interp_core.config_file import load_config
from tasks.runs.records import RoundRecord
from tasks.runs.review_state import load_review_states
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, TrainRound


@dataclass(frozen=True)
class Case:
    preset: str
    eps: float
    seeds: int = 3


CASES = (
    Case("cmnist", 0.3),
    Case("mnist", 0.1),
    Case("mnist-wide", 0.1, seeds=1),
    Case("mnist-wide", 0.3, seeds=1),
    Case("mnist-adversarial", 0.3, seeds=1),
)
HEADERS = ("Preset", "ε", "Clean", "Attacked", "Certified", "Explanation", "Neurons", "Minutes")


def train_case(case: Case, seed: int, data: str, *, reviewed_run: Run | None = None) -> Run:
    reviewer = "none" if reviewed_run else "simulated"
    overrides = [
        f"seed={seed}",
        f"review.reviewer={reviewer}",
        f"evaluation.eps=[{case.eps}]",
        "pool.name=none",
    ]
    run = find_or_create_run(load_config(case.preset, overrides, eps=case.eps), data)
    if reviewed_run:
        _copy_identical_rounds(reviewed_run, run)
    if not run.has_record(FinishModel().record_name):
        control.resume_run(run)
    return run


def _copy_identical_rounds(reviewed: Run, unreviewed: Run) -> None:
    """Copy the rounds up to the first rejection, which are identical in both runs."""
    for index, layer in enumerate(load_review_states(reviewed)):
        name = TrainRound(layer=index, number=0).record_name
        record = reviewed.read_record(name, RoundRecord)
        if not unreviewed.has_record(name):
            unreviewed.store.commit_record(
                unreviewed.build_key(name), record.body, record.read_files(*record.checksums)
            )
        if layer.round_count > 1 or not all(verdict.accepted for verdict in layer.verdicts):
            return


def compute_median_metrics(runs: list[Run], eps: float) -> list[float]:
    """Return the median clean, robust, certified and explanation accuracy, and neuron count."""
    run_metrics = []
    for run in runs:
        status = control.evaluate_run(run, eps=[eps])
        robustness = status.get_robustness(eps)
        accuracies = (
            status.accuracy or 0,
            robustness.attacked,
            robustness.certified,
            robustness.explanation_certified,
        )
        run_metrics.append((*(accuracy or 0 for accuracy in accuracies), status.review.accepted))
    return [median(column) for column in zip(*run_metrics, strict=True)]


def format_case_cells(case: Case, data: str) -> list[str]:
    """Format a table row. Values in parentheses are for seed 0 with all live neurons accepted."""
    reviewed = [train_case(case, seed, data) for seed in range(case.seeds)]
    unreviewed = [train_case(case, 0, data, reviewed_run=reviewed[0])]
    *accuracies, neurons = zip(
        compute_median_metrics(reviewed, case.eps),
        compute_median_metrics(unreviewed, case.eps),
        strict=True,
    )
    return [
        f"`{case.preset}`",
        f"{case.eps:g}",
        *("{:.4f} ({:.4f})".format(*pair) for pair in accuracies),
        "{:g} ({:g})".format(*neurons),
        f"{median(map(compute_training_minutes, reviewed)):.1f}",
    ]


def main(
    data: str = "mnist",
    only: Annotated[list[str] | None, typer.Option(help="Such as mnist@0.3; repeatable.")] = None,
) -> None:
    print_header(*HEADERS)
    for case in CASES:
        if not only or f"{case.preset}@{case.eps:g}" in only:
            print_row(*format_case_cells(case, data))


if __name__ == "__main__":
    typer.run(main)
