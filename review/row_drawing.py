"""A dense neuron's card: its top features, with the rows that it decides and rows without it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from interp_core.data.schema import format_number
from review.drawing import CAPTION_HEIGHT, PADDING, RED, TEXT_COLOUR
from review.evidence import RowEvidence
from review.text_drawing import (
    CARD_WIDTH,
    LINE_HEIGHT,
    MUTED_COLOUR,
    draw_table,
    load_font,
    truncate_text,
)

MAX_FEATURE_COUNT = 8
PLOT_COUNT = 3
PLOT_HEIGHT = 130
DECISIVE_ROW_COUNT = 3
INACTIVE_ROW_COUNT = 2


def draw_row_card(
    evidence: RowEvidence, index: int, decisive_rows: Sequence[int], answers: Sequence[str]
) -> Image.Image:
    """Draw the card of the neuron at `index` in `evidence`.

    `decisive_rows` holds up to `DECISIVE_ROW_COUNT` indices into `evidence.rows`, and `answers` the
    model's prediction for every row.
    """
    response = evidence.responses[:, index]
    gradients = evidence.pulls[index]
    features = evidence.rank_features(index)
    inactive_rows = np.flatnonzero(response == 0)[:INACTIVE_ROW_COUNT]
    rows = [*decisive_rows, *inactive_rows]
    lines = [
        [
            "",
            "Looks for",
            *["Decisive"] * len(decisive_rows),
            *["Not there"] * len(inactive_rows),
        ]
    ]
    for feature in features[:MAX_FEATURE_COUNT]:
        is_flag = evidence.is_flag[feature]
        words = ("no", "yes") if is_flag else ("low", "high")
        fraction = abs(gradients[feature]) / abs(gradients).sum()
        values = evidence.rows[rows, feature]
        cells = [words[int(value)] if is_flag else format_number(value) for value in values]
        effect = f"{words[int(gradients[feature] > 0)]} {fraction:.0%}"
        lines.append([evidence.names[feature], effect, *cells])
    lines.append(["The model answers", "", *(answers[row] for row in rows)])
    note = "The share is how much of the pattern each column decides."
    if (omitted_count := len(features) - MAX_FEATURE_COUNT) > 0:
        note += f" {omitted_count} more have the rest."
    table = draw_table(lines, note, highlighted_columns=range(1, 1 + len(decisive_rows)))

    card = Image.new(
        "RGB",
        (CARD_WIDTH, CAPTION_HEIGHT + PLOT_HEIGHT + 2 * LINE_HEIGHT + table.height + PADDING),
        "white",
    )
    draw = ImageDraw.Draw(card)
    draw.text(
        (PADDING, 7),
        "Each dot is a row: the higher, the more it has this pattern",
        fill=TEXT_COLOUR,
        font=load_font(),
    )
    for plot_index, feature in enumerate(features[:PLOT_COUNT]):
        left = PADDING + plot_index * (CARD_WIDTH // PLOT_COUNT)
        _draw_scatter_plot(draw, left, evidence.rows[:, feature], response, evidence.names[feature])
    card.paste(table, (0, card.height - table.height))
    return card


def _draw_scatter_plot(
    draw: ImageDraw.ImageDraw,
    left: int,
    values: NDArray[np.float32],
    response: NDArray[np.float32],
    name: str,
) -> None:
    width = CARD_WIDTH // PLOT_COUNT - 5 * PADDING
    bottom = CAPTION_HEIGHT + PLOT_HEIGHT
    is_present = ~np.isnan(values)
    present_values = values[is_present]
    minimum, maximum = (present_values.min(), present_values.max()) if is_present.any() else (0, 1)
    xs = left + 3 + (width - 6) * (present_values - minimum) / ((maximum - minimum) or 1)
    ys = bottom - 3 - (PLOT_HEIGHT - 8) * response[is_present] / (response.max() or 1)
    draw.line((left, bottom, left + width, bottom), MUTED_COLOUR)
    for x, y, is_active in zip(xs, ys, response[is_present] > 0, strict=True):
        draw.ellipse((x - 2, y - 2, x + 2, y + 2), RED if is_active else MUTED_COLOUR)
    draw.text(
        (left, bottom + 2), format_number(float(minimum)), fill=MUTED_COLOUR, font=load_font()
    )
    draw.text(
        (left + width, bottom + 2),
        format_number(float(maximum)),
        fill=MUTED_COLOUR,
        font=load_font(),
        anchor="ra",
    )
    draw.text(
        (left + width / 2, bottom + 20),
        truncate_text(name, width),
        fill=TEXT_COLOUR,
        font=load_font(),
        anchor="ma",
    )
