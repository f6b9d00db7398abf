"""The card of a part concept: outlined regions and close-ups, from the strongest to the weakest."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from review.drawing import CAPTION_HEIGHT, PADDING, TEXT_COLOUR, to_pil_image
from review.text_drawing import CARD_WIDTH, encode_card, load_font

EXAMPLES_PER_ROW = 5
TILE_WIDTH = (CARD_WIDTH - PADDING) // EXAMPLES_PER_ROW - PADDING
OUTLINE_COLOUR = "#ff2020"
CLOSE_UP_FRACTION = 0.42
"""The side of a close-up, as a fraction of the image's shorter side."""
CROP_SIZE = 80
CAPTIONS = ("Clearest examples: outlined in red, and close up", "Less and less clear")


@dataclass(frozen=True)
class PartExample:
    image: NDArray[np.float32]  # [C, H, W]
    region: NDArray[np.float32]  # [rows, columns]: at least 0 inside the concept's region

    def compute_mask(self, size: tuple[int, int]) -> Image.Image:
        """Return the region as a white shape on black, at `size` (width, height)."""
        values = np.asarray(Image.fromarray(self.region).resize(size, Image.Resampling.BILINEAR))
        return Image.fromarray(np.where(values >= 0, 255, 0).astype(np.uint8))

    def draw_outline(self, size: tuple[int, int]) -> Image.Image:
        """Return the image with a red line around the region, edged in white for dark subjects."""
        tile, mask = to_pil_image(self.image, *size), self.compute_mask(size)
        for colour, width in (("white", 7), (OUTLINE_COLOUR, 5)):
            tile.paste(colour, ImageChops.subtract(mask.filter(ImageFilter.MaxFilter(width)), mask))
        return tile

    def crop_close_up(self, side: int, *, is_elsewhere: bool = False) -> Image.Image:
        """Return the square around the region's peak, or around a position of median similarity."""
        _, height, width = self.image.shape
        rows, columns = self.region.shape
        window = min(3, rows, columns)
        means = np.lib.stride_tricks.sliding_window_view(self.region, (window, window)).mean((2, 3))
        flat_index = np.argsort(means, axis=None)[means.size // 2 if is_elsewhere else -1]
        row, column = divmod(int(flat_index), means.shape[1])
        length = CLOSE_UP_FRACTION * min(height, width)
        left = min(max(0, (column + window / 2) * width / columns - length / 2), width - length)
        top = min(max(0, (row + window / 2) * height / rows - length / 2), height - length)
        box = (left, top, min(width, left + length), min(height, top + length))
        return to_pil_image(self.image, width, height).resize(
            (side, side), Image.Resampling.BICUBIC, box
        )


def draw_part_card(heading: str, examples: Sequence[PartExample]) -> bytes:
    """Return a PNG of `examples`, which are in descending order of strength, below `heading`."""
    _, height, width = examples[0].image.shape
    scale = TILE_WIDTH / max(height, width)
    size = (max(1, round(scale * width)), max(1, round(scale * height)))
    strongest, weaker = examples[:EXAMPLES_PER_ROW], examples[EXAMPLES_PER_ROW:]
    weaker_top = CAPTION_HEIGHT + size[1] + TILE_WIDTH + PADDING
    card = Image.new("RGB", (CARD_WIDTH, weaker_top + CAPTION_HEIGHT + size[1] + PADDING), "white")
    for top, caption, row in zip((0, weaker_top), CAPTIONS, (strongest, weaker), strict=True):
        ImageDraw.Draw(card).text((PADDING, top + 7), caption, TEXT_COLOUR, load_font())
        for column, example in enumerate(row):
            left = PADDING + column * (TILE_WIDTH + PADDING)
            card.paste(example.draw_outline(size), (left, top + CAPTION_HEIGHT))
            if row is strongest:
                close_up = example.crop_close_up(TILE_WIDTH)
                card.paste(close_up, (left, CAPTION_HEIGHT + size[1] + PADDING))
    return encode_card(heading, card, uses_palette=True)


def crop_evidence(examples: Sequence[PartExample]) -> NDArray[np.uint8]:
    """Return [2, examples, side, side, 3]: the close-ups, and crops from elsewhere."""
    return np.array(
        [
            [example.crop_close_up(CROP_SIZE, is_elsewhere=is_elsewhere) for example in examples]
            for is_elsewhere in (False, True)
        ]
    )


def encode_part_evidence(crops_by_card: Sequence[NDArray[np.uint8]]) -> bytes:
    """Return an .npz of the results of `crop_evidence`, stacked as `crops`."""
    buffer = io.BytesIO()
    np.savez(buffer, crops=np.array(crops_by_card, np.uint8))
    return buffer.getvalue()
