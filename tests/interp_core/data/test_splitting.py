import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp_core.config import SplitConfig
from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.samples import TEST, TRAIN, Inputs, Labels, Samples
from interp_core.data.splitting import assign_splits, split_dataset
from interp_core.errors import InputError
from tests.reading import list_splits, read_dataset


def build_samples(values, labels, *, split_indices=None, groups=None):
    classes = tuple(map(str, range(max(labels) + 1)))
    inputs = Inputs(np.float32(values)[:, None])
    return Samples(inputs, Labels(np.array(labels), classes), split_indices, groups)


@given(st.lists(st.integers(3, 30), min_size=2, max_size=5), st.integers(1, 3), st.integers(0, 9))
def test_splits_cover_all_samples_and_classes_and_keep_duplicates_together(sizes, copies, seed):
    labels = np.tile(np.repeat(range(len(sizes)), sizes), copies)
    data = split_dataset(
        build_samples(np.tile(np.arange(sum(sizes)), copies), labels), SplitConfig(seed=seed)
    )
    assert sum(map(len, list_splits(data))) == len(labels)
    assert sum(len(np.unique(split.values)) for split in list_splits(data)) == sum(sizes)
    assert all(len(np.unique(split.labels)) == len(sizes) for split in list_splits(data))


@given(st.integers(0, 999))
def test_groups_linked_by_duplicates_stay_in_one_split(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(2000, size=200)
    groups = rng.integers(60, size=200)
    split_indices = assign_splits(
        build_samples(values, values % 3, groups=groups), SplitConfig(seed=seed), IngestionReport()
    )
    assert set(split_indices) == {0, 1, 2}
    for keys in (values, groups):
        assert len(set(zip(keys, split_indices, strict=True))) == len(set(keys))


@given(st.integers(0, 99))
def test_split_fractions_count_duplicates(seed):
    values = np.r_[np.zeros(300), np.arange(700)]
    data = split_dataset(build_samples(values, values.astype(int) % 2), SplitConfig(seed=seed))
    assert list(map(len, list_splits(data))) == [700, 100, 200]


def test_forty_classes_of_ten_split_into_250_50_and_100():
    config = SplitConfig(test=0.25, validation=0.125)
    data = split_dataset(build_samples(np.arange(400), np.repeat(range(40), 10)), config)
    assert list(map(len, list_splits(data))) == [250, 50, 100]


def test_duplicate_of_a_training_sample_is_moved_out_of_the_test_split():
    source_splits = np.repeat([TRAIN, TEST], [10, 3])
    report = IngestionReport()
    samples = build_samples([*range(10), 0, 20, 21], np.arange(13) % 2, split_indices=source_splits)
    assert sorted(split_dataset(samples, SplitConfig(), report).test.values[:, 0]) == [20, 21]
    assert "Moved 1 " in report.notes[0]


def test_class_with_too_few_groups_raises_with_its_name():
    labels = np.repeat([0, 1], 9)
    with pytest.raises(InputError, match="Class '1' has too few groups"):
        split_dataset(
            build_samples(range(18), labels, groups=np.arange(18).clip(max=10)), SplitConfig()
        )


def test_reading_allocates_a_fraction_of_the_data():
    x = np.random.default_rng(0).integers(256, size=(2000, 1, 200, 200), dtype=np.uint8)
    np.savez("large.npz", x=x, y=np.arange(len(x)) % 2)
    tracemalloc.start()
    try:
        data = read_dataset("large.npz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(split.values.sum() for split in list_splits(data)) == x.sum()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize("seed", range(8))
def test_a_sample_with_many_copies_stays_in_training(seed):
    values = np.maximum(np.arange(1000, dtype="f4"), 59)[:, None]
    samples = Samples(Inputs(values, ("x",)), Labels(np.arange(1000) % 2, ("a", "b")))
    split_indices = assign_splits(samples, SplitConfig(seed=seed), IngestionReport())
    assert (split_indices[:60] == TRAIN).all()
    assert (split_indices == TEST).sum() == 200
