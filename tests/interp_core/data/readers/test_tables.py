import io
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp_core.data.ingestion_report import IngestionReport
from interp_core.errors import InputError
from tests.reading import compute_digest, list_splits, read_dataset, write_text_file

ROWS = [
    (n + 0.5, -2250.25 * n if n % 7 else "", ("crème", "NA", "rot")[n % 3], ("2", "10")[n % 2])
    for n in range(24)
]
CSV_BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
CSV = "größe,b,kind,class\n" + CSV_BODY
ARFF_HEADER = "@relation r\n% a note\n@attribute größe numeric\n@ATTRIBUTE 'b' real\n"
ARFF_HEADER += "@attribute kind string\n@attribute class {2,10}\n@data\n"
GERMAN_CSV = CSV.replace(",", ";").replace(".", ",")


def prepend_column(name, get_cell):
    lines = CSV.splitlines()
    return "".join(f"{get_cell(n) if n else name},{line}\n" for n, line in enumerate(lines))


def test_csv_values_are_read_exactly():
    data = read_dataset(write_text_file("t.csv", CSV))
    assert (data.classes, data.columns) == (("2", "10"), ("größe", "b", "kind"))
    assert data.preparation.with_empties == ("b",)
    kinds = data.preparation.categories["kind"]
    rows = [
        (a, "" if math.isnan(b) else b, kinds[int(kind)], data.classes[label])
        for split in list_splits(data)
        for (a, b, kind), label in zip(split.values.tolist(), split.labels, strict=True)
    ]
    assert sorted(rows) == ROWS


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("t.CSV", CSV.replace("\n", "\r\n\r\n"), "utf-8-sig"),
        ("t.csv", GERMAN_CSV, "cp1252"),
        ("t.csv", "sep=;\n" + GERMAN_CSV.replace("-2250,", "-2.250,"), "utf-8"),
        ("t.csv", "Tasting, spring\n\nExported today\n,,,\n" + CSV + "\nSource: us\n", "utf-8"),
        ("t.csv", "Exported by,Anna,today,\n" + CSV, "utf-8"),
        ("t.csv", CSV.replace(",", ", ").replace(" 10\n", " 10.0\n"), "utf-8"),
        ("t.csv", CSV.replace("\n", ",\n").replace(",,", ",n/a,"), "utf-8"),
        ("t.csv", prepend_column("site", lambda n: "north"), "utf-8"),
        ("t.csv", prepend_column("", lambda n: n - 1), "utf-8"),
        ("t.csv", prepend_column("PatientID", lambda n: 7 * n), "utf-8"),
        ("t.csv", prepend_column("remark", lambda n: f"seen by no {n}"), "utf-8"),
        ("t.tsv", CSV.replace(",", "\t"), "utf-16"),
        ("t.arff", ARFF_HEADER + CSV_BODY.replace(",,", ",?,").replace("rot", "'rot'"), "utf-8"),
    ],
)
def test_format_encoding_and_layout_do_not_change_the_dataset(name, text, encoding):
    assert compute_digest(write_text_file(name, text, encoding)) == compute_digest(
        write_text_file("clean.csv", CSV)
    )


def test_xlsx_and_parquet_match_csv():
    frame = pd.read_csv(io.StringIO(CSV), keep_default_na=False, na_values=[""])
    frame.to_parquet("t.parquet")
    with pd.ExcelWriter("t.xlsx") as workbook:
        pd.DataFrame(["Only a note"]).to_excel(workbook, sheet_name="About", index=False)
        frame.to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
        workbook.sheets["Data"]["A1"] = "A title"
    assert (
        compute_digest("t.parquet")
        == compute_digest("t.xlsx")
        == compute_digest(write_text_file("clean.csv", CSV))
    )
    with pd.ExcelWriter("two.xlsx") as workbook:
        for name in ("2025", "2026"):
            frame.to_excel(workbook, sheet_name=name, index=False)
    with pytest.raises(InputError, match=r"'2025', '2026'. Choose one with --sheet"):
        read_dataset("two.xlsx")
    assert compute_digest("two.xlsx", sheet="2026") == compute_digest("clean.csv")


@pytest.mark.parametrize(
    "row", ['"1.5",-2e3,"a, b",2', "1.5,,,10", ",,,", "1.5, 7%,x,2", "n/a,1,x,2"]
)
def test_csv_fast_path_matches_row_by_row_parsing(monkeypatch, row):
    path = write_text_file(
        "t.csv", "A title\n" + CSV + CSV_BODY * 9 + f"{row}\n" + CSV_BODY + "1,2,x,\n"
    )
    fast_report, slow_report = IngestionReport(), IngestionReport()
    fast_digest = compute_digest(path, account=fast_report, skip_broken=True)
    monkeypatch.setattr("interp_core.data.readers.table_csv._read_csv_with_arrow", lambda *_: None)
    monkeypatch.setattr("interp_core.data.readers.table_numbers.FAST_PATH_PROBE_ROWS", 10**6)
    assert compute_digest(path, account=slow_report, skip_broken=True) == fast_digest
    assert fast_report == slow_report
    assert fast_report.skipped[0].path == "t.csv, line 268"


def test_xlsx_numbers_ignore_the_decimal_mark_of_text_cells():
    pd.DataFrame(
        {"a": [3.751 + n for n in range(9)], "b": ["1,5", "2,5", "3,5"] * 3, "y": [0, 1, 1] * 3}
    ).to_excel("t.xlsx", index=False)
    for options in ({}, {"decimal": ","}):
        values = np.concatenate(
            [split.values for split in list_splits(read_dataset("t.xlsx", **options))]
        )
        assert values.min(0).tolist() == pytest.approx([3.751, 1.5])


@given(st.lists(st.integers(-(10**7), 10**7), min_size=8, max_size=8, unique=True), st.data())
def test_numbers_parse_with_any_thousands_separator_and_decimal_mark(cents, strategy_data):
    marks = strategy_data.draw(st.sampled_from([",.", ".,", " ,", "'."]))
    cells = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    data = read_dataset(
        write_text_file(
            "t.csv", "a;y\n" + "".join(f"{cell};{n % 2}\n" for n, cell in enumerate(cells))
        )
    )
    values = np.sort(np.concatenate([split.values[:, 0] for split in list_splits(data)]))
    assert np.array_equal(values, np.sort(np.float32(np.array(cents) / 100)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", CSV.replace("\n3.5,", "\nhigh,"), "line 5, column 'größe' contains 'high'"),
        ("t.csv", CSV.replace("\n3.5,", "\n"), "line 5 has 3 cells"),
        ("t.csv", CSV.replace("\n3.5,", "\n3,5,"), "line 5 has 5 cells"),
        ("t.csv", GERMAN_CSV.replace("\n3,5", "\n3.5"), "line 5, column 'größe' .* one mark"),
        ("t.csv", CSV + "1,2,rot,\n", "line 26 has no value in column 'class'"),
        ("t.csv", "a;class\n1,234;x\n2,500;y\n", "contains '1,234', which is ambiguous"),
        ("t.csv", CSV + "1,2,rot,rare\n", "Class 'rare' has too few"),
        ("t.csv", CSV.replace(",10\n", ",2\n"), "only one class, '2'"),
        ("t.csv", CSV.replace("größe", "b"), "two columns named 'b'"),
        ("t.csv", "a," * 5000 + "y\n" + "1," * 5000 + "1\n", "more than 4,096 columns"),
        ("t.csv", "a;class\n1.234;x\n2.500;y\n", "contains '1.234', which is ambiguous"),
        ("t.csv", CSV + GERMAN_CSV.replace(",", "."), "one separator throughout"),
        (
            "t.csv",
            CSV.replace(",NA,", ',"NA,', 1).replace("rot,10", 'rot",10', 1),
            "spans entire rows",
        ),
        (
            "t.csv",
            prepend_column("split", lambda n: "train" if n > 1 else "spare"),
            "line 2, .* 'spare'",
        ),
        ("t.csv", "", "is empty"),
        ("t.arff", ARFF_HEADER + "1,2\n", "line 8 does not list 4 values"),
        ("t.arff", CSV, "not an ARFF table"),
        ("t.xlsx", CSV, "cannot be read"),
        ("t.parquet", CSV, "cannot be read"),
        ("t.pdf", CSV, "no reader"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_table_raises_with_the_cause(name, text, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write_text_file(name, text))


@pytest.mark.parametrize(
    ("options", "target", "task", "class_count"),
    [
        ({}, "class", "classification", 2),
        ({"target": "KIND"}, "kind", "classification", 3),
        ({"target": "größe"}, "größe", "regression", 1),
        ({"task": "number"}, "class", "regression", 1),
        ({"ignore": ["class"]}, "kind", "classification", 3),
    ],
)
def test_target_and_task_are_inferred_and_reported(options, target, task, class_count):
    data = read_dataset(write_text_file("t.csv", CSV), report := IngestionReport(), **options)
    assert report.format_lines()[0] == f"Target: {target}. Task: {task}."
    assert (len(data.classes), data.preparation.is_numeric) == (class_count, task == "regression")
    assert target not in data.columns


@pytest.mark.parametrize(("distinct_count", "is_numeric"), [(20, False), (21, True)])
def test_up_to_twenty_distinct_integers_are_classes(distinct_count, is_numeric):
    table = write_text_file(
        "t.csv", "a,y\n" + "".join(f"{n},{n % distinct_count}\n" for n in range(100))
    )
    assert read_dataset(table).preparation.is_numeric == is_numeric


def test_skipped_rows_and_columns_are_reported():
    table = write_text_file("t.csv", prepend_column("site", lambda n: "north") + "north,1,2,rot,\n")
    data = read_dataset(table, report := IngestionReport(), skip_broken=True)
    assert sum(map(len, list_splits(data))) == len(ROWS)
    assert [entry.path for entry in report.skipped] == ["t.csv, line 26", "t.csv, column 'site'"]
    with pytest.raises(InputError, match=r"no column 'clas'.* Did you mean 'class'"):
        read_dataset(table, target="clas")
