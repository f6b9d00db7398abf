"""Provisions the bucket and its user, work pools, deployments and the automation. Idempotent."""

from urllib.parse import urlsplit

from minio import MinioAdmin
from minio.credentials.providers import StaticProvider

from flows.orchestration.deployments import register_deployments
from tasks.settings import Settings, load_settings
from tasks.store.object_store import MINIO_BUCKET
from tasks.store.s3 import S3ObjectStore

BUCKET_POLICY = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Action": ["s3:ListBucket", "s3:GetBucketLocation"],
            "Resource": [f"arn:aws:s3:::{MINIO_BUCKET}"],
        },
        {
            "Effect": "Allow",
            "Action": [
                "s3:GetObject",
                "s3:PutObject",
                "s3:DeleteObject",
                "s3:AbortMultipartUpload",
            ],
            "Resource": [f"arn:aws:s3:::{MINIO_BUCKET}/*"],
        },
    ],
}


def provision_bucket(settings: Settings) -> None:
    """Create the MinIO bucket, and a user for the workers that is limited to its objects."""
    user, password = settings.minio_root_user, settings.minio_root_password
    root_settings = settings.model_copy(update={"s3_access_key": user, "s3_secret_key": password})
    S3ObjectStore(root_settings, MINIO_BUCKET).create_bucket()
    address = urlsplit(settings.s3_endpoint)
    admin = MinioAdmin(
        endpoint=address.netloc,
        credentials=StaticProvider(user, password.get_secret_value()),
        secure=address.scheme == "https",
    )
    admin.policy_add(MINIO_BUCKET, policy=BUCKET_POLICY)
    admin.user_add(settings.s3_access_key, settings.s3_secret_key.get_secret_value())
    admin.policy_set(MINIO_BUCKET, user=settings.s3_access_key)


if __name__ == "__main__":
    if (loaded_settings := load_settings()).store == "minio":
        provision_bucket(loaded_settings)
    register_deployments(loaded_settings)
