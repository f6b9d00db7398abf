"""Images of more than 8 bits per channel: their full-range values, and their white level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

WHITE_LEVELS = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
MAX_LEVEL = WHITE_LEVELS[-1]
MIN_HOT_PIXEL_COUNT = 4
HOT_PIXEL_FRACTION = 1e-4
"""This fraction of an image, and at least `MIN_HOT_PIXEL_COUNT` pixels, may be hot pixels."""
HOT_PIXEL_RATIO = 2
"""A value counts as out of range if it exceeds the white level by this factor."""
DARK_RATIO = 16
"""An image whose peak is this many times below the white level has 4 bits of contrast or less."""
MAX_OUTLIER_FRACTION = 0.05


@dataclass(frozen=True)
class Peak:
    """An image's largest value, with and without its possible hot pixels."""

    maximum: int
    robust: int


@dataclass(frozen=True)
class Levels:
    """The integer values of an upright image: [H, W] for grey, or [H, W, 3 or 4] for RGB(A)."""

    values: NDArray[Any]
    is_white_zero: bool = False

    def compute_peak(self) -> Peak:
        colour = self.values[..., :3] if self.values.ndim == 3 else self.values[..., None]
        maxima = colour.max(-1).ravel()
        hot_count = max(MIN_HOT_PIXEL_COUNT, int(HOT_PIXEL_FRACTION * len(maxima)))
        rank = max(len(maxima) // 2, len(maxima) - 1 - hot_count)
        return Peak(int(maxima.max()), int(np.partition(maxima, rank)[rank]))

    def to_image(self, white_level: int) -> Image.Image:
        """Return the 8-bit image in which `white_level` is the full scale."""
        scaled = np.asarray(self.values, np.float32) / white_level
        if scaled.shape[2:] == (4,):
            scaled[..., 3] = self.values[..., 3] / MAX_LEVEL
        scaled = scaled.clip(max=1)
        scaled = 1 - scaled if self.is_white_zero else scaled
        return Image.fromarray((scaled * 255).round().astype(np.uint8))


def read_levels(image: Image.Image) -> Levels | None:
    """Return the values of an integer image of more than 8 bits; None for any other image.

    Raises:
        ValueError: The values are outside [0, 65535], or cannot be decoded.
    """
    if _is_truncated_by_pillow(image):
        return Levels(_decode_16_bit_colour(image))
    if not image.mode.startswith("I"):
        return None
    is_white_zero = image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
    values = np.asarray(ImageOps.exif_transpose(image))
    if values.min() < 0 or values.max() > MAX_LEVEL:
        raise ValueError("it has pixels outside [0, 65535]")
    if is_white_zero and values.min() >= MAX_LEVEL - WHITE_LEVELS[-2]:
        # A narrow range that was inverted over all 16 bits: black is still 65535.
        return Levels(MAX_LEVEL - values)
    return Levels(values, is_white_zero)


def find_white_level(peak: Peak) -> int:
    """Return the smallest of `WHITE_LEVELS` that holds an image, not counting hot pixels."""
    white_level = next(level for level in WHITE_LEVELS if peak.robust <= level)
    if peak.maximum > HOT_PIXEL_RATIO * white_level:
        return white_level
    return next(level for level in WHITE_LEVELS if peak.maximum <= level)


def infer_white_level(peaks: Sequence[Peak]) -> int:
    """Return the white level of a dataset, given the peaks of its high-bit-depth images.

    It is the largest of the images' own, unless a few images would darken all the others by
    `DARK_RATIO`.
    """
    levels = sorted(find_white_level(peak) for peak in peaks if peak.maximum)
    if not levels:
        return MAX_LEVEL
    outlier_count = max(1, int(MAX_OUTLIER_FRACTION * len(levels))) if len(levels) > 9 else 0
    common_level = levels[-1 - outlier_count]
    return common_level if levels[-1] >= DARK_RATIO * common_level else levels[-1]


def select_white_level(peak: Peak, white_level: int) -> tuple[int, str]:
    """Return the white level to read one image with, and a warning if it is not in range.

    An image far above the dataset's `white_level` is read at its own bit depth, not clipped.
    """
    own_level = find_white_level(peak)
    description = f"has {own_level.bit_length()}-bit values, but white is {white_level} in training"
    if peak.robust > HOT_PIXEL_RATIO * white_level:
        return own_level, f"{description}; it is read with {own_level} as white"
    if peak.robust > white_level:
        return white_level, f"{description}; its brightest pixels are clipped"
    if peak.maximum and DARK_RATIO * own_level <= white_level:
        return white_level, f"{description}; it is nearly black"
    return white_level, ""


def _is_truncated_by_pillow(image: Image.Image) -> bool:
    """Pillow has no 16-bit colour mode, and keeps the high byte of each value."""
    tiles = getattr(image, "tile", None)
    if not tiles or image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "PPM":
        return isinstance(tiles[0].args, tuple) and tiles[0].args[-1] == MAX_LEVEL
    return image.format in ("PNG", "TIFF") and ";16" in str(tiles[0].args)


def _decode_16_bit_colour(image: Any) -> NDArray[Any]:
    import cv2

    image.fp.seek(0)
    # Any flag but IMREAD_UNCHANGED applies the EXIF orientation, and drops the alpha channel.
    has_alpha = image.mode == "RGBA"
    flags = cv2.IMREAD_UNCHANGED if has_alpha else cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
    if (values := cv2.imdecode(np.frombuffer(image.fp.read(), np.uint8), flags)) is None:
        raise ValueError("its 16-bit colour data is corrupt")
    return np.asarray(values[..., [2, 1, 0, 3][: values.shape[2]]])
