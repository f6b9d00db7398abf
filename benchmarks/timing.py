"""Wall-clock timing, and output as Markdown tables."""

import time
from collections.abc import Callable
from statistics import median


def measure_seconds(operation: Callable[[], object], repeats: int = 1) -> float:
    """Return the median wall time of `repeats` calls of `operation`."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        operation()
        durations.append(time.perf_counter() - start)
    return median(durations)


def compare_timings(
    task: str, ours: Callable[[], float], baseline: Callable[[], float], repeats: int
) -> None:
    """Print a row of median times. The calls alternate, so that noise affects both equally.

    `ours` and `baseline` each return a metric of their result, such as the final accuracy.
    """
    durations: dict[Callable[[], float], list[float]] = {ours: [], baseline: []}
    metrics = {}
    for implementation in (ours, baseline) * repeats:
        start = time.perf_counter()
        metrics[implementation] = implementation()
        durations[implementation].append(time.perf_counter() - start)
    our_seconds = median(durations[ours])
    baseline_seconds = median(durations[baseline])
    print_row(
        task,
        f"{our_seconds:.2f} s",
        f"{baseline_seconds:.2f} s",
        f"{baseline_seconds / our_seconds:.1f}×",
        metrics[ours],
        metrics[baseline],
    )


def print_comparison_header(baseline_name: str, metric_name: str) -> None:
    """Print the header for the rows of `compare_timings`."""
    print_header("Task", "Ours", baseline_name, "Speed-up", f"Our {metric_name}", "Peer's")


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print(f"{'|---' * len(names)}|")


def print_row(*cells: object) -> None:
    texts = (f"{round(cell, 4):g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
