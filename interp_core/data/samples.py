"""Labelled samples as readers return them, before splitting."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.config import DataConfig
from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.schema import InputSchema, PreprocessingSpec
from interp_core.runtime.text import normalise_name

TRAIN, VALIDATION, TEST = range(3)
SPLIT_INDEX_BY_NAME = (
    dict.fromkeys(("train", "training"), TRAIN)
    | dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION)
    | dict.fromkeys(("test", "testing"), TEST)
)


@dataclass(frozen=True)
class ReadContext:
    """A reader's options, and the report that it writes to."""

    options: DataConfig = field(default_factory=DataConfig)
    reference_schema: InputSchema | None = None
    """A trained model's schema, whose image size, columns and categories replace inferred ones."""
    report: IngestionReport = field(default_factory=IngestionReport)
    default_decimal_mark: str = ""
    """The decimal mark of the model's training data, used where a file's own is ambiguous."""


@dataclass(frozen=True)
class Labels:
    """Indices [N] into `classes`; or regression targets, with their name as the only class."""

    values: NDArray[Any]
    classes: tuple[str, ...]
    is_numeric: bool = False


@dataclass(frozen=True)
class Inputs:
    """uint8 pixels [N, C, H, W], or float32 rows [N, len(columns)]."""

    values: NDArray[Any]
    columns: tuple[str, ...] = ()
    preparation: PreprocessingSpec = field(default_factory=PreprocessingSpec)
    warnings: dict[int, str] = field(default_factory=dict)
    """A message for each row that does not fit `ReadContext.reference_schema`."""
    table_path: str = ""
    """The table that the columns were inferred from; empty for arrays and images."""
    kept_columns: frozenset[str] = frozenset()
    """The columns that the user named with --keep."""
    code_columns: frozenset[str] = frozenset()
    """The columns of postal codes, and those that the user named with --categories."""


@dataclass(frozen=True)
class Samples:
    inputs: Inputs
    labels: Labels
    split_indices: NDArray[Any] | None = None
    """`TRAIN`, `VALIDATION` or `TEST` per sample, if the source defines splits."""
    groups: NDArray[Any] | None = None
    """A key per sample. Samples with equal keys are assigned to the same split."""
    order: NDArray[np.intp] | None = None
    """The order of samples within the splits; None for a seeded shuffle."""
    sources: NDArray[Any] | None = None
    """The path or row of each sample. `read_samples` makes them relative to the data's root."""
    first_copies: NDArray[np.intp] | None = None
    """For each image, the index of the first of its re-saved or resized copies, or its own."""

    def __len__(self) -> int:
        return len(self.labels.values)


def parse_split_name(name: str) -> int | None:
    """Return the split index for a name such as `train`, `seg_test` or `Val set`, or None."""
    splits = {
        SPLIT_INDEX_BY_NAME[word]
        for word in re.findall("[a-z]+", name.lower())
        if word in SPLIT_INDEX_BY_NAME
    }
    return splits.pop() if len(splits) == 1 else None


def encode_labels(names: Sequence[str]) -> Labels:
    """Encode `names` as class indices. Classes are sorted, numerically if all are numbers."""
    normalised = {name: normalise_name(name) for name in set(names)}
    classes = sorted(set(normalised.values()))
    if all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in classes):
        classes.sort(key=float)
    index_by_class = {name: index for index, name in enumerate(classes)}
    indices = np.array([index_by_class[normalised[name]] for name in names], np.int64)
    return Labels(indices, tuple(classes))
