"""Store-to-store copy, for migration to S3, backup and restore."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from tasks.store import keys
from tasks.store.record_store import AnyBody, Record, Store, StoreError

COPY_THREAD_COUNT = 8


class Outcome(Enum):
    COPIED = auto()
    PRESENT = auto()
    REPAIRED = auto()
    CONFLICT = auto()


class CopyResult(BaseModel):
    copied: int
    present: int
    repaired: list[str]
    """Keys of records whose missing or damaged files in the target were replaced."""
    conflicts: list[str]
    """Keys of records that exist in the target with different contents, and stay unchanged."""
    damaged: list[str]
    """One error message per record that is not intact in the target."""


def copy_store(source: Store, target: Store) -> CopyResult:
    """Copy every record that `target` lacks, and verify every record that it already has.

    This is idempotent. A damaged file in `target` is replaced if `source` has it intact.
    """

    def try_copy_record(key: str) -> Outcome | str:
        try:
            # With a shared download cache, one store's intact file would hide the other's damage.
            with TemporaryDirectory() as source_cache, TemporaryDirectory() as target_cache:
                return _copy_record(
                    Store(source.objects, Path(source_cache)),
                    Store(target.objects, Path(target_cache)),
                    key,
                )
        except StoreError as error:
            return str(error)

    record_keys = source.list_record_keys("")
    outcome_by_key: dict[str, Outcome | str] = {}
    # A run is visible once its run record exists. Copying those last hides partial copies.
    run_keys = {key for key in record_keys if keys.is_run_record_key(key)}
    with ThreadPoolExecutor(COPY_THREAD_COUNT) as executor:
        for batch in (sorted({*record_keys} - run_keys), sorted(run_keys)):
            outcome_by_key |= zip(batch, executor.map(try_copy_record, batch), strict=True)
    outcomes = list(outcome_by_key.values())
    return CopyResult(
        copied=outcomes.count(Outcome.COPIED),
        present=outcomes.count(Outcome.PRESENT),
        repaired=[key for key, outcome in outcome_by_key.items() if outcome is Outcome.REPAIRED],
        conflicts=[key for key, outcome in outcome_by_key.items() if outcome is Outcome.CONFLICT],
        damaged=[outcome for outcome in outcomes if isinstance(outcome, str)],
    )


def _copy_record(source: Store, target: Store, key: str) -> Outcome:
    """Make the record `key` intact in `target`. Raise `StoreError` if that is impossible."""
    with _label_errors("source"):
        record = source.read_record(key, AnyBody)
    with _label_errors("target"):
        existing = target.find_record(key, AnyBody)
    if existing is None:
        _copy_missing_files(record, replace(record, store=target))
        manifest_key = keys.build_manifest_key(key)
        if (manifest := source.objects.get_object(manifest_key)) is None:
            raise StoreError(f"{key} was deleted from the source store during the copy.")
        is_created = target.objects.create_object(manifest_key, manifest)
        return Outcome.COPIED if is_created else Outcome.PRESENT
    # Content-addressed records are equivalent even if they were ingested at different times or on
    # different hosts.
    is_equal = existing.body == record.body and existing.checksums == record.checksums
    if not (is_equal or keys.is_content_addressed(key)):
        return Outcome.CONFLICT
    return Outcome.REPAIRED if _copy_missing_files(record, existing) else Outcome.PRESENT


def _copy_missing_files(source: Record[AnyBody], target: Record[AnyBody]) -> int:
    """Copy the files of `target` that are absent or fail their checksum; return their count."""
    copied_count = 0
    for name, checksum in target.checksums.items():
        with _label_errors("target"):
            try:
                target.fetch_file(name)
                continue
            except StoreError:
                if source.checksums.get(name) != checksum:
                    raise
        with _label_errors("source"):
            path = source.fetch_file(name)
        object_key = keys.join_key(target.attempt_prefix, name)
        target.store.objects.delete_objects([object_key])
        target.store.objects.create_object(object_key, path)
        copied_count += 1
    return copied_count


@contextmanager
def _label_errors(store_role: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise StoreError(f"In the {store_role}: {error}") from error
