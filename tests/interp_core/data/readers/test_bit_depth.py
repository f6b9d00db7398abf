from pathlib import Path

import cv2
import numpy as np
import pytest

from interp_core.data.readers.images import read_images
from interp_core.data.samples import ReadContext
from tests.image_sets import COUNT, build_pixels, save_image
from tests.reading import read_dataset

COLOUR = np.stack([build_pixels(index) for index in range(COUNT)])
GREY = COLOUR[..., 0]


def scale_to_bits(pixels, bit_count):
    return (pixels / 255 * (2**bit_count - 1)).round().astype(np.uint16)


def read_files(images, suffix=".png", schema=None):
    paths = [Path("set", "ab"[index % 2], f"{index}{suffix}") for index in range(len(images))]
    for path, pixels in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        assert cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    return read_images(paths, ReadContext(reference_schema=schema))[0]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
@pytest.mark.parametrize("bit_count", [12, 16])
def test_16_bit_colour_is_read_in_full(suffix, bit_count):
    inputs = read_files(scale_to_bits(COLOUR, bit_count), suffix)
    assert np.array_equal(inputs.values, COLOUR.transpose(0, 3, 1, 2))


def test_hot_pixels_in_every_image_do_not_set_the_white_level():
    images = scale_to_bits(GREY, 10)
    images[:, 5, 5] = 65535
    expected = GREY.copy()
    expected[:, 5, 5] = 255
    inputs = read_files(images)
    assert np.array_equal(inputs.values[:, 0], expected)
    assert not inputs.warnings


def test_one_deeper_image_does_not_darken_the_others():
    inputs = read_files([*scale_to_bits(GREY[:-1], 12), scale_to_bits(GREY[-1], 16)])
    assert np.array_equal(inputs.values[:, 0], GREY)
    assert list(inputs.warnings) == [COUNT - 1]


@pytest.mark.parametrize(("bit_count", "black"), [(16, 65535), (12, 4095), (12, 65535)])
def test_white_is_zero_is_inverted(bit_count, black):
    paths = [Path(f"{index}.tif") for index in range(COUNT)]
    for path, pixels in zip(paths, scale_to_bits(GREY, bit_count), strict=True):
        save_image(path, black - pixels, "TIFF")
        photometric_tag = b"\x06\x01\x03\0\x01\0\0\0"
        path.write_bytes(
            path.read_bytes().replace(photometric_tag + b"\1", photometric_tag + b"\0")
        )
    assert np.array_equal(read_images(paths, ReadContext())[0].values[:, 0], GREY)


def test_bit_depth_other_than_the_models_gets_a_warning():
    read_files(scale_to_bits(GREY, 12))
    schema = read_dataset("set")
    images = [scale_to_bits(GREY[0], bit_count) for bit_count in (12, 16, 8)]
    inputs = read_files(images, schema=schema)
    assert np.array_equal(inputs.values[:2, 0], GREY[[0, 0]])
    assert list(inputs.warnings) == [1, 2]
