"""Metrics of the prototype presets on the full test splits, as Markdown tables."""

import time
import warnings
from pathlib import Path
from statistics import mean, median

import typer
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.stored_runs import compute_training_minutes, find_or_create_run
from benchmarks.timing import print_header, print_row
from flows import control
from interp_core.config_file import load_config
from interp_core.data.readers.dispatch import read_data
from interp_core.families.auto_config import resolve_auto_config
from interp_core.families.prototypes.train import train_prototypes
from tasks.datasets.ingestion import prepare_data
from tasks.datasets.storage import load_data
from tasks.runs.model_io import compute_split_accuracy
from tasks.runs.run import open_store
from tasks.settings import load_settings

app = typer.Typer(add_completion=False)


@app.command("images")
def benchmark_images(preset: str, data: str, eps: float | None = None, seeds: int = 3) -> None:
    """Print the metrics of each seed and their medians, at the training ε."""
    results = []
    for seed in range(seeds):
        eps_overrides = [] if eps is None else [f"evaluation.eps=[{eps}]"]
        run = find_or_create_run(
            load_config(preset, [f"seed={seed}", *eps_overrides], eps=eps), data
        )
        status = control.resume_run(run)
        assert status.robustness
        explanation_metrics = status.explanations
        assert explanation_metrics
        robustness = status.get_robustness(
            min(run.config.evaluation.eps, key=lambda value: abs(value - run.config.robustness.eps))
        )
        metrics = {
            "ε": robustness.eps,
            "Clean": status.accuracy,
            "Robust": robustness.attacked,
            "Certified": robustness.certified,
            "Top 3 certified": robustness.explanation_certified,
            "Nearest 3 certified": robustness.similarity_certified,
            "Prototypes": status.review.accepted,
            "Minutes": round(compute_training_minutes(run), 1),
            "Overlap": explanation_metrics.overlap,
            "Distinct": explanation_metrics.distinct,
            "Usual for class": explanation_metrics.usual_for_class,
            "In use": explanation_metrics.in_use,
            "Fall, top": explanation_metrics.fall_without_top,
            "Fall, random": explanation_metrics.fall_without_random,
            "True to class": explanation_metrics.nearest_agrees,
        }
        results.append([value or 0 for value in metrics.values()])
    print_header("Seed", *metrics)
    for name, values in [*enumerate(results), ("median", map(median, zip(*results, strict=True)))]:
        print_row(name, *values)


@app.command("tables")
def benchmark_tables(files: list[Path], splits: int = 10) -> None:
    """Compare with scikit-learn's default MLP on standardised columns."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_header("Data", "Ours", "MLP", "Prototypes")
    for file in files:
        results = []
        for seed in range(splits):
            config = load_config("table-prototypes", [f"seed={seed}", f"split.seed={seed}"])
            settings = load_settings()
            record = prepare_data(settings, file, config)
            data = load_data(open_store(settings), record.name)
            network, _ = train_prototypes(data, resolve_auto_config(config, record))
            baseline = make_pipeline(StandardScaler(), MLPClassifier(random_state=seed))
            baseline.fit(data.train.values, data.train.labels)
            baseline_accuracy = baseline.score(data.test.values, data.test.labels)
            results.append(
                (
                    compute_split_accuracy(network, data.test),
                    baseline_accuracy,
                    len(network.prototypes),
                )
            )
        print_row(file.name, *map(mean, zip(*results, strict=True)))


@app.command("sweep")
def sweep_prototype_count(preset: str, data: Path, epochs: float = 4) -> None:
    """Compare prototype growth with fixed counts. Select a count by its validation accuracy."""
    print_header("A class", "Prototypes", "Validation", "Test", "Seconds")
    for per_class in (0, 1, 2, 3, 5, 8):
        overrides = [f"prototypes.per_class={per_class}", f"training.epochs={epochs}"]
        config = load_config(preset, overrides)
        dataset = read_data(data, config.split)
        start = time.perf_counter()
        network, _ = train_prototypes(dataset, config)
        duration = round(time.perf_counter() - start)
        accuracies = (
            compute_split_accuracy(network, split) for split in (dataset.validation, dataset.test)
        )
        print_row(per_class or "grown", len(network.prototypes), *accuracies, duration)


if __name__ == "__main__":
    app()
