import numpy as np
import pytest

from interp_core.data.ingestion_report import AmbiguousDataError, IngestionReport
from interp_core.data.readers.dispatch import read_samples
from interp_core.data.samples import ReadContext
from interp_core.errors import InputError
from tests.reading import list_splits, read_dataset, write_text_file
from tests.tables import BASE_COLUMNS, ROW_COUNT, read_table_with, repeat_values, write_table

NAMES = [f"{first} {last}" for first in ("Ada", "Bo", "Cy", "Di", "Ed") for last in "ABCDEF"]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("", range(150), "numbers the rows"),
        ("Unnamed: 0", range(5, 900, 7), "numbers the rows"),
        ("n", range(1, 101), "numbers the rows"),
        ("order_id", range(500, 560), "identifiers"),
        ("PatientID", range(12), "identifiers"),
        ("contact", [f"u{n}@example.org" for n in range(9)], "identifiers"),
        ("who", [f"{name}ton" for name in NAMES], "identifiers"),
        ("surname", ["Ito", "Berg", "Roy"], "identifiers"),
        ("home", [f"{n} Elm Street" for n in range(9)], "identifiers"),
        ("ref", [f"C-{n:04}" for n in range(40)], "identifiers"),
        ("day", [f"2025-03-{n:02} 08:00:00" for n in range(1, 9)], "dates"),
        ("day", [f"{n}/3/25" for n in range(1, 29)], "dates"),
        ("day", [f"{n}.03.2025" for n in range(10, 29)], "dates"),
        ("day", [f"Mar {n}, 2025" for n in range(1, 9)], "dates"),
        ("day", range(20250301, 20250320), "dates"),
        ("Order Date", range(45000, 45040), "dates"),
        ("created_at", range(1700000000, 1700900000, 20000), "dates"),
    ],
)
def test_indexes_identifiers_and_dates_are_left_out_unless_kept(name, values, reason):
    data, report = read_table_with({name: repeat_values(values)})
    assert data.columns == BASE_COLUMNS
    assert reason in report.skipped[0].reason
    kept, _ = read_table_with({name: repeat_values(values)}, keep=[name or "(no name)"])
    assert len(kept.columns) == len(BASE_COLUMNS) + 1


@pytest.mark.parametrize(
    ("name", "values", "is_categorical"),
    [
        ("uv_index", range(11), False),
        ("heat index", range(60, 110), False),
        ("acid", range(40, 90), False),
        ("hour", range(24), False),
        ("year", range(1990, 2025), False),
        ("dose", ["0", "0.5", "10", "0.25", "7"], False),
        ("month", ["Jan", "Feb", "May"], True),
        ("band", ["<18", "18-25", "26-64", "≥65", "?"], True),
        ("children", ["0", "1", ">1"], True),
        ("store_id", [3, 17, 40], True),
        ("zip", [10001, 60601, 94110], True),
        ("code", ["02139", "10001", "00501"], True),
    ],
)
def test_ordinary_columns_stay_features(name, values, is_categorical):
    data, _ = read_table_with({name: repeat_values(values)})
    assert data.columns == (name, *BASE_COLUMNS)
    expected = set(map(str, values)) if is_categorical else set()
    assert set(data.preparation.categories.get(name, ())) == expected


@pytest.mark.parametrize("censored", ["<0.25", "≤ 0.25"])
def test_censored_cells_are_read_as_their_limit(censored):
    values = [*(f"{n / 100}" for n in range(26, 56)), *[censored] * 31]
    data, report = read_table_with({"lab": repeat_values(values)})
    assert "lab" not in data.preparation.categories
    assert data.train.values[:, 0].min() == 0.25
    assert any("read as the limit" in note for note in report.notes)


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "ND"])
def test_frequent_invalid_cells_do_not_turn_numbers_into_text(cell):
    with pytest.raises(InputError, match=f"line 2, column 'lab' contains '{cell}'") as raised:
        read_table_with({"lab": [cell if n % 2 == 0 else n / 7 for n in range(ROW_COUNT)]})
    assert "--categories" not in str(raised.value)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["<=50K", ">50K", "<=50K.", ">50K."], ("<=50K", ">50K")),
        (["yes", "no", "yes", "no", "Yes", "NO"], ("no", "yes")),
        (["y", "n", "y", "n", "Y", "N"], ("n", "y")),
        (["NA", "None"], ("NA", "None")),
        ([f"{n:03}" for n in range(25)], tuple(f"{n:03}" for n in range(25))),
    ],
)
def test_spellings_of_a_label_are_one_class(labels, classes):
    assert read_table_with({"y": repeat_values(labels)})[0].classes == classes


def test_short_labels_that_differ_by_case_are_refused_unless_kept():
    columns = {"y": repeat_values(["AA", "Aa", "aa"])}
    with pytest.raises(AmbiguousDataError, match="--keep 'y'"):
        read_table_with(columns)
    assert read_table_with(columns, keep=["y"])[0].classes == ("AA", "Aa", "aa")


@pytest.mark.parametrize(
    ("name", "values", "sizes"),
    [
        ("split", [0, 0, 0, 1, 2], (180, 60, 60)),
        ("Partition", [1, 1, 1, 2, 3], (180, 60, 60)),
        ("split", [1, 1, 0], (180, 20, 100)),
        ("is_train", [True, False, False], (90, 10, 200)),
        ("usage", ["Train", "Train", "Test"], (180, 20, 100)),
    ],
)
def test_split_column_gives_the_splits(name, values, sizes):
    data, _ = read_table_with({name: repeat_values(values)})
    assert (data.columns, tuple(map(len, list_splits(data)))) == (BASE_COLUMNS, sizes)


def test_numbered_folds_are_refused_and_the_advice_works():
    columns = {"split": repeat_values(range(5))}
    with pytest.raises(AmbiguousDataError, match=r"--ignore 'split'.*--keep 'split'"):
        read_table_with(columns)
    assert read_table_with(columns, ignore=["split"])[0].columns == BASE_COLUMNS
    assert "split" in read_table_with(columns, keep=["split"])[0].columns


@pytest.mark.parametrize("row_count", [30, 150])
@pytest.mark.parametrize("template", ["{0}.5,{1},{2}", "{3},{1},{2}", " {0}.5   {1} {2}"])
def test_headerless_table_keeps_its_first_row(template, row_count):
    lines = (
        template.format(n, "uvw"[n % 3], "ab"[n % 2], "pqrst"[n % 5]) for n in range(row_count)
    )
    data = read_dataset(write_text_file("t.data", "\n".join(lines)), report := IngestionReport())
    assert (sum(map(len, list_splits(data))), report.target) == (row_count, "column 3")


def test_unclear_first_row_is_refused_and_both_options_work():
    rows = "".join(f"{n}.25,{n % 7}.5,{'ab'[n % 2]}\n" for n in range(30))
    with pytest.raises(AmbiguousDataError, match=r"line 1 looks like data.*--no-header.*--header"):
        read_dataset(write_text_file("t.csv", "400.5,401.5,kind\n" + rows))
    assert read_dataset("t.csv", header=True).columns == ("400.5", "401.5")
    with pytest.raises(InputError, match="Class 'kind' has too few"):
        read_dataset("t.csv", header=False)


def test_repeated_header_and_total_row_are_left_out():
    lines = write_table("t.csv").read_text().splitlines(keepends=True)
    data = read_dataset(
        write_text_file("t.csv", "".join([*lines[:9], lines[0], *lines[9:], "Total,,\n"]))
    )
    assert sum(map(len, list_splits(data))) == ROW_COUNT


@pytest.mark.parametrize("cell", ["a;b", "a;b;c;d;e;f", "a|b|c|d|e|f"])
def test_other_separators_inside_cells_do_not_split_them(cell):
    data, _ = read_table_with({"tags": repeat_values([cell, cell[::-1], "≥" + cell])})
    assert set(data.preparation.categories["tags"]) == {cell, cell[::-1], "≥" + cell}
    assert np.isfinite(data.train.values).all()


def test_default_target_points_to_a_likelier_column():
    _, report = read_table_with({"label": repeat_values("ab")})
    assert "pass --target 'label'" in " ".join(report.notes)


@pytest.mark.parametrize("header", ["", "column 1,column 2,column 3\n"])
def test_one_new_row_is_read_in_the_layout_of_the_training_table(header):
    data = read_dataset(write_table("t.csv", header=False))
    context = ReadContext(reference_schema=data)
    samples = read_samples(write_text_file("new.csv", header + "<0.25,RED,low\n"), context)
    assert samples.inputs.values.tolist() == [[0.25, 1]]
