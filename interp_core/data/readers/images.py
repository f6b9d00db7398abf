"""Decoding image files of any size and mode to one shape, for both training and prediction."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from interp_core.data.readers import bit_depth
from interp_core.data.samples import Inputs, ReadContext
from interp_core.data.schema import InputSchema, PreprocessingSpec
from interp_core.errors import InputError
from interp_core.runtime.memmap import concatenate_to_memmap, iterate_chunks
from interp_core.runtime.progress import track_progress

IMAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".pgm",
    ".ppm",
    ".pbm",
    ".pnm",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
)
UNSUPPORTED_IMAGE_SUFFIXES = tuple(
    f".{name}"
    for name in [
        "heic",
        "heif",
        "dcm",
        "dicom",
        "jp2",
        "jxl",
        "psd",
        "exr",
        "tga",
        "dng",
        "cr2",
        "cr3",
        "nef",
        "arw",
        "svs",
        "nii",
    ]
)
"""Files with these suffixes are samples, so they count as broken and are not just skipped."""
EIGHT_BIT_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".avif")
PILLOW_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF")
MAX_PIXELS = 80_000_000
SIZE_SAMPLE_COUNT = 256
DECODE_BATCH_SIZE = 128
THREAD_COUNT = min(8, os.cpu_count() or 1)

Size = tuple[int, int]
"""Width and height."""


class UnreadableImageError(ValueError):
    """An image cannot be decoded. The message is written to follow the file's path."""


def read_images(files: Sequence[Path], context: ReadContext) -> tuple[Inputs, list[int]]:
    """Decode `files` to the format of `context.reference_schema`, or to one inferred from them.

    Returns:
        The uint8 pixels [N, C, H, W], and the indices of the N files that were decoded.
        Unreadable files are recorded in `context.report`.

    Raises:
        InputError: The reference schema is that of a table.
    """
    report = context.report
    schema = context.reference_schema
    size_counts = Counter[Size]()
    read_indices: list[int] = []

    range_warnings: dict[int, str] = {}

    def decode_file(file: Path) -> tuple[NDArray[np.uint8], Size, str] | str:
        """Return the pixels, the original size and a warning, or an error message."""
        try:
            with open_image(file) as image:
                if image.format in ("TIFF", "GIF") and getattr(image, "is_animated", False):
                    raise ValueError("images with multiple frames are not supported")
                stored_size = image.size  # decoding may reduce a JPEG
                pixels, warning = decode_image(image, size, white_level)
                return pixels, _orient_size(stored_size, image), warning
        except UnreadableImageError as error:
            return str(error)

    def decode_files() -> Iterator[NDArray[np.uint8]]:
        yield np.empty((0, 3, size[1], size[0]), np.uint8)
        with ThreadPoolExecutor(THREAD_COUNT) as executor:
            for start in track_progress(range(0, len(files), DECODE_BATCH_SIZE), "Reading images"):
                results = executor.map(decode_file, files[start : start + DECODE_BATCH_SIZE])
                for index, result in enumerate(results, start):
                    if isinstance(result, str):
                        report.record_skipped(files[index], result, is_broken=True)
                        continue
                    pixels, original_size, warning = result
                    if warning:
                        range_warnings[len(read_indices)] = warning
                    read_indices.append(index)
                    size_counts[original_size] += 1
                    yield pixels[None]

    # MAX_PIXELS is below Pillow's warning threshold. `catch_warnings` is not thread-safe, so it
    # wraps the whole thread pool, not each file.
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        size, white_level = (
            get_schema_format(schema) if schema else _infer_format(files, context.options.side)
        )
        values = convert_channels(concatenate_to_memmap(decode_files()), schema)
    report.sizes = {
        f"{width}×{height}": count for (width, height), count in size_counts.most_common()
    }
    if resized_count := len(read_indices) - size_counts[size]:
        report.notes.append(
            f"Scaled {resized_count} of {len(read_indices)} images to {size[0]}×{size[1]}."
        )
    if white_level != PreprocessingSpec().white and not schema:
        report.notes.append(f"In the 16-bit images, {white_level} counts as white.")
    for warning, count in Counter(range_warnings.values()).items():
        row = next(row for row, message in range_warnings.items() if message == warning)
        report.notes.append(f"{files[read_indices[row]].name} ({count} in all): {warning}")
    preparation = PreprocessingSpec(white=white_level)
    return Inputs(values, preparation=preparation, warnings=range_warnings), read_indices


def decode_image(image: Image.Image, size: Size, white_level: int) -> tuple[NDArray[np.uint8], str]:
    """Return `convert_to_pixels`, and a warning if the bit depth does not fit `white_level`."""
    if (levels := bit_depth.read_levels(image)) is None:
        return convert_to_pixels(image, size, white_level), ""
    own_level, warning = bit_depth.select_white_level(levels.compute_peak(), white_level)
    pixels = convert_to_pixels(levels.to_image(own_level), size, own_level)
    return pixels, f"The image {warning}." if warning else ""


def convert_to_pixels(image: Image.Image, size: Size, white_level: int) -> NDArray[np.uint8]:
    """Apply the EXIF orientation, composite onto white, and resize to uint8 [3, H, W].

    Args:
        image: An image in any mode.
        size: The output's (W, H). The aspect ratio is not preserved.
        white_level: The value that maps to 255 in an integer image of more than 8 bits.

    Raises:
        ValueError: Float pixels are outside [0, 1], or integer pixels outside [0, 65535].
    """
    image.draft(None, (2 * max(size),) * 2)  # a JPEG decodes much faster at reduced resolution
    levels = bit_depth.read_levels(image)
    image = levels.to_image(white_level) if levels else ImageOps.exif_transpose(image)
    if image.mode == "F":
        values = np.asarray(image)
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("it has float pixels outside [0, 1]")
        image = Image.fromarray((values * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    resized = image.convert("RGB").resize(size, Image.Resampling.BICUBIC)
    return np.asarray(resized).transpose(2, 0, 1)


def convert_channels(pixels: NDArray[np.uint8], schema: InputSchema | None) -> NDArray[np.uint8]:
    """Convert [N, 3, H, W] to the channel count of `schema`; without one, to 1 if all are grey."""
    if schema is None:
        is_grey = all((chunk == chunk[:, :1]).all() for chunk in iterate_chunks(pixels))
        return pixels[:, :1] if is_grey else pixels
    if schema.input_shape[0] == 3:
        return pixels
    luma = np.array([0.299, 0.587, 0.114], np.float32)[:, None, None]
    return concatenate_to_memmap(
        (chunk * luma).sum(1, keepdims=True).round().astype("u1")
        for chunk in iterate_chunks(pixels)
    )


def compute_median_size(sizes: Sequence[Size], max_side: int) -> Size:
    """Return the median width and height, scaled down proportionally to at most `max_side`."""
    median = np.quantile(sizes, 0.5, axis=0, method="lower")
    width, height = (max(1, round(side * min(1, max_side / median.max()))) for side in median)
    return width, height


def get_schema_format(schema: InputSchema) -> tuple[Size, int]:
    """Return the size and the white level. Raise InputError if `schema` is that of a table."""
    if schema.columns:
        raise InputError("The model takes table rows, not images. Pass a table.")
    return (schema.input_shape[2], schema.input_shape[1]), schema.preparation.white


def _infer_format(files: Sequence[Path], max_side: int) -> tuple[Size, int]:
    """Return the size and the white level.

    The white level is that of the smallest sufficient bit depth, so 12-bit scans are not darkened.
    """
    sizes = []
    peaks = []
    for file in files[:: len(files) // SIZE_SAMPLE_COUNT + 1]:
        with suppress(UnreadableImageError), open_image(file) as image:
            sizes.append(_orient_size(image.size, image))
    for file in files:
        if file.suffix.lower() in EIGHT_BIT_SUFFIXES:
            continue
        with suppress(UnreadableImageError), open_image(file) as image:
            if levels := bit_depth.read_levels(image):
                peaks.append(levels.compute_peak())
    return compute_median_size(sizes or [(1, 1)], max_side), bit_depth.infer_white_level(peaks)


@contextmanager
def open_image(file: Path) -> Iterator[Image.Image]:
    """Open `file`. Raise `UnreadableImageError` if it, or its decoding in the block, fails."""
    size_message = f"it has more than {MAX_PIXELS:,} pixels"
    try:
        with Image.open(file, formats=PILLOW_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(size_message)
            yield image
    except UnidentifiedImageError as error:
        if file.suffix.lower() in UNSUPPORTED_IMAGE_SUFFIXES:
            reason = f"cannot be read: {file.suffix} is not supported, so convert it to PNG"
            raise UnreadableImageError(reason) from error
        raise UnreadableImageError("cannot be read: it is corrupt, or not an image") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(f"cannot be read: {size_message}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImageError(f"cannot be read: {error}") from error


def _orient_size(size: Size, image: Image.Image) -> Size:
    """Apply the EXIF orientation to `size`. This loads a PNG, which truncates 16-bit colour."""
    # Pillow applies a TIFF's orientation itself, including to its size.
    is_transposed = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (size[1], size[0]) if is_transposed and image.format != "TIFF" else size
