"""Writes the secrets for docker compose: `python3 -m infra.new_secrets [--host NAME]`.

It needs only the standard library. Existing values are kept, so it may be run again.
"""

import argparse
import os
import re
import secrets
from pathlib import Path

SECRETS = (
    "PREFECT_AUTH",
    "LABEL_STUDIO_TOKEN",
    "S3_ACCESS_KEY",
    "S3_SECRET_KEY",
    "REPORT_AUTH",
    "LABEL_STUDIO_PASSWORD",
    "MINIO_ROOT_USER",
    "MINIO_ROOT_PASSWORD",
    "POSTGRES_PASSWORD",
    "PREFECT_DB_PASSWORD",
    "LABEL_STUDIO_DB_PASSWORD",
)
CLIENT_SECRETS = SECRETS[:5]
S3_KEY_VARIABLES = ("INTERP_S3_ACCESS_KEY", "INTERP_S3_SECRET_KEY")
PORTS = {
    "PREFECT": (4200, 4443),
    "LABEL_STUDIO": (8080, 8443),
    "MINIO": (9000, 9443),
    "REPORT": (4300, 5443),
}
"""Per service: its HTTP port, and its HTTPS port on the proxy."""


def generate_secrets() -> dict[str, str]:
    """Return a new random value for every INTERP_* variable in `SECRETS`."""
    generated = {f"INTERP_{name}": secrets.token_hex(20) for name in SECRETS}
    users = {"INTERP_PREFECT_AUTH": "admin", "INTERP_REPORT_AUTH": "auditor"}
    return generated | {name: f"{user}:{generated[name]}" for name, user in users.items()}


def write_env_files(directory: Path, host: str = "") -> None:
    """Write `.env` for compose, and `client.env` for the CLI and remote workers.

    Args:
        directory: Where both files go. The values of an existing `.env` are kept.
        host: The public host name. If it is given, the TLS proxy is enabled.
    """
    path = directory / ".env"
    text = path.read_text("utf-8-sig") if path.exists() else ""
    existing = dict(
        re.findall(r"^[ \t]*(\w+)[ \t]*=[ \t]*['\"]?(.*?)['\"]?[ \t]*$", text, re.MULTILINE)
    )
    added = {name: value for name, value in generate_secrets().items() if not existing.get(name)}
    if existing.get("INTERP_STORE", "").startswith("s3://"):
        # Only MinIO accepts keys that we generate. Empty keys select the host's IAM role.
        added |= {name: "" for name in S3_KEY_VARIABLES if name in added}
    if host and existing.get("INTERP_PUBLIC_HOST") != host:
        profiles = {*filter(None, existing.get("COMPOSE_PROFILES", "").split(",")), "tls"}
        added |= {"INTERP_PUBLIC_HOST": host, "COMPOSE_PROFILES": ",".join(sorted(profiles))}
        added |= {"INTERP_PROXY_ADDRESS": existing.get("INTERP_PROXY_ADDRESS", "0.0.0.0")}
        for name, (_, https_port) in PORTS.items():
            added[f"INTERP_{name}_PUBLIC_URL"] = f"https://{host}:{https_port}"
    elif existing.get("INTERP_PUBLIC_HOST") and "INTERP_REPORT_PUBLIC_URL" not in existing:
        # The proxy was enabled before there was a report server.
        address = f"{existing['INTERP_PUBLIC_HOST']}:{PORTS['REPORT'][1]}"
        added["INTERP_REPORT_PUBLIC_URL"] = f"https://{address}"
    lines = [line for line in text.splitlines() if line.partition("=")[0].strip() not in added]
    _write_private_file(path, [*lines, *(f"{name}={value}" for name, value in added.items())])

    variables = existing | added

    def get_url(name: str) -> str:
        port = variables.get(f"INTERP_{name}_PORT") or PORTS[name][0]
        address = variables.get("INTERP_BIND_ADDRESS") or "127.0.0.1"
        return variables.get(f"INTERP_{name}_PUBLIC_URL") or f"http://{address}:{port}"

    client_variables = {
        "STORE": variables.get("INTERP_STORE", "minio"),
        "PREFECT_URL": get_url("PREFECT"),
        "LABEL_STUDIO_URL": get_url("LABEL_STUDIO"),
        "REPORT_URL": get_url("REPORT"),
        "S3_ENDPOINT": variables.get("INTERP_S3_ENDPOINT", get_url("MINIO")),
        "S3_REGION": variables.get("INTERP_S3_REGION", ""),
    } | {name: variables[f"INTERP_{name}"] for name in CLIENT_SECRETS}
    _write_private_file(
        directory / "client.env",
        [f"INTERP_{name}={value}" for name, value in client_variables.items()],
    )


def _write_private_file(path: Path, lines: list[str]) -> None:
    """Write atomically, with mode 600."""
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}")
    temporary_path.touch(0o600, exist_ok=False)
    temporary_path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    temporary_path.replace(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="", help="enable the TLS proxy for this host name")
    parser.add_argument("--directory", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    if not re.fullmatch(r"[A-Za-z0-9.-]*", arguments.host):
        parser.error("--host takes a name such as review.example.org, with no https:// or port")
    write_env_files(arguments.directory, arguments.host)
    print(f"Wrote .env and client.env in {arguments.directory}. Keep both secret.")
