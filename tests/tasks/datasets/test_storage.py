import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from interp_core.data.ingestion_report import IngestionReport
from tasks.datasets.storage import compute_data_sha256, load_data, store_data
from tasks.runs.run import open_store
from tasks.settings import load_settings
from tests.reading import list_splits, read_dataset, write_text_file


def store_and_load(data):
    store = open_store(load_settings())
    return load_data(store, store_data(store, data, IngestionReport()).name)


@pytest.mark.parametrize("source", ["set", "set.zip"])
def test_stored_image_keeps_its_path_below_the_root(source):
    for index in range(12):
        (path := Path("set", "ab"[index % 2], f"{index}.png")).parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.new("L", (4, 4), index).save(path)
    shutil.make_archive("set", "zip", "set")
    data = store_and_load(read_dataset(source))
    for split in (*list_splits(data), data.train[::-2], data.take_validation_then_train(5)):
        indices = split.values[:, 0, 0, 0]
        assert list(split.sources) == [f"{'ab'[index % 2]}/{index}.png" for index in indices]


def test_stored_row_keeps_its_line_and_sources_do_not_change_the_hash():
    rows = "".join(f"{line}.5,{'ab'[line * line % 3]}\n" for line in range(2, 40))
    data = read_dataset(write_text_file("tables/t.csv", f"x,y\n{rows}"))
    test = store_and_load(data).test
    assert list(test.sources) == [f"t.csv, line {int(x)}" for x in test.values[:, 0]]
    anonymous = replace(data, test=replace(data.test, sources=None))
    assert compute_data_sha256(anonymous) == compute_data_sha256(data)


def test_data_stored_without_sources_opens():
    np.savez("a.npz", x=np.arange(40.0).reshape(20, 2), y=np.arange(20) % 2)
    data = read_dataset("a.npz")
    assert data.test.get_source(0) == f"a.npz, x[{int(data.test.values[0, 0]) // 2}]"
    anonymous = replace(data, test=replace(data.test, sources=None))
    assert store_and_load(anonymous).test.get_source(0) is None
