"""The object store protocol, and the selection of its implementation."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from interp_core.errors import ServiceError
from tasks.settings import Settings
from tasks.store.filesystem import FilesystemObjectStore
from tasks.store.object_info import ObjectInfo

MINIO_BUCKET = "interp"


class ObjectStore(Protocol):
    """Write-once storage of bytes under keys such as `runs/ID/run/record.json`."""

    def get_object(self, key: str) -> bytes | None:
        """Return the object's content, or None if `key` does not exist."""

    def get_local_path(self, key: str) -> Path | None:
        """Return the path at which `key` is stored, or None if the store is remote."""

    def fetch_file(self, key: str, download_path: Path) -> Path | None:
        """Return a local path to the object, or None if `key` does not exist.

        A remote object is downloaded to `download_path`.
        """

    def create_object(self, key: str, content: bytes | Path) -> bool:
        """Write the object atomically. Return False if `key` already exists.

        Of concurrent writers that pass distinct bytes, exactly one succeeds, even if a response is
        lost. A `Path` has no such guarantee, so pass one only for a key that no other writer uses.
        """

    def list_objects(self, prefix: str) -> list[ObjectInfo]:
        """List all objects below `prefix`, recursively, sorted by key."""

    def delete_objects(self, object_keys: Iterable[str]) -> None:
        """Delete the objects in order, ignoring those that do not exist."""

    def list_children(self, prefix: str) -> list[str]:
        """List the names directly below `prefix`, sorted."""


def open_object_store(settings: Settings, location: str) -> ObjectStore:
    """Open the object store at `location`: a value of INTERP_STORE, or a directory path.

    Raises:
        ServiceError: `location` is `minio` and no S3 endpoint is configured.
    """
    if location == "folder":
        return FilesystemObjectStore(settings.home / "store")
    if location != "minio" and not location.startswith("s3://"):
        return FilesystemObjectStore(Path(location).expanduser())
    from tasks.store.s3 import S3ObjectStore

    if location != "minio":
        bucket, _, prefix = location.removeprefix("s3://").partition("/")
        return S3ObjectStore(settings, bucket, prefix)
    if not settings.s3_endpoint:
        raise ServiceError("The store is set to MinIO, which is not running. Run `interp up`.")
    return S3ObjectStore(settings, MINIO_BUCKET)
