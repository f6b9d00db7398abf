"""Whether two datasets pose the same task, which limits inheritance from the default pool."""

import hashlib

import numpy as np

from tasks.runs.records import DataRecord
from tasks.store import keys
from tasks.store.record_store import Store

MIN_COMMON_FRACTION = 0.5


def is_same_task(store: Store, data: DataRecord, other_name: str) -> bool:
    """Return whether the stored dataset `other_name` poses the same task as `data`.

    Equal class names do not suffice: unrelated datasets have the classes 0 and 1, or ok and defect.
    The two must also be versions of one named dataset, or have `MIN_COMMON_FRACTION` of the smaller
    one's labelled samples in common. Test splits are not read.
    """
    if other_name == data.name:
        return True
    other = store.find_record(keys.build_data_key(other_name), DataRecord)
    if other is None or other.body.classes != data.classes:
        return False
    if _have_common_alias(store, {data.name, other_name}):
        return True
    if other.body.input_shape != data.input_shape:
        return False
    hashes, other_hashes = (_hash_samples(store, name) for name in (data.name, other_name))
    return len(hashes & other_hashes) >= MIN_COMMON_FRACTION * min(len(hashes), len(other_hashes))


def _have_common_alias(store: Store, data_names: set[str]) -> bool:
    for alias in store.list_children(keys.ALIASES_PREFIX):
        version_keys = store.list_record_keys(keys.build_alias_prefix(alias))
        if data_names <= {store.read_record(key, DataRecord).body.name for key in version_keys}:
            return True
    return False


def _hash_samples(store: Store, data_name: str) -> set[tuple[bytes, int]]:
    record = store.read_record(keys.build_data_key(data_name), DataRecord)
    hashes: set[tuple[bytes, int]] = set()
    for split_name in ("train", "validation"):
        values, labels = (
            np.load(record.fetch_file(f"{split_name}-{kind}.npy"), "r", allow_pickle=False)
            for kind in ("values", "labels")
        )
        digests = (hashlib.sha256(sample.tobytes()).digest() for sample in values)
        hashes.update(zip(digests, labels.tolist(), strict=True))
    return hashes
