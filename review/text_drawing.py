"""Drawing of user-supplied text, such as column and class names, and of tables of values."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from review.drawing import PADDING, TEXT_COLOUR, TILE_SIZE, TILES_PER_ROW, encode_png

CARD_WIDTH = PADDING + TILES_PER_ROW * (TILE_SIZE + PADDING)
LINE_HEIGHT = 24
NAME_WIDTH = 230
CELL_WIDTH = 97
HIGHLIGHT_COLOUR = "#e6f0fa"
MUTED_COLOUR = "#7b8794"


def encode_card(heading: str, body: Image.Image, *, uses_palette: bool = False) -> bytes:
    """Return a PNG of `body` below a line of `heading`, which says what the model predicts.

    `uses_palette` limits it to 256 colours, which makes photographs about three times smaller.
    """
    card = Image.new("RGB", (body.width, LINE_HEIGHT + body.height), HIGHLIGHT_COLOUR)
    text = truncate_text(heading, body.width - 2 * PADDING)
    ImageDraw.Draw(card).text((PADDING, 3), text, TEXT_COLOUR, load_font())
    card.paste(body, (0, LINE_HEIGHT))
    return encode_png(card.quantize() if uses_palette else card)


def draw_table(
    lines: Sequence[Sequence[str]], note: str, *, highlighted_columns: range
) -> Image.Image:
    """Draw a table with `note` below it. Each line is a name followed by up to six cells.

    `highlighted_columns` holds the zero-based indices of the cells that get a coloured background.
    """
    image = Image.new("RGB", (CARD_WIDTH, LINE_HEIGHT * (len(lines) + 1) + 2 * PADDING), "white")
    draw = ImageDraw.Draw(image)
    left, right = (
        NAME_WIDTH + PADDING + CELL_WIDTH * edge
        for edge in (highlighted_columns.start, highlighted_columns.stop)
    )
    if highlighted_columns:
        draw.rectangle((left, 0, right, LINE_HEIGHT * len(lines) + PADDING), HIGHLIGHT_COLOUR)
    for line_index, (name, *cells) in enumerate(lines):
        top = PADDING + line_index * LINE_HEIGHT
        draw.text(
            (PADDING, top),
            truncate_text(name, NAME_WIDTH - PADDING),
            fill=TEXT_COLOUR,
            font=load_font(),
        )
        for column, cell in enumerate(cells, 1):
            corner = (NAME_WIDTH + column * CELL_WIDTH, top)
            draw.text(
                corner,
                truncate_text(cell, CELL_WIDTH - 4),
                fill=TEXT_COLOUR,
                font=load_font(),
                anchor="ra",
            )
    draw.text(
        (PADDING, 2 * PADDING + len(lines) * LINE_HEIGHT), note, fill=MUTED_COLOUR, font=load_font()
    )
    return image


def truncate_text(text: str, max_width: float) -> str:
    """Fit `text` in `max_width` pixels. The middle is elided, as names often differ at the end."""
    full_text = text = " ".join(text.split())
    for length in range(min(len(full_text), 80) - 1, 1, -1):
        if load_font().getlength(text) <= max_width:
            break
        text = f"{full_text[: length - length // 2]}…{full_text[-(length // 2) :]}"
    return text


@cache
def load_font() -> ImageFont.FreeTypeFont:
    """Load matplotlib's DejaVu Sans. Pillow's default font lacks most non-ASCII glyphs."""
    package = find_spec("matplotlib")
    assert package is not None
    return ImageFont.truetype(
        Path(str(package.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 15
    )
