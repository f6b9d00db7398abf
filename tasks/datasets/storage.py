"""Content-addressed datasets in the store, which workers memory-map."""

import hashlib
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.dataset import Dataset, Split, to_source_array
from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.statistics import compute_dataset_statistics
from interp_core.runtime.memmap import iterate_chunks
from tasks.runs.records import DataRecord
from tasks.runs.run import Run
from tasks.store import keys
from tasks.store.record_store import Store

SPLIT_NAMES = ("train", "validation", "test")


def store_data(store: Store, data: Dataset, ingestion_report: IngestionReport) -> DataRecord:
    """Commit `data` under a name derived from its hash, unless it exists. Return its record.

    The samples' sources are stored too, but do not enter the hash.
    """
    digest = compute_data_sha256(data)
    kind = "table" if data.columns else "grey" if data.input_shape[0] == 1 else "colour"
    record = DataRecord(
        name=f"{kind}-{digest[:12]}",
        sha256=digest,
        classes=data.classes,
        input_shape=data.input_shape,
        train=len(data.train),
        validation=len(data.validation),
        test=len(data.test),
        columns=data.columns,
        preparation=data.preparation,
        survey=compute_dataset_statistics(data),
        account=ingestion_report,
        unreduced=store_data(store, data.unreduced, IngestionReport()).name
        if data.unreduced
        else "",
    )
    key = keys.build_data_key(record.name)
    if not store.has_record(key):
        arrays = _get_arrays_by_file_name(data)
        with tempfile.TemporaryDirectory() as directory:
            paths = {file_name: Path(directory, file_name) for file_name in arrays}
            for file_name, array in arrays.items():
                _write_npy_file(paths[file_name], array)
            store.commit_record(key, record, {**paths, **_encode_sources(data)})
    return record


def load_split(store: Store, data_name: str, split_name: str) -> Split:
    """Load one of `SPLIT_NAMES`, with memory-mapped values and in-memory labels and sources."""
    record = store.read_record(keys.build_data_key(data_name), DataRecord)
    values = np.load(record.fetch_file(f"{split_name}-values.npy"), "r", allow_pickle=False)
    labels = np.load(record.fetch_file(f"{split_name}-labels.npy"), "r", allow_pickle=False)
    sources = None
    if (sources_file := f"{split_name}-sources.json") in record.checksums:
        sources = to_source_array(json.loads(record.read_file(sources_file)))
    return Split(np.asarray(values), np.array(labels), sources)


def load_data(store: Store, data_name: str) -> Dataset:
    """Load the dataset with the content-addressed name `data_name`."""
    record = store.read_record(keys.build_data_key(data_name), DataRecord).body
    train, validation, test = (
        load_split(store, data_name, split_name) for split_name in SPLIT_NAMES
    )
    return Dataset(record.classes, train, validation, test, record.columns, record.preparation)


def load_run_data(run: Run) -> Dataset:
    return load_data(run.store, run.data.name)


def compute_data_sha256(data: Dataset) -> str:
    """Hash the classes, shapes, columns, non-default preprocessing and all array contents."""
    arrays = _get_arrays_by_file_name(data).values()
    preprocessing = data.preparation.model_dump(exclude_defaults=True)
    shapes = [array.shape for array in arrays]
    metadata = (data.classes, shapes, *data.columns, *preprocessing.items())
    digest = hashlib.sha256(repr(metadata).encode())
    for array in arrays:
        for chunk in iterate_chunks(array):
            digest.update(chunk.tobytes())
    return digest.hexdigest()


def _get_arrays_by_file_name(data: Dataset) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for split_name, split in zip(
        SPLIT_NAMES, (data.train, data.validation, data.test), strict=True
    ):
        arrays[f"{split_name}-values.npy"] = split.values
        arrays[f"{split_name}-labels.npy"] = split.labels
    return arrays


def _encode_sources(data: Dataset) -> dict[str, bytes]:
    splits = zip(SPLIT_NAMES, (data.train, data.validation, data.test), strict=True)
    return {
        f"{split_name}-sources.json": json.dumps(split.sources.tolist()).encode()
        for split_name, split in splits
        if split.sources is not None
    }


def _write_npy_file(path: Path, array: NDArray[Any]) -> None:
    """Write `array` in C order, in chunks, so that a memory-mapped array is never fully loaded."""
    with path.open("wb") as file:
        header = np.lib.format.header_data_from_array_1_0(array)
        np.lib.format.write_array_header_1_0(file, header | {"fortran_order": False})
        file.writelines(chunk.tobytes() for chunk in iterate_chunks(array))
