import numpy as np
import pytest

from interp_core.data.dataset import Dataset, Split
from interp_core.data.revision import revise_dataset
from interp_core.data.samples import TEST, TRAIN, Inputs, Labels, Samples
from interp_core.errors import InputError

ROWS = np.random.default_rng(0).normal(size=(300, 3)).astype("f4")
LABELS = np.arange(300) % 2
WHOLE = Split(ROWS, LABELS)
OLD = Dataset(("a", "b"), WHOLE[:60], WHOLE[60:80], WHOLE[80:100], ("x", "y", "z"))


def revise_rows(rows, labels=LABELS, classes=OLD.classes, append=False, **fields):
    samples = Samples(Inputs(ROWS[rows]), Labels(labels[rows], classes), **fields)
    return revise_dataset(OLD, samples, append=append)


def list_rows_by_split(revision):
    splits = (revision.data.train, revision.data.validation, revision.data.test)
    return [set(np.flatnonzero(np.isin(ROWS[:, 0], split.values[:, 0]))) for split in splits]


def test_old_samples_keep_their_split_and_new_ones_keep_the_proportions():
    revision = revise_rows(np.arange(5, 200)[::-1])
    train, validation, test = list_rows_by_split(revision)
    assert train & set(range(100)) == set(range(5, 60))
    assert validation & set(range(100)) == set(range(60, 80))
    assert test & set(range(100)) == set(range(80, 100))
    assert len(test) == pytest.approx(39, abs=1)
    assert (revision.added_count, revision.removed_count) == (100, 5)
    indices = revision.old_indices[TEST]
    assert (revision.data.test.values[indices >= 0] == OLD.test.values[indices[indices >= 0]]).all()


def test_relabelled_duplicated_and_grouped_samples_join_their_old_split():
    rows = np.r_[0:100, 85, 100:110]
    groups = np.where(rows >= 100, 90, rows)
    revision = revise_rows(rows, np.where(np.arange(300) == 81, 0, LABELS), groups=groups)
    assert list_rows_by_split(revision)[TEST] == set(range(80, 110))
    assert (revision.added_count, revision.removed_count, len(revision.data.test)) == (12, 1, 31)


def test_source_splits_apply_only_to_new_samples():
    rows = np.arange(120)
    revision = revise_rows(rows, split_indices=np.where((rows < 10) | (rows >= 115), TEST, TRAIN))
    assert list_rows_by_split(revision)[TEST] == {*range(80, 100), *range(115, 120)}


def test_missing_class_is_refused_unless_appending():
    rows, labels, classes = np.arange(100, 110), np.full(300, 2), ("a", "b", "c")
    with pytest.raises(InputError, match="'a' would have no training sample"):
        revise_rows(rows, labels, classes)
    data = revise_rows(rows, labels, classes, append=True).data
    counts = [(split.labels == 2).sum() for split in (data.train, data.validation, data.test)]
    assert (counts, len(data.train)) == ([6, 2, 2], 66)
