"""Selection of the datasets to delete, and of the records and local copies derived from them."""

import logging
import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from interp_core.errors import InputError
from tasks.datasets import aliases
from tasks.runs.concept_pool import Pool
from tasks.runs.records import DataRecord, EvaluationRecord
from tasks.runs.run import Run
from tasks.settings import Settings
from tasks.store import keys
from tasks.store.record_store import AnyBody, Store, StoreError

logger = logging.getLogger("interp")


def select_unused_data(
    store: Store,
    *,
    remaining_runs: Sequence[Run],
    removed_runs: Sequence[Run],
    requested_names: Sequence[str],
    expired_names: Collection[str],
) -> tuple[list[str], dict[str, str]]:
    """Select the datasets to delete: requested, expired or of a removed run, and not in use.

    Args:
        store: The store of the runs and datasets.
        remaining_runs: Runs that stay, and retain their datasets.
        removed_runs: Runs that the user asked to delete.
        requested_names: Aliases or content-addressed names that the user asked to delete.
        expired_names: Content-addressed names of datasets that are old enough to delete.

    Returns:
        The names to delete, and for each retained dataset of `removed_runs` the reason.

    Raises:
        InputError: A requested dataset does not exist, or is in use.
        StoreError: A dataset is requested, and a record that may use it is damaged.
    """
    requested = {name for alias in requested_names for name in _resolve_data_names(store, alias)}
    of_removed_runs: set[str] = set()
    for run in removed_runs:
        with suppress(StoreError):  # A damaged run must stay removable. Its data expires later.
            of_removed_runs |= _list_run_data_names(run)
    if not (candidates := requested | of_removed_runs | set(expired_names)):
        return [], {}
    try:
        reasons = {
            name: f"it is named {alias}, which --data {alias} would remove"
            for alias, data in aliases.list_aliases(store).items()
            if alias not in requested_names and data.name not in requested_names
            for name in data.list_data_names()
        }
        for run in remaining_runs:
            reasons |= dict.fromkeys(_list_run_data_names(run), f"run {run.id} uses it")
    except StoreError as error:
        if requested:
            raise
        logger.warning("Keeping all datasets: a record that may use one is damaged. %s", error)
        return [], {}
    if name := min(requested & reasons.keys(), default=""):
        raise InputError(f"Cannot delete the dataset {name}: {reasons[name]}. Nothing was deleted.")
    retained = {name: reasons[name] for name in sorted(of_removed_runs & reasons.keys())}
    return sorted(candidates - reasons.keys()), retained


def find_derived_record_keys(
    store: Store, run_ids: Collection[str], data_names: Collection[str]
) -> list[str]:
    """Return the keys of the runs' pooled concepts, and of all records describing the datasets."""
    record_keys = []
    for pool_name in store.list_children(keys.POOLS_PREFIX) if run_ids else ():
        pool = Pool(store, pool_name)
        record_keys += [
            pool.build_key(concept.id)
            for concept in pool.list_concepts()
            if concept.run_id in run_ids
        ]
    veto_keys = store.list_record_keys(keys.VETOES_PREFIX) if run_ids else []
    record_keys += [key for key in veto_keys if key.rpartition("/")[2] in run_ids]
    for prefix in (keys.SOURCES_PREFIX, keys.ALIASES_PREFIX) if data_names else ():
        for key in store.list_record_keys(prefix):
            with suppress(StoreError):
                if store.read_record(key, DataRecord).body.name in data_names:
                    record_keys.append(key)
    return record_keys


def delete_local_copies(settings: Settings, store: Store, prefixes: Iterable[str]) -> None:
    """Delete what `INTERP_HOME` holds of the records below `prefixes`, which must still exist."""
    for prefix in prefixes:
        kind, *_, name = prefix.split("/")
        if kind == keys.RUNS_PREFIX:
            for directory_name in ("reports", "explanations", "cards"):
                with suppress(FileNotFoundError):
                    shutil.rmtree(settings.home / directory_name / name)
        elif kind == keys.POOLS_PREFIX:
            (settings.home / "cards" / f"{name}.png").unlink(missing_ok=True)
        for key in store.list_record_keys(prefix):
            with suppress(StoreError):
                for checksum in store.read_record(key, AnyBody).checksums.values():
                    (store.cache_directory / checksum).unlink(missing_ok=True)


def _list_run_data_names(run: Run) -> set[str]:
    """Return the names of the run's own dataset and of its external test sets."""
    records = (
        run.find_record(keys.format_evaluation_record_name(name), EvaluationRecord)
        for name in run.list_children(keys.EVALUATIONS_PREFIX)
    )
    external_names = {record.body.data.name for record in records if record and record.body.data}
    return {*run.data.list_data_names(), *external_names}


def _resolve_data_names(store: Store, name: str) -> set[str]:
    """Return the content-addressed names of all versions of an alias, or else `name` itself."""
    if (data := aliases.find_data_record(store, name)) is None:
        raise InputError(f"There is no dataset {name!r} in this store. See `interp data list`.")
    version_keys = store.list_record_keys(keys.build_alias_prefix(name))
    versions = [data, *(store.read_record(key, DataRecord).body for key in version_keys)]
    return {data_name for version in versions for data_name in version.list_data_names()}
