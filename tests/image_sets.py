"""Small image datasets in which the pixels identify each sample."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from interp_core.config import DataConfig
from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.dispatch import read_samples
from interp_core.data.samples import ReadContext

CLASSES = ("fig", "kiwi", "lime")
COUNT = 12
LABELS = [CLASSES[index % 3] for index in range(COUNT)]
SPLITS = ["train"] * 9 + ["test"] * 3
SPLIT_INDICES = [0] * 9 + [2] * 3


def build_pixels(index):
    pixels = np.random.default_rng(index).integers(256, size=(12, 12, 3), dtype=np.uint8)
    pixels[0, 0] = index
    return pixels


def save_image(path, pixels, file_format="PNG", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, file_format, **options)


def write_digit_directory(directory, split, first_index=0):
    """Write the grey images of `split` as `directory/LABEL/INDEX.png`."""
    for index, (pixels, label) in enumerate(zip(split.values, split.labels, strict=True)):
        save_image(Path(directory, str(label), f"{first_index + index}.png"), pixels[0])


def format_rows(template, indices=range(COUNT)):
    """Fill `template` for each sample, with {n}, {label}, {id} and {split}."""
    return [
        template.format(n=n, label=CLASSES[n % 3], id=n % 3, split=SPLITS[n % COUNT])
        for n in indices
    ]


def write_images(template, indices=range(COUNT), transform=lambda pixels: pixels):
    for index, name in zip(indices, format_rows(template, indices), strict=True):
        save_image(Path("set", name), transform(build_pixels(index)))


def write_rows(name, template, indices=range(COUNT), header=""):
    (path := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(header + "".join(f"{row}\n" for row in format_rows(template, indices)))


def read_labels(source="set", context=None, **options):
    """Return the class names and split indices, in the order of the samples' indices."""
    context = context or ReadContext(DataConfig(**options))
    samples = read_samples(Path(source), context)
    if not context.options.skip_broken:
        context.report.raise_if_unreadable()
    order = samples.inputs.values[:, 0, 0, 0].argsort()
    labels = [samples.labels.classes[label] for label in samples.labels.values[order]]
    return labels, None if samples.split_indices is None else samples.split_indices[order].tolist()


def read_advised_values(option, **options):
    """Return the values that the refusal of the data gives for `option`."""
    with pytest.raises(AmbiguousDataError) as error:
        read_labels(**options)
    values = re.findall(rf"{option} ('[^']*'|[^\s,]*[^\s,.])", str(error.value))
    return tuple(shlex.split(value)[0] for value in values)
