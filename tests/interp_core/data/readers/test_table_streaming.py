import numpy as np
import pandas as pd
import pytest

from interp_core.data.dataset import Dataset, Split
from interp_core.data.readers import unlabelled
from interp_core.data.samples import ReadContext
from interp_core.data.schema import PreprocessingSpec
from interp_core.errors import InputError

ROWS = Split(np.zeros((1, 2), "f4"), np.zeros(1, "i8"))
PREPARATION = PreprocessingSpec(categories={"kind": ("a", "total")})
SCHEMA = Dataset(("no", "yes"), ROWS, ROWS, ROWS, ("kind", "size"), PREPARATION)


@pytest.fixture
def read_chunks(monkeypatch):
    def read_with_chunk_size(path, cell_count):
        monkeypatch.setattr(unlabelled, "TABLE_CHUNK_CELL_COUNT", cell_count)
        context = ReadContext(reference_schema=SCHEMA)
        return list(unlabelled.read_unlabelled(path, context)), context.report.notes

    return read_with_chunk_size


def assert_same_samples(chunks, whole):
    assert len(chunks) > 3
    assert [name for chunk in chunks for name in chunk.names] == whole.names
    np.testing.assert_array_equal(np.concatenate([chunk.values for chunk in chunks]), whole.values)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("row_count", [499, 500, 501])
def test_csv_in_chunks_equals_the_whole_file(tmp_path, read_chunks, encoding, row_count):
    # After the first chunk, 1,250 is ambiguous. The row that ends that chunk is no summary.
    lines = [f"a;{'0,5' if index < 50 else '1,250'};é" for index in range(row_count)]
    lines[99], lines[150], lines[200] = "total;1,5;x", 'a;2;"two\nlines"', "kind;size;remark"
    lines[100:100] = lines[300:300] = [";;"]
    path = tmp_path / "t.csv"
    lines = ["A title", "kind;size;remark", *lines, "Sum;9;", "A footnote"]
    path.write_text("\n".join(lines), encoding)
    (whole,), expected_notes = read_chunks(path, 10**6)
    chunks, notes = read_chunks(path, 300)
    assert_same_samples(chunks, whole)
    assert (len(whole), len(notes)) == (row_count + 1, len(expected_notes))


def test_parquet_in_chunks_equals_the_whole_file_and_repeats_no_note(tmp_path, read_chunks):
    path = tmp_path / "t.parquet"
    pd.DataFrame({"size": np.arange(500), "kind": ["a", "new"] * 250}).to_parquet(path)
    (whole,), _ = read_chunks(path, 10**6)
    chunks, (note,) = read_chunks(path, 200)
    assert_same_samples(chunks, whole)
    assert note.startswith(f"{path}, rows 1 to 100: Column 'kind' holds values")


def test_rows_are_yielded_before_a_later_invalid_line_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(unlabelled, "TABLE_CHUNK_CELL_COUNT", 200)
    path = tmp_path / "t.csv"
    path.write_text("kind,size\n" + "a,1\n" * 900 + "a,1,2\n")
    chunks = unlabelled.read_unlabelled(path, ReadContext(reference_schema=SCHEMA))
    assert len(next(chunks)) == 100
    with pytest.raises(InputError, match="line 902 has 3 cells"):
        list(chunks)
