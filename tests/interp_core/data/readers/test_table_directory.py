import shutil

import pandas as pd
import pytest

from interp_core.data.ingestion_report import AmbiguousDataError, IngestionReport
from tests.reading import list_splits, read_dataset, write_text_file
from tests.tables import BASE_COLUMNS, build_table, write_table


def count_rows(data):
    return tuple(map(len, list_splits(data)))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train.csv", "test.csv"),
        ("cs-training.csv", "salesTest.csv"),
        ("train/a.csv", "test/a.csv"),
    ],
)
def test_file_names_give_the_splits(train, test):
    write_table(f"set/{train}")
    write_table(f"set/{test}", build_table(1)[["y", "colour", "size"]][:50], sep=";")
    write_text_file("set/glossary.csv", "name,meaning\nsize,How big\n")
    for source in ("set", shutil.make_archive("set", "zip", "set")):
        data = read_dataset(source)
        assert (data.columns, count_rows(data)) == (BASE_COLUMNS, (270, 30, 50))
        assert data.test.get_source(0).startswith(f"{test}, line ")


def test_uci_files_without_header_and_with_dotted_test_labels():
    write_table("set/census.data", header=False)
    test_rows = (
        build_table(1).assign(y=lambda table: table.y + ".").to_csv(index=False, header=False)
    )
    write_text_file("set/census.test", "|1x3 Cross validator\n" + test_rows.replace(",", ", "))
    write_text_file("set/census.names", "A description.")
    data = read_dataset("set")
    assert (data.classes, count_rows(data)) == (("high", "low"), (270, 30, 300))


@pytest.mark.parametrize("placeholder", [None, "", "low"])
def test_kaggle_test_file_and_submission_are_left_out(placeholder):
    write_table("set/train.csv", build_table()[["y", "size", "colour"]])
    test = build_table(1).assign(y=placeholder)
    write_table("set/test.csv", test.drop(columns="y") if placeholder is None else test)
    write_table("set/sample_submission.csv", pd.DataFrame({"id": range(9), "y": "low"}))
    data = read_dataset("set", report := IngestionReport(), target="y" if placeholder else "")
    assert (report.target, data.columns, count_rows(data)) == ("y", BASE_COLUMNS, (210, 30, 60))
    assert {entry.path for entry in report.skipped} == {"set/test.csv", "set/sample_submission.csv"}


def test_columns_that_the_unlabelled_file_lacks_are_not_features():
    write_table("set/train.csv", build_table().assign(visits=build_table(2)["size"]))
    write_table("set/test.csv", build_table(1).drop(columns="y"))
    with pytest.raises(AmbiguousDataError, match=r"'y', 'visits'. Choose .* --target"):
        read_dataset("set")
    assert read_dataset("set", target="y").columns == BASE_COLUMNS


def test_shards_are_joined_and_other_files_of_one_split_are_refused():
    write_text_file("set/README.md", "A description.")
    for index, name in enumerate(("train-00000-of-00002", "train-00001-of-00002", "test")):
        build_table(index).to_parquet(f"set/{name}.parquet")
    assert count_rows(read_dataset("set")) == (540, 60, 300)
    write_table("set/train_labels.csv")
    with pytest.raises(AmbiguousDataError, match="named for the same split"):
        read_dataset("set")
