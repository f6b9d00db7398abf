"""The URLs, ports and secrets of the local stack, and the files that store them."""

import shutil
import socket
from pathlib import Path

from dotenv import dotenv_values, set_key
from pydantic import SecretStr

from infra import label_studio_env
from infra.new_secrets import generate_secrets
from interp_core.errors import InputError
from tasks.settings import DEFAULT_REPORT_PORT, Settings


def get_ports(settings: Settings) -> dict[str, int]:
    """Return the port of every server in the stack, by service name."""
    ports = {"prefect": settings.prefect_port, "label_studio": settings.label_studio_port}
    ports |= {"report": settings.report_port} if settings.report_port else {}
    return ports | ({"minio": settings.minio_port} if settings.store == "minio" else {})


def check_ports(settings: Settings) -> None:
    """Raise InputError if a port is in use, or is given twice.

    Label Studio would silently bind the next free port, which would break every link.
    """
    ports = get_ports(settings)
    for name, port in ports.items():
        if not _is_port_free(settings, port) or list(ports.values()).count(port) > 1:
            option = f"--{name.replace('_', '-')}-port"
            raise InputError(f"Port {port} is in use. Choose another with {option}.")


def assign_report_port(settings: Settings) -> Settings:
    """Return `settings` with a `report_port`, and store that port, so that links stay valid.

    Unless one is set, it is the stored one. A stack's first is the default if Prefect has its
    default port too; otherwise, as for a second stack on one machine, it is any free port.
    """
    path = settings.stack_directory / "report.port"
    port = settings.report_port or (int(path.read_text()) if path.exists() else None)
    if port is None:
        has_default_ports = settings.prefect_port == Settings.model_fields["prefect_port"].default
        port = DEFAULT_REPORT_PORT
        if not (has_default_ports and _is_port_free(settings, port)):
            with socket.create_server((settings.bind_address, 0)) as server:
                port = server.getsockname()[1]
    settings = settings.model_copy(update={"report_port": port})
    check_ports(settings)
    path.write_text(str(port))
    return settings


def resolve_stack_settings(settings: Settings) -> Settings:
    """Return `settings` with the local stack's URLs, secrets and executables.

    Generates the secrets and installs Label Studio, if that has not been done.

    Raises:
        InputError: A variable conflicts with the stack's value, or an executable is missing.
        ServiceError: Label Studio could not be installed.
    """
    url_fields = {
        "prefect": "prefect_url",
        "label_studio": "label_studio_url",
        "minio": "s3_endpoint",
        "report": "report_url",
    }
    host = "127.0.0.1" if settings.bind_address == "0.0.0.0" else settings.bind_address
    values = {
        url_fields[name]: f"http://{host}:{port}" for name, port in get_ports(settings).items()
    }
    values |= _load_or_generate_secrets(
        settings.stack_directory / "secrets.env", with_minio=settings.store == "minio"
    )
    configured = Settings(_env_file=".env")
    for name, value in values.items():
        if _to_plain_text(getattr(configured, name)) not in ("", value):
            raise InputError(
                f"INTERP_{name.upper()} is set, and would override the stack's value. Unset it."
            )
    if settings.store == "minio":
        values["minio_bin"] = _find_executable(
            settings.minio_bin,
            "Install it with `micromamba create -p DIR -c conda-forge minio-server`, "
            "and set INTERP_MINIO_BIN to DIR/bin/minio.",
        )
    values["label_studio_bin"] = _find_executable(
        settings.label_studio_bin
        or str(label_studio_env.install_label_studio(settings.home / "label-studio-env")),
        "Correct INTERP_LABEL_STUDIO_BIN, or unset it to have Label Studio installed.",
    )
    return Settings.model_validate(settings.model_dump() | values)


def to_variables(settings: Settings) -> dict[str, str]:
    """Return `settings` as INTERP_* variables, with the secrets in plain text."""
    return {
        f"INTERP_{name.upper()}": _to_plain_text(value)
        for name, value in settings
        if value is not None
    }


def write_env_file(path: Path, variables: dict[str, str]) -> None:
    """Write `variables` to the dotenv file `path` atomically, with mode 600."""
    temporary_path = path.with_suffix(".tmp")
    temporary_path.unlink(missing_ok=True)
    temporary_path.touch(mode=0o600)
    for name, value in variables.items():
        set_key(
            temporary_path,
            name,
            value,
            quote_mode="never" if _is_safe_unquoted(value) else "always",
        )
    temporary_path.replace(path)


def _load_or_generate_secrets(path: Path, *, with_minio: bool) -> dict[str, str]:
    """Generated only once, because Label Studio and MinIO persist those of their first start."""
    stored = {name: str(value) for name, value in dotenv_values(path).items()}
    generated = {
        name.removeprefix("INTERP_").lower(): value
        for name, value in generate_secrets().items()
        if "DB_" not in name and "POSTGRES" not in name
    }
    if generated.keys() - stored.keys():
        write_env_file(path, stored := generated | stored)
    return {
        name: value
        for name, value in stored.items()
        if with_minio or not name.startswith(("s3_", "minio_"))
    }


def _is_port_free(settings: Settings, port: int) -> bool:
    try:
        socket.create_server((settings.bind_address, port)).close()
    except OSError:
        return False
    return True


def _find_executable(name: str, hint: str) -> str:
    if (path := shutil.which(name)) is None:
        raise InputError(f"The executable {name!r} was not found. {hint}")
    return str(Path(path).absolute())


def _to_plain_text(value: object) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else str(value)


def _is_safe_unquoted(value: str) -> bool:
    return all(character.isalnum() or character in ":/._-" for character in value)
