"""CIFAR-10 (Krizhevsky 2009)."""

from contextlib import redirect_stdout
from pathlib import Path
from sys import stderr

import numpy as np

from interp_core.config import SplitConfig
from interp_core.data.dataset import Dataset
from interp_core.data.samples import TEST, TRAIN, Inputs, Labels, Samples
from interp_core.data.splitting import split_dataset
from interp_core.errors import InputError


def download_cifar10(cache_directory: Path, config: SplitConfig) -> Dataset:
    """Download CIFAR-10 into `cache_directory`, and draw a validation split by `config`.

    torchvision verifies the archive's published checksum before it reads the contents.

    Raises:
        InputError: The download failed.
    """
    from torchvision.datasets import CIFAR10

    try:
        with redirect_stdout(stderr):
            splits = [
                CIFAR10(cache_directory, train=train, download=True) for train in (True, False)
            ]
    except (RuntimeError, OSError) as error:
        raise InputError(
            "CIFAR-10 could not be downloaded. Pass --data with an .npz file that contains it as "
            "x_train, y_train, x_test and y_test."
        ) from error
    pixels = np.concatenate([split.data for split in splits]).transpose(0, 3, 1, 2)
    labels = Labels(np.concatenate([split.targets for split in splits]), tuple(splits[0].classes))
    split_indices = np.repeat([TRAIN, TEST], [len(split) for split in splits])
    return split_dataset(Samples(Inputs(pixels), labels, split_indices), config)
