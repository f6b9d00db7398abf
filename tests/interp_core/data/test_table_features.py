import numpy as np
import pandas as pd
import pytest

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.schema import OTHER_CATEGORY
from tests.reading import list_splits, read_dataset
from tests.tables import BASE_COLUMNS, ROW_COUNT, build_table, read_table_with, write_table

IS_HIGH = (build_table().y == "high").to_numpy()
INDICES = np.arange(ROW_COUNT)


@pytest.mark.parametrize(
    "values",
    [
        IS_HIGH.astype(int),
        np.where(IS_HIGH ^ (INDICES % 100 == 0), "paid", "open"),
        IS_HIGH * 10 + INDICES % 3,
        np.where(IS_HIGH, INDICES / 7 + 1, np.nan),
        np.where(IS_HIGH, INDICES / 7 + 1, 0),
    ],
    ids=["recoded", "nearly recoded", "several codes a class", "empty for one class", "zero"],
)
def test_column_that_gives_the_class_away_is_refused_unless_kept(values):
    with pytest.raises(
        AmbiguousDataError, match=r"'outcome' gives .* --ignore 'outcome', or --keep"
    ):
        read_table_with({"outcome": values})
    assert read_table_with({"outcome": values}, ignore=["outcome"])[0].columns == BASE_COLUMNS
    assert "outcome" in read_table_with({"outcome": values}, keep=["outcome"])[0].columns


@pytest.mark.parametrize("transform", [lambda y: (100 * y).round(1), np.exp])
def test_rescaled_regression_target_is_refused(transform):
    y = build_table(1)["size"]
    with pytest.raises(AmbiguousDataError, match="'copy' gives the target 'y' away"):
        read_table_with({"copy": transform(y), "y": y})


@pytest.mark.parametrize(
    "values",
    [
        IS_HIGH ^ (INDICES % 15 == 0),
        np.array(["01234", "02139", "10001", "60601"])[2 * IS_HIGH + INDICES % 2],
        IS_HIGH + INDICES / 999 + 1,
    ],
    ids=["strong predictor", "postal code", "separating measurement"],
)
def test_strong_predictors_are_not_refused(values):
    assert "signal" in read_table_with({"signal": values})[0].columns


def test_test_rows_decide_no_category_flag_or_column():
    is_test = INDICES >= 250
    data, _ = read_table_with(
        {
            "split": np.where(is_test, "test", "train"),
            "batch": np.where(is_test, INDICES % 3, 7),
            "size": build_table()["size"].mask(is_test & (INDICES % 2 == 0)),
            "colour": build_table().colour.mask(is_test, "green"),
        }
    )
    assert (data.columns, data.preparation.with_empties) == (BASE_COLUMNS, ())
    assert data.preparation.categories == {"colour": ("blue", "red")}
    assert (data.test.values[:, 1] == OTHER_CATEGORY).all()


def test_table_with_few_distinct_rows_gets_a_representative_split():
    flags = pd.DataFrame(
        np.random.default_rng(0).integers(2, size=(ROW_COUNT, 3)), columns=[*"abc"]
    )
    data = read_dataset(write_table("t.csv", flags.assign(y=flags.a ^ (INDICES % 9 == 0))))
    assert tuple(map(len, list_splits(data))) == (210, 30, 60)
    assert len(np.unique(data.test.values, axis=0)) == 8


def test_copied_rows_still_stay_in_one_split():
    data = read_dataset(write_table("t.csv", pd.concat([build_table()] * 4)))
    assert not np.isin(data.test.values[:, 0], data.train.values[:, 0]).any()
