"""The record store. A record is a write-once manifest with a body and its files' checksums."""

import hashlib
import json
import re
import secrets
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, ConfigDict

from interp_core.errors import InterpError, ServiceError
from tasks.store import keys
from tasks.store.object_info import ObjectInfo
from tasks.store.object_store import ObjectStore

FORMAT_VERSION = 1
UPLOAD_THREAD_COUNT = 4


class StoreError(InterpError):
    """A record or file is missing, is damaged, or has a newer format version."""


class AnyBody(BaseModel):
    """A body that accepts any fields, to copy or verify a record of any type."""

    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True)
class Record[Body: BaseModel]:
    """A committed record. Reading a missing or corrupt file raises `StoreError`."""

    body: Body
    attempt_prefix: str
    """The key prefix of the files of the attempt that committed the manifest."""
    checksums: Mapping[str, str]
    """The SHA-256 of every file, by file name."""
    store: Store

    def read_file(self, name: str) -> bytes:
        """Return the content of the file `name`, after verifying its checksum."""
        content = self.store.objects.get_object(keys.join_key(self.attempt_prefix, name))
        if content is None or _compute_checksum(content) != self.checksums[name]:
            raise self._build_damaged_file_error(name)
        return content

    def fetch_file(self, name: str) -> Path:
        """Return a local path to the verified file `name`, without loading it into memory.

        A file downloaded from S3 stays in the cache directory, named by its checksum.
        """
        cache_path = self.store.cache_directory / self.checksums[name]
        if cache_path.is_file() and _compute_checksum(cache_path) == self.checksums[name]:
            cache_path.touch()
            return cache_path
        path = self.store.objects.fetch_file(keys.join_key(self.attempt_prefix, name), cache_path)
        if path is None or _compute_checksum(path) != self.checksums[name]:
            raise self._build_damaged_file_error(name)
        return path

    def read_files(self, *names: str) -> dict[str, bytes]:
        return {name: self.read_file(name) for name in names}

    def _build_damaged_file_error(self, name: str) -> StoreError:
        return StoreError(
            f"{keys.join_key(self.attempt_prefix, name)} in the store is missing or damaged. "
            "Restore it from a backup."
        )


class Store:
    """Immutable, checksummed records on top of an `ObjectStore`."""

    def __init__(self, object_store: ObjectStore, cache_directory: Path) -> None:
        self.objects = object_store
        self.cache_directory = cache_directory

    def has_record(self, key: str) -> bool:
        return self.objects.get_object(keys.build_manifest_key(key)) is not None

    def list_children(self, prefix: str) -> list[str]:
        """List the names directly below `prefix`, sorted. A name need not have a record."""
        return self.objects.list_children(prefix)

    def list_objects(self, prefix: str) -> list[ObjectInfo]:
        """List all objects below `prefix`, recursively, sorted by key."""
        return self.objects.list_objects(prefix)

    def list_record_keys(self, prefix: str) -> list[str]:
        """List the keys of all records below `prefix`, except the transient checkpoints."""
        split_keys = (info.key.rpartition("/") for info in self.list_objects(prefix))
        return [
            key
            for key, _, name in split_keys
            if name == keys.MANIFEST_FILE and not keys.is_checkpoint_key(key)
        ]

    def verify_records(self, prefix: str) -> tuple[int, list[str]]:
        """Verify all checksums below `prefix`. Return the record count and the error messages."""
        record_keys = self.list_record_keys(prefix)
        error_messages = []
        for key in record_keys:
            with tempfile.TemporaryDirectory() as cache_directory:
                try:
                    record = Store(self.objects, Path(cache_directory)).read_record(key, AnyBody)
                    for name in record.checksums:
                        record.fetch_file(name)
                except StoreError as error:
                    error_messages.append(str(error))
        return len(record_keys), error_messages

    def is_write_once(self) -> bool:
        """Return whether the backend refuses to overwrite a temporary probe object."""
        key = keys.build_probe_key(secrets.token_hex(8))
        self.objects.create_object(key, b"first")
        try:
            return (
                not self.objects.create_object(key, b"second")
                and self.objects.get_object(key) == b"first"
            )
        finally:
            self.objects.delete_objects([key])

    def delete_objects(self, object_keys: Iterable[str]) -> None:
        """Delete objects, manifests first, so that no record ever exists without its files."""
        self.objects.delete_objects(
            sorted(object_keys, key=lambda key: not key.endswith(keys.MANIFEST_FILE))
        )

    def commit_record(
        self, key: str, body: BaseModel, files: Mapping[str, bytes | Path] | None = None
    ) -> bool:
        """Upload `files` under a unique attempt prefix, then create the manifest at `key`.

        Returns:
            False if `key` was already committed. That record is unchanged, and the files of this
            attempt are never read.
        """
        files = files or {}
        attempt = f"attempt-{uuid4().hex[:12]}"
        body_fields = body.model_dump(mode="json")
        file_keys = [keys.join_key(key, attempt, name) for name in files]
        try:
            with ThreadPoolExecutor(UPLOAD_THREAD_COUNT) as executor:
                list(executor.map(self.objects.create_object, file_keys, files.values()))
        except OSError, ServiceError:
            # On a full disk, the partial upload of every retry would use more space.
            with suppress(OSError, ServiceError):
                self.objects.delete_objects(file_keys)
            raise
        manifest = {
            "format_version": FORMAT_VERSION,
            "attempt": attempt,
            "files": {name: _compute_checksum(content) for name, content in files.items()},
            "body": body_fields,
            "body_sha256": _compute_body_checksum(body_fields),
        }
        return self.objects.create_object(
            keys.build_manifest_key(key), json.dumps(manifest, indent=1).encode()
        )

    def find_record[Body: BaseModel](self, key: str, body_type: type[Body]) -> Record[Body] | None:
        """Return the record at `key`, or None if it does not exist.

        Raises:
            StoreError: The manifest is corrupt, does not validate as `body_type`, or has a newer
                format version.
        """
        manifest_key = keys.build_manifest_key(key)
        if (content := self.objects.get_object(manifest_key)) is None:
            return None
        try:
            manifest = json.loads(content)
            if manifest["format_version"] > FORMAT_VERSION:
                raise StoreError(
                    f"{key} was written by a newer version: its format_version is "
                    f"{manifest['format_version']}, and this version reads up to {FORMAT_VERSION}. "
                    "Upgrade interp-pipeline."
                )
            if manifest["body_sha256"] != _compute_body_checksum(manifest["body"]):
                raise ValueError("body_sha256 does not match the body")
            body = body_type.model_validate(manifest["body"])
            return Record(body, f"{key}/{manifest['attempt']}", manifest["files"], self)
        except (ValueError, KeyError, TypeError) as error:
            raise StoreError(
                f"{manifest_key} in the store is damaged. Restore it from a backup."
            ) from error

    def read_record[Body: BaseModel](self, key: str, body_type: type[Body]) -> Record[Body]:
        """Like `find_record`, but raise `StoreError` if the record does not exist."""
        if (record := self.find_record(key, body_type)) is None:
            raise StoreError(f"{key} is missing from the store. Restore it from a backup.")
        return record

    def find_latest_record[Body: BaseModel](
        self, prefix: str, body_type: type[Body]
    ) -> tuple[int, Body | None]:
        """Return the highest sequence number below `prefix` and its body, or (0, None)."""
        for name in reversed(self.list_children(prefix)):
            # A writer that crashed can leave a directory without a manifest.
            if record := self.find_record(keys.join_key(prefix, name), body_type):
                return int(name), record.body
        return 0, None

    def append_record(self, prefix: str, body: BaseModel) -> None:
        """Commit `body` under the next unused sequence number below `prefix`."""
        number = int(max(self.list_children(prefix), default=0)) + 1
        while not self.commit_record(keys.build_sequence_key(prefix, number), body):
            number += 1


def parse_attempt_file_key(object_key: str) -> str | None:
    """Return the key of the record that a file was uploaded for, or None for any other object."""
    match = re.fullmatch(r"(.+)/attempt-[0-9a-f]{12}/([^/]+)", object_key)
    return match[1] if match and match[2] != keys.MANIFEST_FILE else None


def _compute_checksum(content: bytes | Path) -> str:
    if isinstance(content, Path):
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(content).hexdigest()


def _compute_body_checksum(body_fields: Any) -> str:
    return _compute_checksum(json.dumps(body_fields, sort_keys=True).encode())
