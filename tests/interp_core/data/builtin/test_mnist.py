import numpy as np
import pytest

from interp_core.data.builtin.mnist import build_cmnist
from interp_core.data.readers.idx import read_idx_directory
from interp_core.errors import InputError
from tests.builders import write_idx
from tests.reading import read_dataset


@pytest.fixture
def splits(digits):
    return digits.train[:800], digits.test[:20]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("subdirectory", ["", "MNIST/raw"])
def test_idx_files_are_located_and_read(tmp_path, splits, zipped, subdirectory):
    write_idx(tmp_path / subdirectory, *splits, zipped=zipped)
    for actual, expected in zip(read_idx_directory(tmp_path), splits, strict=True):
        assert np.array_equal(actual.values, expected.values)
        assert np.array_equal(actual.labels, expected.labels)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: content[:-1], "data bytes that its header declares"),
        (lambda content: content + b"x", "data bytes that its header declares"),
        (lambda content: b"<html>Not found</html>", "not an IDX file"),
        (lambda content: content[:4] + b"\xff" * 12, "64 GiB"),
    ],
)
def test_corrupt_idx_file_raises_with_its_name(tmp_path, splits, corrupt, message):
    path = write_idx(tmp_path, *splits) / "t10k-images-idx3-ubyte"
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=f"t10k-images-idx3-ubyte .*{message}"):
        read_idx_directory(tmp_path)


def test_two_datasets_in_one_directory_are_ambiguous(tmp_path, splits):
    for name in ("MNIST", "FashionMNIST"):
        write_idx(tmp_path / name, *splits)
    with pytest.raises(InputError, match="Pass one of them"):
        read_idx_directory(tmp_path)


def test_validation_split_comes_only_from_the_training_file(tmp_path, splits):
    data = read_dataset(write_idx(tmp_path, *splits))
    train, validation, source = (
        {image.tobytes() for image in split.values}
        for split in (data.train, data.validation, splits[0])
    )
    assert train | validation == source
    assert not train & validation
    assert np.array_equal(data.test.values, splits[1].values)


def test_cmnist_label_matches_digit_and_colour(digits):
    data = build_cmnist(digits)
    source = digits.test[np.isin(digits.test.labels, (1, 4, 7))]
    channels = data.test.values.sum((2, 3))
    assert ((channels > 0).sum(1) == 1).all()
    colours = np.array(["red", "green", "blue"])[channels.argmax(1)]
    expected = [f"{colour} {digit}" for colour, digit in zip(colours, source.labels, strict=True)]
    assert [data.classes[label] for label in data.test.labels] == expected
    assert len(set(expected)) == 9
