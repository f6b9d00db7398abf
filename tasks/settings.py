"""Settings, by precedence: `INTERP_*` variables, `.env`, then the env file of `interp up`."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from interp_core.errors import InputError

DEFAULT_REPORT_PORT = 4300
Port = Annotated[int, Field(ge=1, le=65535)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="INTERP_",
        env_ignore_empty=True,
        env_file_encoding="utf-8-sig",
        extra="ignore",
        frozen=True,
    )

    home: Path = Path("~/.interp-pipeline")
    store: str = "folder"
    s3_endpoint: str = ""
    s3_region: str = ""
    s3_profile: str = ""
    """The AWS profile of the store. `AWS_PROFILE` applies only to data at s3:// URLs."""
    s3_access_key: str = ""
    s3_secret_key: SecretStr = SecretStr("")

    prefect_url: str = ""
    prefect_auth: SecretStr = SecretStr("")
    label_studio_url: str = ""
    label_studio_token: SecretStr = SecretStr("")
    report_url: str = ""
    report_auth: SecretStr = SecretStr("")
    """The auditors' login to the report server, as USER:PASSWORD."""

    # The URLs for browsers, if they differ from the URLs that this process uses.
    prefect_public_url: str = ""
    label_studio_public_url: str = ""
    report_public_url: str = ""

    checkpoint_seconds: float = Field(default=60, gt=0)
    silence_seconds: float = Field(default=120, ge=40)
    """The heartbeat timeout of a flow run. Heartbeats are sent every 30 seconds."""

    # Used only by the services.
    bind_address: str = "127.0.0.1"
    requires_gpu: bool = False
    alive_file: Path | None = None
    postgres_host: str = ""
    postgres_port: Port = 5432
    postgres_password: SecretStr = SecretStr("")
    prefect_db_password: SecretStr = SecretStr("")
    label_studio_db_password: SecretStr = SecretStr("")
    minio_root_user: str = ""
    minio_root_password: SecretStr = SecretStr("")
    prefect_port: Port = 4200
    label_studio_port: Port = 8080
    minio_port: Port = 9000
    report_port: Port | None = None
    """If it is None, `interp up` picks one and keeps it."""
    label_studio_bin: str = ""
    label_studio_password: SecretStr = SecretStr("")
    minio_bin: str = "minio"
    training_slots: int = Field(default=1, ge=1)

    @field_validator("home")
    @classmethod
    def _resolve_home(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    @field_validator("store")
    @classmethod
    def _validate_store(cls, store: str) -> str:
        if not re.fullmatch(r"folder|minio|s3://[^/\s]+(/.*)?", store):
            raise ValueError(f"got {store!r}; use folder, minio or s3://BUCKET/PREFIX")
        return store

    @field_validator("s3_region")
    @classmethod
    def _validate_region(cls, region: str) -> str:
        if not re.fullmatch(r"([A-Za-z0-9]+(-[A-Za-z0-9]+)*)?", region):
            raise ValueError(f"got {region!r}; use a region name such as eu-west-1")
        return region

    @field_validator(
        "prefect_url",
        "label_studio_url",
        "s3_endpoint",
        "prefect_public_url",
        "label_studio_public_url",
        "report_url",
        "report_public_url",
    )
    @classmethod
    def _normalise_url(cls, url: str) -> str:
        if url and not re.match(r"https?://[^/\s]", url):
            raise ValueError("use a URL that starts with http:// or https://")
        return url.rstrip("/").removesuffix("/api")

    @property
    def prefect_browser_url(self) -> str:
        return self.prefect_public_url or self.prefect_url

    @property
    def label_studio_browser_url(self) -> str:
        return self.label_studio_public_url or self.label_studio_url

    @property
    def report_browser_url(self) -> str:
        return self.report_public_url or self.report_url

    @property
    def stack_directory(self) -> Path:
        return self.home / "stack"

    @property
    def env_file(self) -> Path:
        """The stack's URLs and secrets, written by `interp up` and deleted by `interp down`."""
        return self.stack_directory / "stack.env"


def load_settings() -> Settings:
    """Load the settings. Raise `InputError` if a variable is invalid or `.env` is not UTF-8."""
    try:
        return Settings(_env_file=(Settings(_env_file=".env").env_file, ".env"))
    except ValidationError as error:
        first_error = error.errors()[0]
        variable = f"INTERP_{str(first_error['loc'][0]).upper()}"
        reason = first_error["msg"].removeprefix("Value error, ")
        raise InputError(f"{variable} is invalid: {reason}.") from None
    except UnicodeError as error:
        raise InputError("The .env file is not UTF-8 text. Save it as UTF-8.") from error
