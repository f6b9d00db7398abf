"""The S3 implementation of `ObjectStore`, for any service that supports `If-None-Match`."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from interp_core.errors import ServiceError
from tasks.settings import Settings
from tasks.store.object_info import ObjectInfo

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CONFLICT_RETRY_DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
"""Seconds before each retry of a conditional write that received HTTP 409."""


@cache
def _get_client(
    endpoint: str, region: str, profile: str, access_key: str, secret_key: str
) -> S3Client:
    """Return a cached client, because creating one takes longer than a dozen requests.

    An empty argument takes boto3's default, such as an IAM role for the keys. `AWS_PROFILE` is
    not read: it selects the account of the user's data.
    """
    session = botocore.session.Session({"profile": (None, None, None, None)})
    return boto3.Session(botocore_session=session, profile_name=profile or None).client(
        "s3",
        endpoint_url=endpoint or None,
        region_name=region or None,
        aws_access_key_id=access_key or None,
        aws_secret_access_key=secret_key or None,
        config=Config(connect_timeout=5, retries={"mode": "standard"}),
    )


class S3ObjectStore:
    """Stores objects below `prefix` in `bucket`. A failed request raises `ServiceError`."""

    def __init__(self, settings: Settings, bucket: str, prefix: str = "") -> None:
        self._bucket = bucket
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._description = f"bucket {bucket!r} at {settings.s3_endpoint or 'AWS'}"
        with self._translate_errors():
            self._client = _get_client(
                settings.s3_endpoint,
                settings.s3_region,
                settings.s3_profile,
                settings.s3_access_key,
                settings.s3_secret_key.get_secret_value(),
            )

    def get_object(self, key: str) -> bytes | None:
        with self._translate_errors():
            try:
                response = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
            except self._client.exceptions.NoSuchKey:
                return None
            return response["Body"].read()

    def get_local_path(self, key: str) -> None:
        return None

    def fetch_file(self, key: str, download_path: Path) -> Path | None:
        download_path.parent.mkdir(parents=True, exist_ok=True)
        with self._translate_errors():
            try:
                self._client.download_file(self._bucket, self._prefix + key, str(download_path))
            except ClientError as error:
                if error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                    return None
                raise
        return download_path

    def create_object(self, key: str, content: bytes | Path) -> bool:
        with self._translate_errors():
            if isinstance(content, Path):
                self._client.upload_file(str(content), self._bucket, self._prefix + key)
                return True
            try:
                self._put_if_absent(key, content)
            except BotoCoreError, ClientError:
                # After a lost response, the object that made a retry fail may be our own.
                if (stored_content := self.get_object(key)) is None:
                    raise
                return stored_content == content
        return True

    def list_children(self, prefix: str) -> list[str]:
        full_prefix = f"{self._prefix}{prefix}/"
        names = []
        with self._translate_errors():
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=full_prefix, Delimiter="/"):
                names += [item["Prefix"] for item in page.get("CommonPrefixes", ())]
                names += [item["Key"] for item in page.get("Contents", ())]
        return sorted(name.removeprefix(full_prefix).rstrip("/") for name in names)

    def list_objects(self, prefix: str) -> list[ObjectInfo]:
        full_prefix = f"{self._prefix}{prefix}/" if prefix else self._prefix
        with self._translate_errors():
            paginator = self._client.get_paginator("list_objects_v2")
            return sorted(
                ObjectInfo(
                    item["Key"].removeprefix(self._prefix), item["Size"], item["LastModified"]
                )
                for page in paginator.paginate(Bucket=self._bucket, Prefix=full_prefix)
                for item in page.get("Contents", ())
            )

    def delete_objects(self, object_keys: Iterable[str]) -> None:
        with self._translate_errors():
            for key in object_keys:
                self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def create_bucket(self) -> None:
        """Create the bucket, unless these credentials already own it."""
        with self._translate_errors(), suppress(self._client.exceptions.BucketAlreadyOwnedByYou):
            self._client.create_bucket(Bucket=self._bucket)

    def _put_if_absent(self, key: str, content: bytes) -> None:
        """AWS answers concurrent conditional writes with 409, which boto3 does not retry."""
        for delay in (*CONFLICT_RETRY_DELAYS, None):
            try:
                self._client.put_object(
                    Bucket=self._bucket, Key=self._prefix + key, Body=content, IfNoneMatch="*"
                )
                return
            except ClientError as error:
                if delay is None or error.response["ResponseMetadata"]["HTTPStatusCode"] != 409:
                    raise
                time.sleep(delay)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as error:
            if "StorageFull" in str(error) or "QuotaExceeded" in str(error):
                raise ServiceError(
                    f"The store, {self._description}, is full. "
                    "Increase its capacity, or run `interp store clean`."
                ) from error
            raise ServiceError(
                f"The store, {self._description}, cannot be used: {error}. "
                "Start the service, or check INTERP_STORE and the INTERP_S3_* settings "
                "(the store reads INTERP_S3_PROFILE, not AWS_PROFILE)."
            ) from error
