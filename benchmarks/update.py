"""Measure an update with 10% more data: its cards, and its accuracy against its parent's.

    python -m benchmarks.update PRESET DATA [--count N] [--seeds 0 1 2] [--set KEY=VALUE]

DATA is a CSV file, or a directory of class directories. The parent trains on N random samples, and
the update on those and N / 10 others, with the simulated reviewer. Both models are scored on the
update's test split, and on up to `--held-out` further samples, which neither run has seen.
"""

import argparse
import random
import shutil
import tempfile
from pathlib import Path

from flows import control
from interp_core.config_file import load_config
from tasks.datasets.external_test_set import store_external_test_set
from tasks.datasets.storage import load_split
from tasks.operations.comparison import compare_runs
from tasks.runs.model_io import compute_split_accuracy, load_finished_model
from tasks.runs.run import Run
from tasks.settings import load_settings

MINIMAL_EVALUATION = [
    "compare=false",
    "evaluation.corruptions=[]",
    "evaluation.attacks=[pgd]",
    "evaluation.attack_samples=1",
    "evaluation.eps=[0.05]",
    "evaluation.budget={steps: 1, auto_pgd_steps: 1, queries: 1}",
]


def write_subset(source: Path, target: Path, indices: slice, seed: int) -> str:
    """Copy `indices` of the shuffled rows or images of `source` to `target`. Return its path."""
    if source.is_file():
        header, *rows = source.read_text().splitlines()
        random.Random(seed).shuffle(rows)
        (target := target.with_suffix(".csv")).write_text("\n".join([header, *rows[indices]]))
        return str(target)
    paths = sorted(source.glob("*/*"))
    random.Random(seed).shuffle(paths)
    for path in paths[indices]:
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target / path.parent.name)
    return str(target)


def measure_update(arguments: argparse.Namespace, seed: int, directory: Path) -> str:
    """Return one row of the results table."""
    settings = load_settings()
    total = arguments.count + arguments.count // 10
    subsets = {
        "old": slice(arguments.count),
        "new": slice(total),
        "held-out": slice(total, total + arguments.held_out),
    }
    old, new, held_out = (
        write_subset(arguments.data, directory / name, indices, seed)
        for name, indices in subsets.items()
    )
    overrides = ["review.reviewer=simulated", "pool.name=none", f"seed={seed}", *MINIMAL_EVALUATION]
    before = control.train(settings, load_config(arguments.preset, overrides + arguments.set), old)
    after = control.update_run(parent := Run.from_id(settings, before.run_id), new)
    child = Run.from_id(settings, after.run_id)
    comparison = compare_runs(parent, child)
    assert comparison.scores is not None
    cells = [seed, before.review.cards, after.review.cards, comparison.samples]
    accuracies = [scores.accuracy for scores in comparison.scores]
    if arguments.held_out:
        split = load_split(child.store, store_external_test_set(child, held_out).name, "test")
        accuracies += [
            compute_split_accuracy(load_finished_model(run), split) for run in (parent, child)
        ]
    return " | ".join([*map(str, cells), *(f"{accuracy:.2%}" for accuracy in accuracies)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=900)
    parser.add_argument("--held-out", type=int, default=5000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    print("seed | cards | update's cards | test samples | test: before, after | held out: the same")
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as directory:
            print(measure_update(arguments, seed, Path(directory)), flush=True)


if __name__ == "__main__":
    main()
