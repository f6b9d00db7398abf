from pathlib import Path

from interp_core.config import DataConfig
from interp_core.config_file import load_config
from interp_core.data.readers.unlabelled import read_unlabelled
from interp_core.data.samples import ReadContext
from tasks.datasets.external_test_set import store_external_test_set
from tasks.datasets.ingestion import create_run
from tasks.settings import load_settings
from tests.image_sets import write_images
from tests.reading import write_text_file


def test_new_images_are_read_with_their_own_exclude_and_label_pattern():
    write_images("old/{label}/{n}.png")
    write_images("new/{label}_{n}.png", range(20, 26))
    write_text_file("set/new/draft.png", "not an image")
    run = create_run(load_settings(), load_config("images", ["review.reviewer=none"]), "set/old")
    overrides = ['data.exclude=["draft*"]', "data.label_pattern=([a-z]+)_"]
    assert store_external_test_set(run, "set/new", overrides).test == 6
    context = ReadContext(DataConfig(exclude=("draft*",)), run.data)
    assert sum(len(batch.names) for batch in read_unlabelled(Path("set/new"), context)) == 6
    assert [entry.reason for entry in context.report.skipped] == ["matches --exclude"]
