"""User-defined aliases of stored datasets. Reassigning an alias appends a new version."""

import re

from interp_core.errors import InputError
from tasks.runs.records import DataRecord
from tasks.store import keys
from tasks.store.record_store import Store

BUILTIN_DATASET_NAMES = ("mnist", "mnist-sample", "cifar10")
_ALIAS_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
_CONTENT_NAME_PATTERN = r"(table|grey|colour)-[0-9a-f]{12}"


def validate_alias(alias: str) -> None:
    """Raise `InputError` if `alias` is malformed or reserved."""
    if not re.fullmatch(_ALIAS_PATTERN, alias):
        raise InputError(
            f"{alias!r} is not a valid data name. Use up to 63 ASCII letters, digits, '.', '-' "
            "and '_', starting with a letter or digit."
        )
    if alias in BUILTIN_DATASET_NAMES or re.fullmatch(_CONTENT_NAME_PATTERN, alias):
        raise InputError(f"The data name {alias!r} is reserved. Choose another name.")


def assign_alias(store: Store, alias: str, data: DataRecord) -> None:
    """Point `alias` at `data`, unless it already does. Raise `InputError` if it is invalid."""
    validate_alias(alias)
    if (current := find_data_record(store, alias)) is None or current.name != data.name:
        store.append_record(keys.build_alias_prefix(alias), data)


def find_data_record(store: Store, name: str) -> DataRecord | None:
    """Resolve a content-addressed name, or the latest version of an alias. None if unknown."""
    if re.fullmatch(_CONTENT_NAME_PATTERN, name):
        record = store.find_record(keys.build_data_key(name), DataRecord)
        return record.body if record else None
    if re.fullmatch(_ALIAS_PATTERN, name):
        return store.find_latest_record(keys.build_alias_prefix(name), DataRecord)[1]
    return None


def list_aliases(store: Store) -> dict[str, DataRecord]:
    """Return the latest version of every alias."""
    records = {
        alias: find_data_record(store, alias) for alias in store.list_children(keys.ALIASES_PREFIX)
    }
    return {alias: data for alias, data in records.items() if data}
