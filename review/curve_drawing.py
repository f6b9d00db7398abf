"""The card of a term: a curve over a histogram, bars for categories, or a grid for a pair."""

import warnings
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from interp_core.data.dataset import Dataset
from interp_core.data.schema import InputSchema, format_number
from interp_core.families.curves.solver import FittedTerm
from review.curve_descriptions import list_slot_labels, name_term
from review.text_drawing import CARD_WIDTH, MUTED_COLOUR, truncate_text

DPI = 100
CARD_HEIGHT = 460
BAR_PITCH = 22
"""Pixels per category and class."""
CURVE_COLOUR = "#1769aa"
HISTOGRAM_COLOUR = "#b8c2cc"
MAX_BIN_COUNT = 40
MAX_DRAWN_CLASS_COUNT = 6
MAX_LINEAR_SPREADS = 30
"""A column whose range is wider than this many spreads gets a logarithmic axis."""
CONFIDENCE_Z = 1.96
STYLE: Any = {
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def draw_curve_card(fitted: FittedTerm, data: Dataset) -> Image.Image:
    """Draw `fitted` in its columns' own units, with 95% intervals and training row counts."""
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure((CARD_WIDTH / DPI, CARD_HEIGHT / DPI), DPI)
        if len(fitted.term.axes) == 2:
            note = _draw_pair(figure, fitted, data)
        elif len(fitted.term.axes[0].knots) > 1:
            note = _draw_curve(figure, fitted, data)
        else:
            note = _draw_bars(figure, fitted, data)
        if len(data.classes) > MAX_DRAWN_CLASS_COUNT:
            note += " Only the most affected classes are drawn."
        height = figure.get_figheight() * DPI
        title = truncate_text(name_term(fitted, data), 0.7 * CARD_WIDTH)
        figure.text(0.012, 1 - 8 / height, title, size=13, weight="bold", va="top")
        figure.text(0.012, 8 / height, note, color=MUTED_COLOUR, size=9)
        canvas: Any = FigureCanvasAgg(figure)
        canvas.draw()
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _select_outputs(fitted: FittedTerm) -> dict[int, Any]:
    """Return the colour of each output to draw, in the order of the classes."""
    strengths = np.tensordot(fitted.counts, fitted.term.values**2)
    if len(strengths) == 1:
        return {0: CURVE_COLOUR}
    outputs = sorted(np.argsort(-strengths)[:MAX_DRAWN_CLASS_COUNT].tolist())
    return {output: colormaps["tab10"](rank) for rank, output in enumerate(outputs)}


def _describe_effect_axis(schema: InputSchema) -> str:
    name = truncate_text(schema.classes[-1], 130)
    if schema.preparation.is_numeric:
        return f"Added to “{name}”"
    return f"Push towards {f'“{name}”' if len(schema.classes) == 2 else 'each class'}"


def _describe_scale(schema: InputSchema) -> str:
    return "0 is the average row." + ("" if len(schema.classes) != 2 else " +0.7 doubles the odds.")


def _add_legend(figure: Figure, outputs: dict[int, Any], handles: list[Any], data: Dataset) -> None:
    if len(outputs) > 1:
        labels = [f" {truncate_text(data.classes[output], 80)}" for output in outputs]
        anchor = (0.5, 1 - 26 / (figure.get_figheight() * DPI))
        options: Any = {"ncols": len(labels), "frameon": False, "columnspacing": 1}
        figure.legend(handles, labels, loc="upper center", bbox_to_anchor=anchor, **options)


def _draw_curve(figure: Figure, fitted: FittedTerm, data: Dataset) -> str:
    (axis,) = fitted.term.axes
    start, knots = axis.first_knot_slot, np.array(axis.knots)
    values, margins = fitted.term.values[:, 0], CONFIDENCE_Z * fitted.errors[:, 0]
    code_slots = np.flatnonzero(fitted.counts[:start, 0])
    width = 0.86 - 0.09 * len(code_slots) - (0.02 if len(code_slots) else 0)
    plot = figure.add_axes((0.11, 0.36, width, 0.51), ylabel=_describe_effect_axis(data))
    histogram = figure.add_axes((0.11, 0.17, width, 0.15), sharex=plot, ylabel="Rows")
    plot.tick_params(labelbottom=False)
    plot.axhline(0, color=MUTED_COLOUR, linewidth=0.8)
    outputs, handles = _select_outputs(fitted), []
    for output, colour in outputs.items():
        curve, margin = values[start:, output], margins[start:, output]
        plot.fill_between(knots, curve - margin, curve + margin, color=colour, alpha=0.15, lw=0)
        handles += plot.plot(knots, curve, color=colour, linewidth=2)
    _add_legend(figure, outputs, handles, data)
    label = truncate_text(data.columns[axis.column], 400)
    if np.ptp(knots) > MAX_LINEAR_SPREADS * axis.spread:
        plot.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(axis.spread)))
        label += " (large values are squeezed)"
    cells = data.train.values[:, axis.column]
    cells = cells[~np.isnan(cells) & ~np.isin(cells, axis.levels)].clip(knots[0], knots[-1])
    edges = _compute_bin_edges(plot, knots, axis.resolution)
    histogram.stairs(np.histogram(cells, edges)[0], edges, fill=True, color=HISTOGRAM_COLOUR)
    histogram.set_xlabel(label)
    histogram.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
    histogram.yaxis.set_major_locator(MaxNLocator(2, integer=True))
    histogram.yaxis.set_major_formatter("{x:,.0f}")
    if len(code_slots):
        codes = figure.add_axes((0.13 + width, 0.36, 0.09 * len(code_slots), 0.51), sharey=plot)
        positions = np.arange(len(code_slots))
        for rank, (output, colour) in enumerate(outputs.items()):
            shifted = positions + 0.1 * (rank - (len(outputs) - 1) / 2)
            effects, errors = values[code_slots, output], margins[code_slots, output]
            codes.errorbar(shifted, effects, errors, fmt="o", color=colour)
        labels = list_slot_labels(axis, data)
        ticks = [f"{labels[slot]}\n{fitted.counts[slot, 0]:,.0f}\nrows" for slot in code_slots]
        codes.axhline(0, color=MUTED_COLOUR, linewidth=0.8)
        codes.set_xticks(positions, ticks, size=9)
        codes.set_xlim(-0.5, len(code_slots) - 0.5)
        codes.tick_params(left=False, labelleft=False)
    return f"{_describe_scale(data)} The band is the uncertainty (95%)."


def _compute_bin_edges(plot: Axes, knots: NDArray[Any], resolution: float) -> NDArray[Any]:
    """Return bins of equal drawn width. On a linear axis each spans equally many integers."""
    low, high = knots[0] - resolution / 2, knots[-1] + resolution / 2
    if plot.get_xscale() == "linear":
        step = resolution * np.ceil((high - low) / resolution / MAX_BIN_COUNT)
        return np.asarray(low + step * np.arange(np.ceil((high - low) / step) + 1))
    transform = plot.xaxis.get_transform()
    start, stop = transform.transform(np.array([low, high]))
    return transform.inverted().transform(np.linspace(start, stop, MAX_BIN_COUNT + 1))


def _draw_bars(figure: Figure, fitted: FittedTerm, data: Dataset) -> str:
    values, margins = fitted.term.values[:, 0], CONFIDENCE_Z * fitted.errors[:, 0]
    outputs, counts = _select_outputs(fitted), fitted.counts[:, 0]
    slots = sorted(np.flatnonzero(counts), key=lambda slot: values[slot, -1])
    height = 130 + len(slots) * BAR_PITCH * (1 + len(outputs) // 3)
    figure.set_figheight(height / DPI)
    bottom, fraction = 72 / height, 1 - 130 / height
    plot = figure.add_axes((0.25, bottom, 0.52, fraction), xlabel=_describe_effect_axis(data))
    histogram = figure.add_axes((0.8, bottom, 0.11, fraction), sharey=plot)
    positions, thickness = np.arange(len(slots)), 0.8 / len(outputs)
    handles = [
        plot.barh(
            positions + 0.4 - thickness * (rank + 0.5),
            values[slots, output],
            thickness,
            xerr=margins[slots, output],
            color=colour,
            error_kw={"linewidth": 1},
        )
        for rank, (output, colour) in enumerate(outputs.items())
    ]
    _add_legend(figure, outputs, handles, data)
    labels = list_slot_labels(fitted.term.axes[0], data)
    plot.set_yticks(positions, [truncate_text(labels[slot], 200) for slot in slots])
    plot.set_ylim(-0.6, len(slots) - 0.4)
    plot.axvline(0, color=MUTED_COLOUR, linewidth=0.8)
    bars = histogram.barh(positions, counts[slots], color=HISTOGRAM_COLOUR)
    histogram.bar_label(bars, fmt="{:,.0f}", padding=3, size=9)
    histogram.set_title("Rows", size=10, loc="left")
    histogram.set_axis_off()
    return f"{_describe_scale(data)} The thin lines are the uncertainty (95%)."


def _draw_pair(figure: Figure, fitted: FittedTerm, data: Dataset) -> str:
    rows, columns = (np.flatnonzero(fitted.counts.sum(axis)) for axis in (1, 0))
    outputs = _select_outputs(fitted)
    panel_height = 50 + 34 * len(rows)
    height = 160 + panel_height * len(outputs)
    figure.set_figheight(height / DPI)
    first_labels, second_labels = (list_slot_labels(axis, data) for axis in fitted.term.axes)
    first_name, second_name = (data.columns[column] for column in fitted.term.columns)
    counts = fitted.counts[np.ix_(rows, columns)].round()
    limit = abs(fitted.term.values[fitted.counts > 0]).max()
    for rank, output in enumerate(reversed(outputs)):
        values, errors = (
            table[..., output][np.ix_(rows, columns)]
            for table in (fitted.term.values, fitted.errors)
        )
        bottom = (130 + rank * panel_height) / height
        plot = figure.add_axes((0.21, bottom, 0.77, (panel_height - 30) / height))
        plot.pcolormesh(values, cmap="RdBu", vmin=-1.8 * limit, vmax=1.8 * limit)
        for (row, column), value in np.ndenumerate(values):
            is_certain = abs(value) > CONFIDENCE_Z * errors[row, column]
            effect = f"{value:+.2f}" if 0.1 < limit < 100 else f"{value:+.2g}"
            options: Any = {"size": 8, "ha": "center", "weight": "bold" if is_certain else "normal"}
            plot.text(column + 0.5, row + 0.52, effect, **options)
            count = f"{counts[row, column]:,.0f}"
            plot.text(column + 0.5, row + 0.15, count, size=7, ha="center", color="#444444")
        row_labels = [truncate_text(first_labels[slot], 140) for slot in rows]
        plot.set_yticks(np.arange(len(rows)) + 0.5, row_labels, size=9)
        plot.set_ylabel(truncate_text(first_name, panel_height))
        plot.set_xticks([])
        title = _describe_effect_axis(data)
        if len(outputs) > 1:
            title = f"Push towards “{truncate_text(data.classes[output], 300)}”"
        plot.set_title(f"{title}: blue raises, red lowers", size=10)
        if not rank:
            labels = [truncate_text(second_labels[slot], 110) for slot in columns]
            plot.set_xticks(np.arange(len(columns)) + 0.5, labels, size=9, rotation=35, ha="right")
            plot.set_xlabel(truncate_text(second_name, 400))
    return "Below each effect: the rows near it. Bold effects are clear of the uncertainty (95%)."
