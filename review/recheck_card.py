"""The card that asks whether an accepted concept still deserves its name on new data."""

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw

from interp_core.data.dataset import Split
from interp_core.data.schema import InputSchema
from review.drawing import PADDING, TEXT_COLOUR, Box, draw_close_up, draw_marks, encode_png
from review.image_card import PITCH
from review.text_drawing import CARD_WIDTH, HIGHLIGHT_COLOUR, LINE_HEIGHT, draw_table, load_font

MAX_ROW_COUNT = 6
MAX_COLUMN_COUNT = 16


def describe_recheck(name: str, novel_count: int, firing_count: int) -> str:
    return (
        f"This was accepted as “{name}”, and has not changed. It responds to {firing_count} of the "
        f"new examples, and {novel_count} of those look unlike the earlier ones. Is it still that?"
    )


def draw_recheck_card(
    accepted_png: bytes, samples: Split, boxes: Sequence[Box | None], schema: InputSchema
) -> bytes:
    """Return a PNG of the new `samples`, each with its box, above the card that was accepted."""
    novel = _draw_rows(samples, schema) if schema.columns else _draw_images(samples, boxes)
    accepted = Image.open(io.BytesIO(accepted_png)).convert("RGB")
    sections = {"In the new data, it also responds to these": novel, "As it was accepted": accepted}
    height = sum(LINE_HEIGHT + section.height for section in sections.values())
    card = Image.new("RGB", (max(novel.width, accepted.width), height), HIGHLIGHT_COLOUR)
    top = 0
    for caption, section in sections.items():
        ImageDraw.Draw(card).text((PADDING, top + 3), caption, TEXT_COLOUR, load_font())
        card.paste(section, (0, top + LINE_HEIGHT))
        top += LINE_HEIGHT + section.height
    return encode_png(card)


def _draw_images(samples: Split, boxes: Sequence[Box | None]) -> Image.Image:
    canvas = Image.new("RGB", (CARD_WIDTH, 2 * PITCH + PADDING), "white")
    for column, (image, box) in enumerate(zip(samples.to_inputs(), boxes, strict=True)):
        left = PADDING + column * PITCH
        canvas.paste(draw_marks(image, 0 * image[0], frame=box), (left, PADDING))
        canvas.paste(draw_close_up(image, box or (0, 0, 1, 1)), (left, PADDING + PITCH))
    return canvas


def _draw_rows(samples: Split, schema: InputSchema) -> Image.Image:
    lines = [
        [name, *(schema.preparation.format_cell(name, cell) for cell in cells.tolist())]
        for name, cells in zip(schema.columns, samples.values.T, strict=True)
    ]
    hidden_count = len(lines) - MAX_COLUMN_COUNT
    note = f"And {hidden_count} more columns" if hidden_count > 0 else ""
    return draw_table(lines[:MAX_COLUMN_COUNT], note, highlighted_columns=range(0))
