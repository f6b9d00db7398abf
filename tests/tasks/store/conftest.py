import os
import secrets
import subprocess

import httpx
import pytest

from tasks.settings import Settings
from tasks.store.s3 import S3ObjectStore
from tests import programs


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The S3 settings of a real MinIO that has a bucket named `bucket`."""
    (port,) = programs.find_free_ports(1)
    secret = secrets.token_hex(16)
    root = tmp_path_factory.mktemp("minio")
    url = f"http://127.0.0.1:{port}"
    command = [programs.require_minio(), "server", root / "data", "--certs-dir", root / "certs"]
    variables = {"ROOT_USER": "tests", "ROOT_PASSWORD": secret, "UPDATE": "off", "BROWSER": "off"}

    def is_ready():
        try:
            return httpx.get(f"{url}/minio/health/cluster").is_success
        except httpx.HTTPError:
            return False

    with subprocess.Popen(
        [*command, "--address", f"127.0.0.1:{port}", "--quiet"],
        env=os.environ | {f"MINIO_{name}": value for name, value in variables.items()},
    ) as server:
        try:
            programs.wait_until(is_ready, 60)
            access = {"s3_endpoint": url, "s3_access_key": "tests", "s3_secret_key": secret}
            S3ObjectStore(Settings(**access), "bucket").create_bucket()
            yield access
        finally:
            server.terminate()
