"""The card of a pattern in images: where it is clearest, where it decides, and where it is weak."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from review.drawing import (
    PADDING,
    TEXT_COLOUR,
    TILE_SIZE,
    Box,
    draw_close_up,
    draw_marks,
)
from review.text_drawing import CARD_WIDTH, LINE_HEIGHT, load_font, truncate_text

PITCH = TILE_SIZE + PADDING


@dataclass(frozen=True)
class MarkedImage:
    image: NDArray[np.float32]  # [C, H, W]
    marks: NDArray[np.float32]  # [H, W], in [0, 1]
    frame: Box | None
    """Where the pattern is. None if it is absent from the image."""
    answer: str
    """The model's prediction."""


def draw_image_card(
    clearest: Sequence[MarkedImage], decisive: Sequence[MarkedImage], weaker: Sequence[MarkedImage]
) -> Image.Image:
    """Draw three sections, each of up to `TILES_PER_ROW` images."""
    card = Image.new("RGB", (CARD_WIDTH, 4 * PITCH + 5 * LINE_HEIGHT - PADDING), "white")
    draw = ImageDraw.Draw(card)
    top = 0

    def draw_caption(caption: str) -> None:
        nonlocal top
        draw.text((PADDING, top + 3), caption, TEXT_COLOUR, load_font())
        top += LINE_HEIGHT

    def draw_row(tiles: Sequence[Image.Image], labels: Sequence[str] = ()) -> None:
        nonlocal top
        for column, tile in enumerate(tiles):
            card.paste(tile, (PADDING + column * PITCH, top))
        for column, label in enumerate(labels):
            anchor = (PADDING + column * PITCH + TILE_SIZE // 2, top + TILE_SIZE + 1)
            draw.text(anchor, truncate_text(label, TILE_SIZE), TEXT_COLOUR, load_font(), "ma")
        top += PITCH

    draw_caption(
        "Clearest examples. Red marks what it responds to; below is the yellow frame, close up"
    )
    draw_row(_draw_tiles(clearest))
    draw_row([draw_close_up(marked.image, marked.frame) for marked in clearest if marked.frame])
    draw_caption(
        "Where it moves the decision most, with the model\N{RIGHT SINGLE QUOTATION MARK}s answer"
        if decisive
        else "It moves none of the decisions on these images"
    )
    draw_row(_draw_tiles(decisive), [marked.answer for marked in decisive])
    top += LINE_HEIGHT - PADDING
    draw_caption("Weaker and weaker")
    draw_row(_draw_tiles(weaker), ["" if marked.frame else "not there" for marked in weaker])
    return card


def _draw_tiles(images: Sequence[MarkedImage]) -> list[Image.Image]:
    return [draw_marks(marked.image, marked.marks, frame=marked.frame) for marked in images]
