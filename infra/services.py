"""The command and environment of every service. `python -m infra.services NAME` execs one."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from flows.orchestration.client import build_client_environment
from tasks.settings import Settings, load_settings

LABEL_STUDIO_USER = "owner@interp.localhost"
LABEL_STUDIO_SITE = Path(__file__).with_name("label_studio_site")


@dataclass(frozen=True)
class ServiceSpec:
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    inherits_settings: bool = False
    """Whether it receives the INTERP_* variables, which hold secrets. False for third parties."""


def _build_prefect_spec(settings: Settings) -> ServiceSpec:
    address = ["--host", settings.bind_address, "--port", str(settings.prefect_port)]
    environment = build_client_environment(settings) | {
        "PREFECT_SERVER_API_AUTH_STRING": settings.prefect_auth.get_secret_value(),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default Prefect unpacks its UI into its own package, which may be read-only or shared.
        "PREFECT_UI_STATIC_DIRECTORY": str(settings.home / "prefect" / "ui"),
        "PREFECT_SERVER_UI_API_URL": "/api",  # so the UI works under any address
    }
    if settings.postgres_host:
        password = quote(settings.prefect_db_password.get_secret_value(), safe="")
        database = f"{settings.postgres_host}:{settings.postgres_port}/prefect"
        environment["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = (
            f"postgresql+asyncpg://prefect:{password}@{database}"
        )
    module = "prefect" if settings.postgres_host else "infra.prefect_sqlite"
    return ServiceSpec([sys.executable, "-m", module, "server", "start", *address], environment)


def _build_module_spec(settings: Settings, *arguments: str) -> ServiceSpec:
    environment = build_client_environment(settings) | {
        "PREFECT_WORKER_QUERY_SECONDS": "0.5",
        "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30",
    }
    return ServiceSpec([sys.executable, "-m", *arguments], environment, inherits_settings=True)


def _build_label_studio_spec(settings: Settings) -> ServiceSpec:
    variables = {
        "BASE_DATA_DIR": str(settings.home / "label-studio"),
        "USERNAME": LABEL_STUDIO_USER,
        "PASSWORD": settings.label_studio_password.get_secret_value(),
        "USER_TOKEN": settings.label_studio_token.get_secret_value(),
        "ENABLE_LEGACY_API_TOKEN": "true",
        "DISABLE_SIGNUP_WITHOUT_LINK": "true",
        "TASK_LOCK_TTL": "600",
        "COLLECT_ANALYTICS": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
        "LATEST_VERSION_CHECK": "false",
        "FEATURE_FLAGS_OFFLINE": "true",
    }
    if public_url := settings.label_studio_public_url:
        origin = "{0.scheme}://{0.netloc}".format(urlsplit(public_url))
        is_secure = str(int(public_url.startswith("https:")))
        variables |= {
            "HOST": public_url,
            "CSRF_TRUSTED_ORIGINS": origin,
            "SESSION_COOKIE_SECURE": is_secure,
        }
    if settings.postgres_host:
        variables |= {
            "DJANGO_DB": "default",
            "POSTGRE_HOST": settings.postgres_host,
            "POSTGRE_PORT": str(settings.postgres_port),
            "POSTGRE_NAME": "label_studio",
            "POSTGRE_USER": "label_studio",
            "POSTGRE_PASSWORD": settings.label_studio_db_password.get_secret_value(),
        }
    address = ["--internal-host", settings.bind_address, "--port", str(settings.label_studio_port)]
    return ServiceSpec(
        [settings.label_studio_bin, "start", "--no-browser", *address],
        {f"LABEL_STUDIO_{name}": value for name, value in variables.items()}
        | {"PYTHONPATH": str(LABEL_STUDIO_SITE), "DJANGO_SETTINGS_MODULE": "review_settings"},
    )


def _build_minio_spec(settings: Settings) -> ServiceSpec:
    address = ["--address", f"{settings.bind_address}:{settings.minio_port}"]
    environment = {
        "MINIO_ROOT_USER": settings.minio_root_user,
        "MINIO_ROOT_PASSWORD": settings.minio_root_password.get_secret_value(),
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    directories = [
        str(settings.home / "minio"),
        "--certs-dir",
        str(settings.stack_directory / "certs"),
    ]
    return ServiceSpec(
        [settings.minio_bin, "server", *directories, *address, "--quiet"], environment
    )


SERVICES: dict[str, Callable[[Settings], ServiceSpec]] = {
    "prefect": _build_prefect_spec,
    "label-studio": _build_label_studio_spec,
    "minio": _build_minio_spec,
    "cpu-worker": lambda settings: _build_module_spec(
        settings, "flows.orchestration.worker", "cpu"
    ),
    "gpu-worker": lambda settings: _build_module_spec(
        settings, "flows.orchestration.worker", "gpu"
    ),
    "watcher": lambda settings: _build_module_spec(settings, "flows.orchestration.watcher"),
    "reports": lambda settings: _build_module_spec(settings, "infra.report_server"),
    "provision": lambda settings: _build_module_spec(settings, "infra.provision"),
}


def build_environment(spec: ServiceSpec) -> dict[str, str]:
    """Return `spec.environment` on top of this process's environment.

    Variables that could point the service at another Prefect, Label Studio or MinIO are dropped.
    """
    dropped: tuple[str, ...] = ("PREFECT_", "LABEL_STUDIO_", "MINIO_")
    if not spec.inherits_settings:
        dropped += ("INTERP_",)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return inherited | {"DO_NOT_TRACK": "1", "PYTHONUNBUFFERED": "1"} | spec.environment


if __name__ == "__main__":
    service = SERVICES[sys.argv[1]](load_settings())
    # Extra arguments replace the default ones, for maintenance that needs the service's variables.
    arguments = sys.argv[2:] or service.command[1:]
    os.execvpe(service.command[0], [service.command[0], *arguments], build_environment(service))
