"""Labelled images or table rows in training, validation and test splits."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.schema import PreprocessingSpec

BATCH_SIZE = 256


def scale_sample_count(base_count: int, input_shape: tuple[int, ...]) -> int:
    """Return `base_count`, or a quarter of it for images of more than 48×48 pixels.

    A large image has more spatial positions, so fewer images give as many activations.
    """
    return base_count if math.prod(input_shape[1:]) <= 48**2 else base_count // 4


def to_model_inputs(values: NDArray[Any]) -> NDArray[np.float32]:
    """Convert stored values to float32: uint8 pixels to [0, 1], rows in their original units."""
    inputs: NDArray[np.float32] = np.divide(values, 255 if values.dtype == "u1" else 1, dtype="f4")
    return inputs


def to_source_array(sources: Iterable[object]) -> NDArray[Any]:
    """Convert paths or row locations to the array type of `Split.sources`."""
    return np.fromiter(map(str, sources), object)


@dataclass(frozen=True)
class Split:
    """The samples of one split. Indexing by a slice, index array or mask returns a `Split`."""

    values: NDArray[Any]  # uint8 pixels [N, C, H, W], or float32 rows [N, columns]
    labels: NDArray[Any]  # int64 class indices [N], or float32 regression targets [N]
    sources: NDArray[Any] | None = None
    """The origin of each sample [N], such as "oak/1.png" or "loans.csv, line 5", relative to the
    data's root. None if it is unknown, as for built-in data."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[np.intp] | NDArray[np.bool_]) -> "Split":
        sources = None if self.sources is None else self.sources[rows]
        return Split(self.values[rows], self.labels[rows], sources)

    def get_source(self, index: int) -> str | None:
        """Return the path or row that the sample at `index` was read from, if it is known."""
        return None if self.sources is None else str(self.sources[index])

    def to_inputs(self) -> NDArray[np.float32]:
        """Return all values as float32 model inputs."""
        return to_model_inputs(self.values)

    def iter_batches(self) -> Iterator[NDArray[np.float32]]:
        """Yield model inputs in batches of `BATCH_SIZE`, so that memory use is constant."""
        return (
            self[start : start + BATCH_SIZE].to_inputs()
            for start in range(0, len(self), BATCH_SIZE)
        )

    def take_evenly_spaced(self, max_count: int) -> "Split":
        """Return up to `max_count` samples at evenly spaced indices."""
        return self[np.linspace(0, len(self) - 1, min(len(self), max_count)).astype(np.intp)]


@dataclass(frozen=True)
class Dataset:
    """Three splits and their schema. Cards use `validation`; `test` is only for reporting."""

    classes: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    columns: tuple[str, ...] = ()
    """The column names of a table; empty for images."""
    preparation: PreprocessingSpec = field(default_factory=PreprocessingSpec)
    unreduced: "Dataset | None" = None
    """A table with the rare categories and constant columns that were dropped from it, if any."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train.values.shape[1:]

    def take_validation_then_train(self, count: int) -> Split:
        """Return up to `count` samples: validation samples first, then training samples."""
        validation = self.validation[:count]
        train = self.train[: count - len(validation)]
        return Split(
            np.concatenate([validation.values, train.values]),
            np.concatenate([validation.labels, train.labels]),
            None
            if validation.sources is None or train.sources is None
            else np.concatenate([validation.sources, train.sources]),
        )
