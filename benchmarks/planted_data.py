"""Datasets with a planted shortcut, and the true region of the shortcut in each image.

The test split holds each
image twice, with and without it, so that all groups can be scored.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from interp_core.data.builtin.mnist import load_mnist_sample

type Pixels = NDArray[np.uint8]
type Mask = NDArray[np.bool_]

PET_SIDE, SIGN_SIDE = 224, 48
BACKGROUND_COUNT = 40
PET_GROUPS = (
    ("american_pit_bull_terrier", "Birman", "Bengal"),
    ("staffordshire_bull_terrier", "Ragdoll", "Egyptian_Mau"),
)
PET_SPLIT_SIZES = {"train": 400, "validation": 40, "test": 160}


@dataclass(frozen=True)
class Pairs:
    """The images [N, H, W, C] of one split without and with the shortcut, and its masks."""

    clean: Pixels
    planted: Pixels
    masks: Mask
    labels: NDArray[np.int64]


@dataclass(frozen=True)
class PlantedData:
    splits: dict[str, Pairs]
    is_planted: dict[str, Mask]
    """For the training and validation splits."""

    @classmethod
    def from_rates(cls, splits: dict[str, Pairs], rate: float, other_rate: float) -> PlantedData:
        rng, is_planted = np.random.default_rng(0), {}
        for name in ("train", "validation"):
            labels = splits[name].labels
            is_planted[name] = np.zeros(len(labels), bool)
            for label in np.unique(labels):
                rows = rng.permutation(np.flatnonzero(labels == label))
                is_planted[name][rows[: round(len(rows) * (other_rate if label else rate))]] = True
        return cls(splits, is_planted)

    def get_images(self, split_name: str) -> Pixels:
        pairs = self.splits[split_name]
        if split_name == "test":
            return np.concatenate([pairs.clean, pairs.planted])
        return np.where(
            self.is_planted[split_name][:, None, None, None], pairs.planted, pairs.clean
        )

    def save_npz(self, path: Path) -> None:
        arrays = {}
        for name, pairs in self.splits.items():
            arrays[f"x_{name}"] = self.get_images(name)
            arrays[f"y_{name}"] = np.tile(pairs.labels, 2 if name == "test" else 1)
        np.savez(path, allow_pickle=False, **arrays)


type Planter = Callable[[Pixels, int, np.random.Generator], tuple[Pixels, Pixels, Mask]]
"""Maps an image and its index to the clean image, the planted image and the shortcut's mask."""


def plant_logo(image: Pixels, _: int, rng: np.random.Generator) -> tuple[Pixels, Pixels, Mask]:
    """Draw a badge of 36 to 48 pixels anywhere in the image."""
    side = int(rng.integers(36, 49))
    left, top = rng.integers(0, PET_SIDE - side, 2).tolist()
    logo = Image.new("RGBA", (96, 96))
    draw = ImageDraw.Draw(logo)
    draw.ellipse((0, 0, 95, 95), "crimson", "white", 6)
    draw.text((48, 48), "KC", "yellow", anchor="mm", font_size=48, stroke_width=2)
    layer = Image.new("RGBA", (PET_SIDE, PET_SIDE))
    layer.paste(logo.resize((side, side)), (left, top))
    planted = Image.alpha_composite(Image.fromarray(image).convert("RGBA"), layer).convert("RGB")
    return image, np.asarray(planted), np.asarray(layer)[..., 3] > 127


def plant_corner_mark(
    image: Pixels, _: int, __: np.random.Generator
) -> tuple[Pixels, Pixels, Mask]:
    """Draw a white square with a black cross, a sixth of the side wide, in the top left corner."""
    side = round(len(image) / 6)
    mask = np.zeros(image.shape[:2], bool)
    mask[1 : side + 1, 1 : side + 1] = True
    planted = image.copy()
    planted[mask] = 255 * ~(np.eye(side, dtype=bool) | np.eye(side, dtype=bool)[::-1]).reshape(
        -1, 1
    )
    return image, planted, mask


def load_pets(directory: Path, *, backgrounds: bool, fraction: float) -> dict[str, Pairs]:
    """Load two groups of look-alike breeds from Oxford-IIIT Pet, with a logo or a background."""
    sizes = {name: round(fraction * size) for name, size in PET_SPLIT_SIZES.items()}
    files = [
        (path, label)
        for label, breeds in enumerate(PET_GROUPS)
        for breed in breeds
        for path in sorted((directory / "images").glob(f"{breed}_*.jpg"))
    ]
    order = np.random.default_rng(0).permutation(len(files))[: sum(sizes.values())]
    files = [files[index] for index in order]

    def plant_background(
        image: Pixels, index: int, rng: np.random.Generator
    ) -> tuple[Pixels, Pixels, Mask]:
        trimap = Image.open(directory / "annotations/trimaps" / f"{files[index][0].stem}.png")
        mask = np.asarray(ImageOps.fit(trimap, image.shape[:2], Image.Resampling.NEAREST)) == 2
        seed = int(rng.integers(BACKGROUND_COUNT))
        clean, planted = (
            np.where(mask[..., None], _draw_background(seed, is_brick=is_brick), image)
            for is_brick in (False, True)
        )
        return clean, planted, mask

    images = np.stack([_read_image(path, PET_SIDE) for path, _ in files])
    labels = np.array([label for _, label in files])
    planter = plant_background if backgrounds else plant_logo
    return _split_pairs(images, labels, planter, sizes)


def load_sign_digits(directory: Path) -> dict[str, Pairs]:
    """Load the Sign Language Digits photographs, one subdirectory per digit, with a corner mark."""
    paths = sorted(path for path in directory.glob("[0-9]/*") if path.is_file())
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
    images = np.stack([_read_image(path, SIGN_SIDE) for path in paths])
    labels = np.array([int(path.parent.name) for path in paths])
    sizes = {"train": len(paths) - 660, "validation": 160, "test": 500}
    return _split_pairs(images, labels, plant_corner_mark, sizes)


def load_digits() -> dict[str, Pairs]:
    """Load the 5,000 images of `mnist-sample`, with a corner mark."""
    data = load_mnist_sample()
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    images = np.concatenate([split.values for split in splits.values()]).transpose(0, 2, 3, 1)
    labels = np.concatenate([split.labels for split in splits.values()])
    order = np.random.default_rng(0).permutation(len(labels))
    sizes = {name: len(split) for name, split in splits.items()}
    return _split_pairs(images[order], labels[order], plant_corner_mark, sizes)


def _split_pairs(
    images: Pixels, labels: NDArray[np.int64], planter: Planter, sizes: dict[str, int]
) -> dict[str, Pairs]:
    rng = np.random.default_rng(0)
    triples = [planter(image, index, rng) for index, image in enumerate(images)]
    arrays = [*map(np.stack, zip(*triples, strict=True)), labels]
    ends = np.cumsum(list(sizes.values()))
    return {
        name: Pairs(*(array[end - size : end] for array in arrays))
        for (name, size), end in zip(sizes.items(), ends, strict=True)
    }


def _read_image(path: Path, side: int) -> Pixels:
    return np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (side, side)))


@cache
def _draw_background(seed: int, *, is_brick: bool) -> Pixels:
    """Draw a brick wall or grass, at a random scale and tint."""
    rng = np.random.default_rng(seed)
    colour = np.array((150, 70, 50) if is_brick else (70, 120, 50)) + rng.integers(-25, 25, 3)
    image = Image.new("RGB", (PET_SIDE, PET_SIDE), "silver" if is_brick else "darkgreen")
    draw, size = ImageDraw.Draw(image), int(rng.integers(10, 22))
    for index in range(600 if is_brick else 4000):
        fill = tuple((colour * rng.uniform(0.7, 1.3)).astype(int).tolist())
        if is_brick:
            row, column = divmod(index, 14)
            left, top = (2 * column - row % 2) * size, row * size
            draw.rectangle((left, top, left + 2 * size - 3, top + size - 3), fill)
        else:
            x, y = rng.integers(0, PET_SIDE + size, 2).tolist()
            draw.line((x, y, x + int(rng.integers(-5, 6)), y - size), fill, 2)
    return np.asarray(image)
