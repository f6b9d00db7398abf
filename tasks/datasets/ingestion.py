"""Ingestion of a data source into the store, and creation of a run with a config that fits it."""

import hashlib
import logging
from pathlib import Path

from interp_core.config import DataConfig, RunConfig, SplitConfig
from interp_core.data.builtin import mnist
from interp_core.data.builtin.cifar10 import download_cifar10
from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.modality import check_occlusion
from interp_core.data.readers.dispatch import read_data
from interp_core.data.samples import ReadContext
from interp_core.errors import InputError
from interp_core.families.auto_config import resolve_auto_config
from interp_core.families.base import get_family
from tasks.datasets import aliases
from tasks.datasets.sources import resolve_source
from tasks.datasets.storage import load_data, store_data
from tasks.runs.records import DataRecord
from tasks.runs.reviews import check_reviewer
from tasks.runs.run import Run, generate_run_id, open_store
from tasks.settings import Settings
from tasks.store import keys

READERS_VERSION = 3
"""Part of the ingestion cache key. Increment it when the same files would yield different data."""
MAX_STORED_SKIPPED_COUNT = 200
MAX_STORED_SIZE_COUNT = 10

logger = logging.getLogger("interp")


def create_run(
    settings: Settings, config: RunConfig, source: object, *, run_id: str | None = None
) -> Run:
    """Store `source` (see `prepare_data`), resolve `config` against it, and commit a run.

    The data is stored here because workers may have no access to `source`.

    Raises:
        InputError: The reviewer is not configured, the data is invalid, or the network does not
            fit the data. No run is created.
    """
    check_reviewer(settings, config.review.reviewer)
    if config.dataset == "auto":
        is_mnist = isinstance(source, str) and source in ("", "mnist", "mnist-sample")
        config = config.model_copy(update={"dataset": "mnist" if is_mnist else "own"})
    data = prepare_data(settings, source, config)
    for line in data.account.format_lines():
        logger.info("%s", line)
    # The config keeps the detected decimal separator, for tables that are read at inference time.
    options = config.data.model_copy(update={"decimal": data.account.decimal})
    updates = {"data": options, "split": data.split or config.split}
    config = resolve_auto_config(config, data).model_copy(update=updates)
    get_family(config.family).check_architecture(config, data)
    if config.evaluation.occlusion.side:
        check_occlusion(data, config.evaluation.occlusion.side)
    data_label = Path(source).stem if isinstance(source, str | Path) else ""
    return Run.create_in_store(settings, run_id or generate_run_id(), config, data, data_label)


def prepare_data(settings: Settings, source: object, config: RunConfig) -> DataRecord:
    """Store `source` (see `add_data`), or the built-in `config.dataset` if `source` is "".

    With `dataset: cmnist`, greyscale images are also coloured.
    """
    if source == "" and config.dataset in ("faces", "own"):
        expected_source = (
            "the folder of the AT&T faces, s1 to s40" if config.dataset == "faces" else "your data"
        )
        raise InputError(
            f"{config.name} has no data to download. Pass --data with {expected_source}."
        )
    source = config.dataset.replace("cmnist", "mnist") if source == "" else source
    options = config.data
    is_stored = isinstance(source, str) and aliases.find_data_record(open_store(settings), source)
    if is_stored and config.auto and "data.side" not in config.fixed:
        options = options.model_copy(update={"side": DataConfig().side})  # it is the preset's
    data = add_data(settings, source, options, config.split)
    # Only `fixed` tells a setting at its default value from one that was not set.
    if data.split not in (None, config.split) and any(
        key.startswith("split.") for key in config.fixed
    ):
        raise _build_split_error(source, config.split)
    if config.dataset == "cmnist" and data.input_shape[0] == 1 and not data.columns:
        store = open_store(settings)
        return store_data(store, mnist.build_cmnist(load_data(store, data.name)), data.account)
    return data


def add_data(
    settings: Settings,
    source: object,
    options: DataConfig,
    split_config: SplitConfig,
    *,
    prefer_stored: bool = True,
) -> DataRecord:
    """Read, split and store `source`, and return its record.

    Files that were already ingested with the same options are not parsed again.

    Args:
        settings: Locates the store and the download directory.
        source: A torch Dataset, a path, an s3:// URL, or the name of a stored or built-in dataset.
        options: The reader options. They must be the defaults if `source` is a stored name.
        split_config: How to split the samples. For a stored name it must be the default, or
            what the data was stored with.
        prefer_stored: Whether a stored name takes precedence over an existing path that is
            spelled the same.

    Raises:
        InputError: `source` does not exist or cannot be read with `options`.
    """
    store = open_store(settings)
    context = ReadContext(options)
    if not isinstance(source, str | Path):
        return store_data(store, read_data(source, split_config, context), context.report)
    location = str(source)
    download_directory = settings.home / "downloads"
    is_file_source = location.startswith("s3://") or Path(location).expanduser().exists()
    may_be_stored_name = isinstance(source, str) and (prefer_stored or not is_file_source)
    if may_be_stored_name and (stored_record := aliases.find_data_record(store, location)):
        if options != DataConfig():
            raise InputError(
                f"{location} is a stored dataset, so reader options cannot apply. "
                "Omit the options, or pass the source files."
            )
        if split_config not in (SplitConfig(), stored_record.split):
            raise _build_split_error(location, split_config)
        if is_file_source:
            logger.info(
                "Using the stored dataset %s. To read the files, pass ./%s.", location, location
            )
        return stored_record
    if location == "mnist-sample":
        if split_config != SplitConfig():
            raise InputError("mnist-sample has fixed splits, so split.* cannot apply. Omit it.")
        return store_data(store, mnist.load_mnist_sample(), IngestionReport())
    if not is_file_source and location == "cifar10":
        return store_data(
            store, download_cifar10(download_directory, split_config), IngestionReport()
        )
    if not is_file_source and location == "mnist":
        location = str(mnist.download_mnist(download_directory))
    elif not is_file_source:
        known_names = ", ".join([*aliases.list_aliases(store), *aliases.BUILTIN_DATASET_NAMES])
        raise InputError(
            f"There is no file, folder or data called {location!r}. "
            f"Pass a path, or one of {known_names}."
        )
    file_source = resolve_source(location)
    hash_input = (
        f"{READERS_VERSION} {file_source.compute_fingerprint()} {options!r} {split_config!r}"
    )
    source_key = keys.build_source_key(hashlib.sha256(hash_input.encode()).hexdigest()[:32])
    cached = store.find_record(source_key, DataRecord)
    if cached and all(
        store.has_record(keys.build_data_key(name)) for name in cached.body.list_data_names()
    ):
        return cached.body
    with file_source.fetch_files(context.report) as path:
        data = read_data(path, split_config, context)
    record = store_data(store, data, redact_report(context.report, file_source.parent))
    record = record.model_copy(update={"split": split_config})
    store.commit_record(source_key, record)
    return record


def _build_split_error(name: object, split_config: SplitConfig) -> InputError:
    return InputError(
        f"{name} is stored with its splits, so split.* cannot apply ({split_config}). Pass the "
        "source files, or run `interp data add` again with these values in --set."
    )


def redact_report(ingestion_report: IngestionReport, path_prefix: str) -> IngestionReport:
    """Truncate the report's lists and strip `path_prefix` from its paths.

    Reports are shared, so they must not reveal where the files were on the host.
    """
    unreadable_first = sorted(ingestion_report.skipped, key=lambda sample: not sample.is_broken)
    skipped = [
        sample.model_copy(update={"path": sample.path.removeprefix(path_prefix)})
        for sample in unreadable_first
    ]
    return ingestion_report.model_copy(
        update={
            "skipped": skipped[:MAX_STORED_SKIPPED_COUNT],
            "sizes": dict(list(ingestion_report.sizes.items())[:MAX_STORED_SIZE_COUNT]),
            "unlisted": max(0, len(skipped) - MAX_STORED_SKIPPED_COUNT),
        }
    )
