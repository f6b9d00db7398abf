"""Drawing of images, of the marks on them, and of receptive fields."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from interp_core.concepts.pairs import ImageLocation
from interp_core.nn.receptive_field import ReceptiveField

TILES_PER_ROW = 8
TILE_SIZE = 96
PADDING = 6
CAPTION_HEIGHT = 30
PAIR_IMAGE_SIZE = 280
TEXT_COLOUR = "#1f2933"
RED = "#ff2020"
YELLOW = "#ffd23f"
HATCH_COLOUR = "#9fb8d0"
BACKGROUND_BRIGHTNESS = 0.7
"""A grey image under red marks is dimmed to this, so that the marks are visible on white."""
FULL_MARK_LEVEL = 0.6
"""Marks are opaque from this level on, because a few pixels hold the maximum."""
OUTLINE_LEVEL = 0.35

Box = tuple[float, float, float, float]
"""(left, top, right, bottom) as fractions of an image's width and height."""


def draw_pair(
    images: NDArray[np.float32], locations: Sequence[ImageLocation], field: ReceptiveField | None
) -> bytes:
    """Return a PNG of the two `images` [N, C, H, W] that `locations` select, side by side.

    The audit is blind, so no response is drawn: only the receptive field's frame, on both images.
    """
    shape = images.shape[2:]
    height, width = (max(1, PAIR_IMAGE_SIZE * side // max(shape)) for side in shape)
    canvas = Image.new("RGB", (2 * width + 4 * PADDING, height), "white")
    for column, location in enumerate(locations):
        tile = to_pil_image(images[location.image_index], width, height)
        if field and location.position:
            _draw_frame(tile, compute_field_box(field, shape, *location.position))
        canvas.paste(tile, (column * (width + 4 * PADDING), 0))
    return encode_png(canvas)


def to_pil_image(
    pixels: NDArray[np.float32], width: int = TILE_SIZE, height: int = TILE_SIZE
) -> Image.Image:
    """Convert `pixels` [1 or 3, H, W] in [0, 1] to an RGB image of the given size."""
    rgb = np.broadcast_to(pixels, (3, *pixels.shape[1:])).transpose(1, 2, 0)
    image = Image.fromarray((rgb * 255).round().astype(np.uint8))
    is_low_resolution = 2 * image.width <= width
    return image.resize(
        (width, height), Image.Resampling.NEAREST if is_low_resolution else Image.Resampling.LANCZOS
    )


def draw_marks(
    image: NDArray[np.float32],
    marks: NDArray[np.float32],
    size: tuple[int, int] = (TILE_SIZE, TILE_SIZE),
    frame: Box | None = None,
) -> Image.Image:
    """Draw `marks` [H, W] in [0, 1] on `image` [C, H, W], in red. `size` is (width, height).

    A grey image is tinted. A colour image keeps its colours, and the marked areas are outlined.
    """
    red = Image.new("RGB", size, RED)
    mask = to_pil_image(marks[None], *size).convert("L")
    if len(image) == 1:
        opacity = mask.point(lambda level: min(255, round(level / FULL_MARK_LEVEL)))
        tile = Image.composite(red, to_pil_image(BACKGROUND_BRIGHTNESS * image, *size), opacity)
    else:
        mask = mask.filter(ImageFilter.GaussianBlur(max(size) / 50))
        blurred_peak = max(1, np.asarray(mask).max())
        area = mask.point(lambda level: 255 * (level / blurred_peak * marks.max() > OUTLINE_LEVEL))
        tile = to_pil_image(image, *size)
        # The white outer line keeps the outline visible on red and on dark content.
        for colour, filter_size in (("white", 5), (RED, 3)):
            outline = ImageChops.subtract(area.filter(ImageFilter.MaxFilter(filter_size)), area)
            tile.paste(colour, mask=outline)
    if frame:
        _draw_frame(tile, frame)
    return tile


def draw_close_up(image: NDArray[np.float32], box: Box) -> Image.Image:
    """Return a framed tile of `box` in `image` [C, H, W]. Outside the image it is hatched."""
    side = TILE_SIZE - 4
    tile = Image.new("RGB", (TILE_SIZE, TILE_SIZE), "white")
    draw = ImageDraw.Draw(tile)
    for offset in range(0, 2 * TILE_SIZE, 7):
        draw.line((offset, 0, 0, offset), HATCH_COLOUR)
    draw.rectangle((0, 0, TILE_SIZE - 1, TILE_SIZE - 1), outline=YELLOW, width=2)
    shape = image.shape[:0:-1]
    corners = (np.reshape(box, (2, 2)) * shape).round().astype(int)
    (left, top), (right, bottom) = visible = corners.clip(0, shape)
    start, stop = ((visible - corners[0]) * side // (corners[1] - corners[0]) + 2).tolist()
    if stop[0] > start[0] and stop[1] > start[1]:
        crop = to_pil_image(
            image[:, top:bottom, left:right], stop[0] - start[0], stop[1] - start[1]
        )
        tile.paste(crop, tuple(start))
    return tile


def compute_field_box(field: ReceptiveField, shape: Sequence[int], y: int, x: int) -> Box:
    """Return the receptive field of position (`y`, `x`), which may extend beyond [0, 1]."""
    height, width = shape
    top = field.start + y * field.stride
    left = field.start + x * field.stride
    return (left / width, top / height, (left + field.size) / width, (top + field.size) / height)


def _draw_frame(tile: Image.Image, box: Box) -> None:
    corners = (np.reshape(box, (2, 2)) * tile.size).clip(0, np.subtract(tile.size, 1))
    ImageDraw.Draw(tile).rectangle(
        corners.ravel().tolist(), outline=YELLOW, width=max(1, tile.width // TILE_SIZE)
    )


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=4)
    return buffer.getvalue()
