"""A prototype's card: the decoded prototype beside its nearest training samples."""

import warnings

import numpy as np
from PIL import Image, ImageDraw

from interp_core.data.schema import format_number
from review.drawing import CAPTION_HEIGHT, PADDING, TEXT_COLOUR, to_pil_image
from review.evidence import PrototypeEvidence
from review.text_drawing import CARD_WIDTH, draw_table, load_font

MAX_COLUMN_COUNT = 14
NEAREST_ROW_COUNT = 4


def draw_prototype_card(evidence: PrototypeEvidence, index: int) -> Image.Image:
    """Draw the card of the prototype at `index` in `evidence`."""
    return _draw_rows(evidence, index) if evidence.columns else _draw_images(evidence, index)


def _draw_images(evidence: PrototypeEvidence, index: int) -> Image.Image:
    height, width = evidence.decoded.shape[2:]
    max_side = (CARD_WIDTH - 4 * PADDING) // (1 + evidence.nearest.shape[1]) - PADDING
    size = tuple(max(1, max_side * side // max(height, width)) for side in (width, height))
    card = Image.new("RGB", (CARD_WIDTH, CAPTION_HEIGHT + size[1] + PADDING), "white")
    draw = ImageDraw.Draw(card)
    nearest_left = max_side + 5 * PADDING
    draw.text((PADDING, 7), "Prototype", fill=TEXT_COLOUR, font=load_font())
    draw.text(
        (nearest_left, 7), "The real examples nearest to it", fill=TEXT_COLOUR, font=load_font()
    )
    card.paste(to_pil_image(evidence.decoded[index], *size), (PADDING, CAPTION_HEIGHT))
    for column, pixels in enumerate(evidence.nearest[index]):
        card.paste(
            to_pil_image(pixels, *size),
            (nearest_left + column * (max_side + PADDING), CAPTION_HEIGHT),
        )
    return card


def _draw_rows(evidence: PrototypeEvidence, index: int) -> Image.Image:
    """Draw one line for each column, by descending standardised distance from the median."""
    decoded = evidence.decoded[index]
    nearest = evidence.nearest[index, :NEAREST_ROW_COUNT]
    with warnings.catch_warnings(action="ignore"):  # nanmedian warns about an all-NaN column
        median = np.nanmedian(evidence.others, axis=0)
    columns = np.argsort(-abs(decoded - median) / evidence.spread, kind="stable")[:MAX_COLUMN_COUNT]
    header = ["", "Prototype", "Typical", *(f"Real row {row + 1}" for row in range(len(nearest)))]
    lines = [
        [
            evidence.columns[column],
            *map(format_number, (decoded[column], median[column], *nearest[:, column])),
        ]
        for column in columns
    ]
    note = (
        f"{len(columns)} of {len(decoded)} columns, the most unusual first. Real rows: the nearest."
    )
    return draw_table([header, *lines], note, highlighted_columns=range(1))
