"""A small table with a noisy target, to which tests add the columns that they are about."""

from itertools import cycle, islice

import numpy as np
import pandas as pd

from interp_core.data.ingestion_report import IngestionReport
from tests.reading import read_dataset, write_text_file

ROW_COUNT = 300
BASE_COLUMNS = ("size", "colour")


def build_table(seed=0):
    rng = np.random.default_rng(seed)
    size = rng.normal(size=ROW_COUNT).round(5)
    y = np.where(size + rng.normal(size=ROW_COUNT) > 0, "high", "low")
    return pd.DataFrame({"size": size, "colour": rng.choice(["red", "blue"], ROW_COUNT), "y": y})


def repeat_values(values):
    return list(islice(cycle(values), ROW_COUNT))


def write_table(name, table=None, **options):
    table = build_table() if table is None else table
    return write_text_file(name, table.to_csv(index=False, **options))


def read_table_with(columns, **options):
    """Read the table with `columns` replaced or prepended. Return the dataset and its report."""
    table = build_table().assign(**columns)
    order = [*(name for name in columns if name not in (*BASE_COLUMNS, "y")), *BASE_COLUMNS, "y"]
    report = IngestionReport()
    return read_dataset(write_table("t.csv", table[order]), report, **options), report
