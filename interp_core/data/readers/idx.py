"""MNIST's file format: four IDX files, optionally gzipped."""

import gzip
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from interp_core.data.dataset import Split, to_source_array
from interp_core.data.samples import TEST, TRAIN, VALIDATION, Inputs, Labels, ReadContext, Samples
from interp_core.data.splitting import split_stratified_holdout
from interp_core.errors import InputError
from interp_core.runtime.memmap import CHUNK_BYTES, concatenate_to_memmap, iterate_chunks

VALIDATION_FRACTION = 0.05
MAX_IDX_BYTES = 2**36
MAX_SEARCH_DEPTH = 3
_FILE_NAME = re.compile(
    r"(train|t10k|test)-(images|labels)[-.]idx[13][-.]ubyte(\.gz)?", re.IGNORECASE
)
_EXPECTED_FILES = "train-images-idx3-ubyte, train-labels-idx1-ubyte and the two t10k files"

_IdxFiles = dict[tuple[str, str], Path]
"""Paths keyed by ("train" or "t10k", "images" or "labels")."""


def read_idx(directory: Path, context: ReadContext) -> Samples:
    """Read IDX files, and hold out `VALIDATION_FRACTION` of the training file for validation.

    Raises:
        InputError: The options set a target, a group or regression, or the files are invalid.
    """
    options = context.options
    if options.group or options.target or options.task == "regression":
        raise InputError(
            f"The IDX files in {directory} contain only class labels. "
            "Omit --target, --group and --task regression."
        )
    train, test = read_idx_directory(directory)
    classes, labels = np.unique(np.r_[train.labels, test.labels], return_inverse=True)
    train_rows, validation_rows = split_stratified_holdout(train.labels, VALIDATION_FRACTION)
    split_indices = np.repeat([TRAIN, TEST], [len(train), len(test)])
    split_indices[validation_rows] = VALIDATION
    return Samples(
        Inputs(
            concatenate_to_memmap(
                chunk for split in (train, test) for chunk in iterate_chunks(split.values)
            )
        ),
        Labels(labels, tuple(map(str, classes))),
        split_indices,
        order=np.r_[train_rows, validation_rows, len(train) : len(labels)],
        sources=to_source_array(
            f"{name}-images-idx3-ubyte[{index}]"
            for name, split in (("train", train), ("t10k", test))
            for index in range(len(split))
        ),
    )


def read_idx_directory(directory: Path) -> tuple[Split, Split]:
    """Return the training and test splits in `directory`, or in one subdirectory of it.

    Raises:
        InputError: There is not exactly one complete set of files, or a file is invalid.
    """
    files = _find_complete_file_set(directory)
    train, test = (
        _read_split(files[split, "images"], files[split, "labels"]) for split in ("train", "t10k")
    )
    if train.values.shape[1:] != test.values.shape[1:]:
        raise InputError(
            f"The training images in {directory} have the shape {train.values.shape[1:]}, and the "
            f"test images {test.values.shape[1:]}. Use one shape."
        )
    return train, test


def contains_idx_files(files: Sequence[Path]) -> bool:
    return any(_FILE_NAME.fullmatch(file.name) for file in files)


def _find_files_by_directory(root: Path) -> dict[Path, _IdxFiles]:
    files_by_directory: dict[Path, _IdxFiles] = {}
    for parent, subdirectories, names in os.walk(root, followlinks=True):
        directory = Path(parent)
        for name in sorted(names, reverse=True):  # so that an extracted file overrides its .gz
            if match := _FILE_NAME.fullmatch(name):
                split = "train" if match[1].lower() == "train" else "t10k"
                files = files_by_directory.setdefault(directory, {})
                files[split, match[2].lower()] = directory / name
        is_complete = len(files_by_directory.get(directory, ())) == 4
        if is_complete or len(directory.relative_to(root).parts) == MAX_SEARCH_DEPTH:
            subdirectories.clear()
    return files_by_directory


def _find_complete_file_set(root: Path) -> _IdxFiles:
    files_by_directory = _find_files_by_directory(root)
    complete = sorted(path for path, files in files_by_directory.items() if len(files) == 4)
    if len(complete) > 1:
        raise InputError(
            f"Both {complete[0]} and {complete[1]} contain IDX files. Pass one of them."
        )
    if not complete:
        listed = ", ".join(
            str(path) for files in files_by_directory.values() for path in files.values()
        )
        description = f"only {listed}" if listed else f"no IDX files in or below {root}"
        raise InputError(
            f"Found {description}. "
            f"One directory must contain {_EXPECTED_FILES}, optionally gzipped."
        )
    return files_by_directory[complete[0]]


def _read_split(images_file: Path, labels_file: Path) -> Split:
    images = _read_array(images_file, rank=3)
    labels = _read_array(labels_file, rank=1)
    if len(images) != len(labels):
        raise InputError(
            f"{images_file} has {len(images)} images but {labels_file} has {len(labels)} labels. "
            "Use files of the same dataset."
        )
    return Split(images[:, None], labels.astype(np.int64))


def _read_array(path: Path, *, rank: int) -> NDArray[np.uint8]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            header = file.read(4 + 4 * rank)
            if header[:4] != bytes([0, 0, 8, rank]) or len(header) < 4 + 4 * rank:
                raise InputError(
                    f"{path} is not an IDX file of uint8 with rank {rank}. Download it again."
                )
            shape = np.frombuffer(header, ">u4", offset=4).tolist()
            size = math.prod(shape)
            if not 0 < size <= MAX_IDX_BYTES:
                raise InputError(
                    f"{path} declares {size} bytes, but the size must be from 1 byte to 64 GiB."
                )

            def read_chunks() -> Iterator[NDArray[np.uint8]]:
                remaining_bytes = size
                while remaining_bytes and (chunk := file.read(min(remaining_bytes, CHUNK_BYTES))):
                    remaining_bytes -= len(chunk)
                    yield np.frombuffer(chunk, np.uint8)
                if remaining_bytes or file.read(1):
                    raise InputError(
                        f"{path} does not have the {size:,} data bytes that its header declares. "
                        "Download it again."
                    )

            return concatenate_to_memmap(read_chunks()).reshape(shape)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}. Download it again.") from error
