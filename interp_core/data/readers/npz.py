"""NumPy's .npz format: arrays x and y, or x_train and y_train and likewise for val and test.

MedMNIST's names, train_images and train_labels, mean the same.
"""

import math
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from interp_core.data.dataset import to_source_array
from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers import archives
from interp_core.data.readers.arrays import convert_array_inputs, convert_array_labels
from interp_core.data.samples import SPLIT_INDEX_BY_NAME, TRAIN, ReadContext, Samples
from interp_core.errors import InputError
from interp_core.runtime.memmap import CHUNK_BYTES, concatenate_to_memmap

_ARRAY_SYNONYMS = {"images": "x", "labels": "y"}


def read_npz(path: Path, context: ReadContext) -> Samples:
    """Read labelled samples. `--group NAME` takes groups from NAME, or NAME_train and so on.

    Raises:
        InputError: An array is missing, corrupt or has the wrong shape or dtype.
    """
    with archives.open_archive(path) as archive:
        entries = _index_entries(archive)
        split_by_suffix = {
            f"_{name}": split
            for name, split in SPLIT_INDEX_BY_NAME.items()
            if f"x_{name}" in entries
        }
        if TRAIN not in split_by_suffix.values():
            split_by_suffix = {"": TRAIN} | split_by_suffix
        suffixes = list(split_by_suffix)
        prefixes = ["x", "y", *filter(None, [context.options.group.lower()])]
        expected_names = [f"{prefix}{suffix}" for prefix in prefixes for suffix in suffixes]
        if missing := [name for name in expected_names if name not in entries]:
            raise InputError(
                f"{path} contains the arrays {sorted(entries)}, but not {missing[0]}. "
                "Save x and y, or x_train, y_train, x_test and y_test."
            )
        arrays = {
            name: _read_array(archive, entries[name], f"{name} in {path}")
            for name in expected_names
        }
    for name in sorted(entries.keys() - arrays.keys()):
        context.report.record_skipped(f"{path}, array {name!r}", "is neither x nor y")
    inputs = convert_array_inputs([arrays[f"x{suffix}"] for suffix in suffixes], f"x in {path}")
    sample_counts = [len(arrays[f"x{suffix}"]) for suffix in suffixes]

    for suffix in suffixes:
        arrays[f"y{suffix}"] = _decode_one_hot(arrays[f"y{suffix}"], f"y{suffix} in {path}")

    def concatenate_column(prefix: str) -> NDArray[Any]:
        for suffix, count in zip(suffixes, sample_counts, strict=True):
            if (shape := arrays[f"{prefix}{suffix}"].shape) not in ((count,), (count, 1)):
                raise InputError(
                    f"{prefix}{suffix} in {path} has shape {shape}. "
                    f"Save one value per sample, with shape ({count},)."
                )
        return np.concatenate([arrays[f"{prefix}{suffix}"].ravel() for suffix in suffixes])

    if (
        inputs.values.ndim == 4
        and context.options.task == "auto"
        and concatenate_column("y").dtype.kind in "iu"
    ):
        context = replace(
            context, options=context.options.model_copy(update={"task": "classification"})
        )
    return Samples(
        inputs,
        convert_array_labels(concatenate_column("y"), f"y in {path}", context),
        split_indices=np.repeat(list(split_by_suffix.values()), sample_counts),
        groups=concatenate_column(prefixes[2]) if context.options.group else None,
        sources=to_source_array(
            f"{path}, {entries[f'x{suffix}'].filename.removesuffix('.npy')}[{index}]"
            for suffix, count in zip(suffixes, sample_counts, strict=True)
            for index in range(count)
        ),
    )


def read_npz_inputs(path: Path) -> NDArray[Any]:
    """Read only the array x, as rows or images; raise `InputError` if it is missing or invalid."""
    with archives.open_archive(path) as archive:
        entries = _index_entries(archive)
        if "x" not in entries:
            raise InputError(f"{path} has no array named x. Save the inputs under that name.")
        source_name = f"x in {path}"
        return convert_array_inputs(
            [_read_array(archive, entries["x"], source_name)], source_name
        ).values


def _index_entries(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Key the arrays by lower-case name, with `train_images` as `x_train` and so on."""
    entries = {entry.filename.lower().removesuffix(".npy"): entry for entry in archive.infolist()}
    for name in list(entries):
        words = [_ARRAY_SYNONYMS.get(word, word) for word in name.split("_")]
        standard_name = "_".join(sorted(words, key=lambda word: word in SPLIT_INDEX_BY_NAME))
        is_sample_array = standard_name.partition("_")[0] in ("x", "y")
        if is_sample_array and standard_name not in entries:
            entries[standard_name] = entries.pop(name)
    return entries


def _decode_one_hot(y: NDArray[Any], source_name: str) -> NDArray[Any]:
    """Convert flags [N, classes] to class indices [N]. Return any other array unchanged."""
    if y.ndim != 2 or y.shape[1] < 2 or y.dtype.kind in "SU" or not np.isin(y, (0, 1)).all():
        return y
    if len(rows := np.flatnonzero(y.sum(1) != 1)):
        raise AmbiguousDataError(
            f"Row {rows[0]} of {source_name} has {y[rows[0]].sum():g} labels, but a model predicts "
            "one label per image. Save one of its columns as the labels."
        )
    return np.asarray(y.argmax(1))


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, source_name: str) -> NDArray[Any]:
    """Return what `numpy.load` would, but memory-mapped and never unpickled."""
    with archive.open(entry) as file:
        try:
            is_version_1 = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, is_fortran, dtype = read_header(file)
        except ValueError as error:
            raise InputError(f"{source_name} cannot be read. Save it with numpy.savez.") from error
        if dtype.kind not in "biufSU":
            raise InputError(
                f"{source_name} has the unsupported dtype {dtype}; Python objects are never "
                "unpickled. Save real numbers or strings."
            )
        if not 0 < math.prod(shape) * dtype.itemsize == entry.file_size - file.tell():
            raise InputError(
                f"{source_name} is empty, or its size does not match its shape {shape}. "
                "Save it again."
            )
        blocks = iter(lambda: file.read(CHUNK_BYTES), b"")
        content = concatenate_to_memmap(np.frombuffer(block, "u1") for block in blocks)
    return content.view(dtype).reshape(shape, order="F" if is_fortran else "C")
