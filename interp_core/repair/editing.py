"""Pasting a local concept into images, and erasing it. All edits are deterministic."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from interp_core.repair.locations import Locations
from interp_core.runtime.memmap import concatenate_to_memmap

type Pixels = NDArray[np.uint8]

PASTE_PROBABILITY = 0.5


@dataclass(frozen=True)
class Donors:
    """The images [N, C, H, W] that a concept is copied from, and where they have it."""

    images: Pixels
    locations: Locations

    def sample_row(self, rng: np.random.Generator) -> int:
        return int(rng.choice(np.flatnonzero(self.locations.is_present)))

    def paste_concept(self, image: Pixels, rng: np.random.Generator) -> None:
        """Copy a random donor's box into the same position of `image`, in place."""
        row = self.sample_row(rng)
        rows, columns = _to_slices(self.locations.boxes[row], image)
        image[:, rows, columns] = self.images[row, :, rows, columns]


def erase_box(image: Pixels, box: NDArray[np.float32]) -> None:
    """Fill `box` of `image` [C, H, W] in place, by inverse distance from the adjacent pixels."""
    rows, columns = _to_slices(box, image)
    y, x = np.mgrid[rows, columns]
    total, weights = np.zeros((len(image), *y.shape)), np.full(y.shape, 1e-9)
    for row in (rows.start - 1, rows.stop):
        if 0 <= row < image.shape[1]:
            total += image[:, row, None, columns] / np.abs(y - row)
            weights += 1 / np.abs(y - row)
    for column in (columns.start - 1, columns.stop):
        if 0 <= column < image.shape[2]:
            total += image[:, rows, column, None] / np.abs(x - column)
            weights += 1 / np.abs(x - column)
    image[:, rows, columns] = (total / weights).round()


def randomise_concepts(images: Pixels, concepts: Sequence[Locations]) -> Pixels:
    """Return a copy of `images` in which neither a concept nor an edit says anything of the class.

    Every image has a box erased: the concept's own, or else a donor's, so that a trace of erasing
    is in all classes alike. Each concept is then pasted into a random half of the images.
    """
    rng = np.random.default_rng(0)
    all_donors = [Donors(images, locations) for locations in concepts]

    def edit_image(row: int) -> Pixels:
        image = images[row].copy()
        for donors in all_donors:
            box_row = row if donors.locations.is_present[row] else donors.sample_row(rng)
            erase_box(image, donors.locations.boxes[box_row])
        for donors in all_donors:
            if rng.random() < PASTE_PROBABILITY:
                donors.paste_concept(image, rng)
        return np.expand_dims(image, 0)

    return concatenate_to_memmap(map(edit_image, range(len(images))))


def erase_concepts(images: Pixels, concepts: Sequence[Locations]) -> Pixels:
    """Return a copy of `images` without `concepts`."""

    def edit_image(row: int) -> Pixels:
        image = images[row].copy()
        for locations in concepts:
            if locations.is_present[row]:
                erase_box(image, locations.boxes[row])
        return np.expand_dims(image, 0)

    return concatenate_to_memmap(map(edit_image, range(len(images))))


def toggle_concept(images: Pixels, locations: Locations, donors: Donors) -> Pixels:
    """Return a copy of `images` with the concept erased where present, and pasted elsewhere."""
    rng, toggled = np.random.default_rng(0), np.array(erase_concepts(images, [locations]))
    for row in np.flatnonzero(~locations.is_present):
        donors.paste_concept(toggled[row], rng)
    return toggled


def _to_slices(box: NDArray[np.float32], image: Pixels) -> tuple[slice, slice]:
    height, width = image.shape[1:]
    left, top, right, bottom = (box.clip(0, 1) * (width, height, width, height)).round().astype(int)
    return slice(top, bottom), slice(left, right)
