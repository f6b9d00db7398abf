"""File sources: a local path, or an S3 URL accessed with the user's own AWS configuration."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.readers.archives import create_aliased_temporary_directory
from interp_core.data.readers.listing import MAX_FILE_COUNT, list_files
from interp_core.errors import InputError, ServiceError

DOWNLOAD_THREAD_COUNT = 8


@dataclass(frozen=True)
class LocalSource:
    """A local file or directory."""

    path: Path

    @property
    def parent(self) -> str:
        return f"{self.path.parent}/"

    def compute_fingerprint(self) -> str:
        """Hash the relative paths and the contents of the files."""
        paths = list_files(self.path)[0] if self.path.is_dir() else [self.path]
        digest = hashlib.sha256()
        for path in paths:
            digest.update(repr(str(path.relative_to(self.path.parent))).encode())
            if path.is_file():
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    @contextmanager
    def fetch_files(self, ingestion_report: IngestionReport) -> Iterator[Path]:
        yield self.path


class S3Source:
    """One S3 object, or all objects below a prefix.

    The methods raise `ServiceError` if S3 is unreachable or answers HTTP 429 or 5xx, and
    `InputError` on any other S3 error.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, key = url.removeprefix("s3://").partition("/")
        self._key = key.strip("/")
        self._bucket_and_key = PurePosixPath(self._bucket, self._key)
        self.parent = f"s3://{self._bucket_and_key.parent}/" if self._key else "s3://"

    def compute_fingerprint(self) -> str:
        """Hash the URL and the key, ETag and size of every object."""
        listing = [(item["Key"], item["ETag"], item["Size"]) for item in self._objects]
        return hashlib.sha256(repr((self._url, listing)).encode()).hexdigest()

    @contextmanager
    def fetch_files(self, ingestion_report: IngestionReport) -> Iterator[Path]:
        """Download the objects to a temporary directory, and yield the local path of the URL."""
        with create_aliased_temporary_directory("s3:/", ingestion_report) as directory:

            def download_object(key: str) -> None:
                segments = key.split("/")
                if ".." in segments:
                    raise InputError(
                        f"{self._url} contains the key {key!r}, whose '..' segment is not allowed "
                        "in a file name. Rename the object."
                    )
                path = directory.joinpath(self._bucket, *segments)
                path.parent.mkdir(parents=True, exist_ok=True)
                self._client.download_file(self._bucket, key, str(path))

            with self._translate_errors(), ThreadPoolExecutor(DOWNLOAD_THREAD_COUNT) as executor:
                list(executor.map(download_object, [item["Key"] for item in self._objects]))
            yield directory / self._bucket_and_key

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        return boto3.Session().client(
            "s3", config=Config(connect_timeout=5, retries={"mode": "standard"})
        )

    @cached_property
    def _objects(self) -> list[Any]:
        listing = []
        with self._translate_errors():
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._key):
                listing += [item for item in page.get("Contents", ()) if item["Key"][-1] != "/"]
                if len(listing) > MAX_FILE_COUNT:
                    raise InputError(
                        f"{self._url} contains more than {MAX_FILE_COUNT:,} files. "
                        "Pass a prefix with fewer files."
                    )
        directory_prefix = f"{self._key}/".lstrip("/")
        exact_matches = [item for item in listing if item["Key"] == self._key]
        matches = exact_matches or [
            item for item in listing if item["Key"].startswith(directory_prefix)
        ]
        if not matches:
            raise InputError(f"There is no object at or below {self._url}. Check the URL.")
        return matches

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from boto3.exceptions import RetriesExceededError
        from botocore import exceptions

        hint = (
            "Check the URL, and your AWS settings: AWS_PROFILE, AWS_ENDPOINT_URL and access keys."
        )
        try:
            yield
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            RetriesExceededError,
        ) as error:
            raise ServiceError(f"{self._url} cannot be reached: {error}. {hint}") from error
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            if isinstance(error, exceptions.ClientError):
                status_code = error.response["ResponseMetadata"]["HTTPStatusCode"]
                if status_code == 429 or status_code >= 500:
                    raise ServiceError(
                        f"{self._url} is unavailable (HTTP {status_code}): {error}. Retry later."
                    ) from error
            raise InputError(f"{self._url} cannot be read: {error}. {hint}") from error


def resolve_source(location: str) -> LocalSource | S3Source:
    """Return the source for a path or s3:// URL. Raise `InputError` if the path does not exist."""
    if location.startswith("s3://"):
        return S3Source(location)
    if not (path := Path(location).expanduser()).exists() or not location:
        raise InputError(f"There is no file or directory {location!r}. Check the path.")
    return LocalSource(path)
