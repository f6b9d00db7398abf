import numpy as np
import pandas as pd
import pytest

from interp_core.config import DataConfig, SplitConfig
from interp_core.config_file import load_config
from interp_core.errors import InputError
from tasks.datasets.aliases import assign_alias
from tasks.datasets.external_test_set import store_external_test_set
from tasks.datasets.ingestion import add_data, create_run
from tasks.runs.run import open_store
from tasks.settings import load_settings
from tests.tables import ROW_COUNT, build_table, repeat_values, write_table


def add_named_table(name, table, split=None, **options):
    settings = load_settings()
    path = write_table(f"{name}.csv", table)
    record = add_data(settings, path, DataConfig(**options), split or SplitConfig())
    assign_alias(open_store(settings), name, record)
    return record


def create_table_run(source, *overrides):
    config = load_config("table", ["review.reviewer=simulated", *overrides])
    return create_run(load_settings(), config, source)


def test_split_settings_of_stored_data_are_recorded_and_others_are_refused():
    add_named_table("stored", build_table(), SplitConfig(test=0.4))
    for overrides in ((), ("split.test=0.4",)):
        run = create_table_run("stored", *overrides)
        assert (run.config.split.test, run.data.test) == (0.4, 120)
    for source, override in (
        ("stored", "split.test=0.3"),
        ("stored", "split.test=0.2"),
        ("mnist-sample", "split.seed=1"),
    ):
        with pytest.raises(InputError, match=r"split.\* cannot apply"):
            create_table_run(source, override)


def test_stored_name_gives_the_same_test_set_as_its_file():
    old = build_table().assign(colour=repeat_values(["red", "blue", "Rose", "red", "grey"]))
    run = create_table_run(write_table("old.csv", old))
    # 70 commoner categories displace the model's from the vocabulary of the grown table.
    new = pd.concat([build_table(seed) for seed in range(1, 21)])
    grown = pd.concat([new.assign(colour=[f"{n % 70}x" for n in range(len(new))]), old])
    assert "Rose" not in add_named_table("grown", grown).preparation.categories["colour"]
    add_named_table("constant", build_table(1).assign(colour="rose", y=lambda t: t.y.str.upper()))
    for name, row_count in (("grown", len(new) + run.data.test), ("constant", ROW_COUNT)):
        by_name, by_path = (store_external_test_set(run, s) for s in (name, f"{name}.csv"))
        assert (by_name.sha256, by_name.test) == (by_path.sha256, row_count)
    add_named_table("other", build_table(1), target="colour")
    with pytest.raises(InputError, match="target of other is 'colour'"):
        store_external_test_set(run, "other")


def test_new_rows_of_a_table_with_few_distinct_rows_are_evaluated():
    rows = pd.DataFrame(np.random.default_rng(0).integers(2, size=(400, 4)), columns=[*"abcy"])
    run = create_table_run(write_table("old.csv", rows[:300]))
    assert store_external_test_set(run, str(write_table("new.csv", rows[300:]))).test == 100
    assert store_external_test_set(run, str(write_table("all.csv", rows))).test == 160


def test_new_file_need_not_have_an_ignored_column():
    run = create_table_run(write_table("old.csv", build_table().assign(z=1)), "data.ignore=[z]")
    assert store_external_test_set(run, str(write_table("new.csv", build_table(1)))).test == 300
