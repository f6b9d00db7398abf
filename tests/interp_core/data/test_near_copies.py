from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from interp_core.config import DataConfig, SplitConfig
from interp_core.data.near_copies import find_first_copies
from interp_core.data.samples import Labels
from tasks.datasets.inspection import inspect_source
from tests.reading import list_splits, read_dataset


def build_smooth_image(rng):
    coarse = Image.fromarray(rng.integers(256, size=(5, 5, 3), dtype=np.uint8))
    return coarse.resize((40, 40), Image.Resampling.BICUBIC)


def find_copies(pixels):
    return find_first_copies(pixels, Labels(np.zeros(len(pixels), np.int64), ("a",)))


def test_resaved_and_resized_copies_stay_in_one_split():
    rng = np.random.default_rng(0)
    for index in range(30):
        (directory := Path("set", "ab"[index % 2])).mkdir(parents=True, exist_ok=True)
        image = build_smooth_image(rng)
        image.save(directory / f"{index}-0.png")
        image.save(directory / f"{index}-1.jpg", quality=60)
        image.resize((24, 24)).save(directory / f"{index}-2.jpg")
    originals = [
        {source.partition("-")[0] for source in split.sources}
        for split in list_splits(read_dataset("set"))
    ]
    assert list(map(len, originals)) == [21, 3, 6]
    options = {"contact_sheet_path": None, "home": Path()}
    assert inspect_source("set", DataConfig(), SplitConfig(), **options).duplicates == 60


@pytest.mark.parametrize("seed", range(3))
def test_copies_are_found_across_many_leaves(seed):
    rng = np.random.default_rng(seed)
    originals = np.stack([build_smooth_image(rng) for _ in range(500)]).transpose(0, 3, 1, 2)
    copies = (originals + rng.normal(0, 3, originals.shape)).clip(0, 255).astype(np.uint8)
    assert find_copies(np.concatenate([originals, copies])).tolist() == [*range(500)] * 2


@pytest.mark.parametrize("noise", [2, 20])
def test_photographs_of_one_subject_are_not_copies(noise):
    rng = np.random.default_rng(0)
    subject = np.asarray(build_smooth_image(rng)).transpose(2, 0, 1)
    pixels = (subject + rng.normal(0, noise, (60, *subject.shape))).clip(0, 255).astype(np.uint8)
    assert find_copies(pixels).tolist() == list(range(60))


def test_images_that_share_only_a_strong_edge_are_not_copies():
    pixels = np.random.default_rng(0).normal(150, 5, (80, 1, 24, 24))
    for index, image in enumerate(pixels):
        image[:, index % 16 :][:, :4] -= 100
    assert find_copies(pixels.astype(np.uint8)).tolist() == list(range(80))
