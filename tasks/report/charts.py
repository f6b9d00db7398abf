"""The report's charts and thumbnails, as data URLs."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from interp_core.evaluation.metrics import Summary
from interp_core.evaluation.outcomes import NumericOutcomes, Outcomes
from interp_core.families.prototypes.history import History
from review.data_urls import encode_data_url
from review.drawing import encode_png, to_pil_image
from tasks.report.card_images import encode_image_url
from tasks.runs.records import ModelName

GREY = "#52606d"
ORANGE = "#d9660b"
BLUE = "#1769aa"
PURPLE = "#7b4fb5"
MAX_SCATTER_POINTS = 1500
MAX_THUMBNAIL_BYTES = 4096


def encode_thumbnail(image: NDArray[np.float32]) -> str:
    """Encode `image` [C, H, W] at its own resolution if that fits; the page scales it."""
    png = encode_png(to_pil_image(image, image.shape[2], image.shape[1]))
    return encode_image_url(png, MAX_THUMBNAIL_BYTES)


def draw_regression_chart(outcomes: NumericOutcomes) -> str:
    """Plot predicted against true values."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    stride = len(outcomes.labels) // MAX_SCATTER_POINTS + 1
    axes = figure.subplots()
    axes.scatter(outcomes.labels[::stride], outcomes.predicted[::stride], 9, BLUE, alpha=0.4, lw=0)
    mean = float(outcomes.labels.mean())
    axes.axline((mean, mean), slope=1, color=GREY, linestyle="--", linewidth=1)
    axes.set(xlabel="True", ylabel="Predicted")
    axes.spines[["top", "right"]].set_visible(False)
    return _encode_svg(figure)


def draw_accuracy_chart(
    summaries: Mapping[ModelName, Summary], outcomes: Mapping[ModelName, Outcomes]
) -> str:
    """Plot clean, robust and certified accuracy against ε, in one subplot per model.

    Only certified accuracy is drawn as a curve: the certified radii give it at every ε.
    """
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    subplots = figure.subplots(1, len(summaries), sharey=True, squeeze=False)[0]
    for axes, (name, summary) in zip(subplots, summaries.items(), strict=True):
        eps = [row.eps for row in summary.robustness]
        grid = np.linspace(0, 1.1 * max(*eps, 0.001), 200)
        is_correct = outcomes[name].labels == outcomes[name].predicted
        radii = np.sort(outcomes[name].radius[is_correct])
        curve = (len(radii) - radii.searchsorted(grid)) / summary.samples
        axes.axhline(
            summary.accuracy, color=GREY, linestyle="--", linewidth=1, label="Clean accuracy"
        )
        axes.axhspan(
            *summary.compute_confidence_interval(summary.accuracy),
            color=GREY,
            alpha=0.12,
            linewidth=0,
        )
        series = [("attacked", "Robust accuracy", ORANGE, "v")]
        if summary.robustness[0].certified is not None:
            axes.plot(grid, curve, color=BLUE, linewidth=1)
            series += [
                ("certified", "Certified accuracy", BLUE, "o"),
                ("explanation_certified", "Explanation certified", PURPLE, "s"),
            ]
        for field, label, colour, marker in series:
            values = np.array([getattr(row, field) for row in summary.robustness])
            sample_count = summary.attacked_samples if field == "attacked" else None
            intervals = [
                summary.compute_confidence_interval(value, sample_count) for value in values
            ]
            error_bars = abs(np.array(intervals).T - values)
            axes.errorbar(
                eps, values, error_bars, fmt=marker, color=colour, label=label, capsize=3, ms=5
            )
        axes.set(xlabel="ε", ylim=(-0.03, 1.03), title=name.title() if len(summaries) > 1 else "")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    subplots[0].set_ylabel("Test accuracy")
    figure.legend(
        *subplots[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    return _encode_svg(figure)


def draw_growth_chart(history: History) -> str:
    """Plot training and validation loss against the number of prototypes."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    axes = figure.subplots()
    prototype_counts = [step.prototypes for step in history.growth]
    for field, label, colour in (
        ("train_loss", "Training", GREY),
        ("validation_loss", "Validation", BLUE),
    ):
        losses = [getattr(step, field) for step in history.growth]
        axes.plot(prototype_counts, losses, "o-", color=colour, label=label, ms=4, linewidth=1)
    axes.axvline(history.chosen, color=ORANGE, linestyle="--", linewidth=1, label="Chosen")
    axes.set(xlabel="Prototypes", ylabel="Loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return _encode_svg(figure)


def _encode_svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return encode_data_url(buffer.getvalue(), "svg+xml")
