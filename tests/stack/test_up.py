import stat
from pathlib import Path

import httpx
import psutil
from dotenv import dotenv_values

from tests.processes import list_listening_addresses
from tests.programs import run_interp


def test_a_second_up_describes_the_same_stack(stack):
    assert run_interp("up") | {"variables": stack["variables"]} == stack


def test_a_port_in_use_is_rejected(settings, tmp_path):
    other_home = {"INTERP_HOME": str(tmp_path / "other")}
    failure = run_interp("up", "--prefect-port", settings.prefect_port, env=other_home, exits=2)
    assert "--prefect-port" in failure["error"]


def test_everything_listens_on_loopback_and_requires_credentials(stack, settings):
    supervisor = psutil.Process(int((settings.stack_directory / "servers.pid").read_text()))
    addresses = list_listening_addresses(supervisor.children(recursive=True))
    assert len(addresses) >= 3
    assert all(address.is_loopback for address in addresses)
    assert httpx.post(f"{stack['prefect_url']}/api/flows/filter").status_code == 401
    assert httpx.get(f"{stack['label_studio_url']}/api/projects").status_code == 401
    assert httpx.get(f"{stack['minio_url']}/interp").status_code == 403


def test_secrets_are_private_and_in_no_log(stack):
    assert stat.S_IMODE(Path(stack["env_file"]).stat().st_mode) == 0o600
    variables = dotenv_values(stack["env_file"])
    names = ("LABEL_STUDIO_TOKEN", "LABEL_STUDIO_PASSWORD", "PREFECT_AUTH", "S3_SECRET_KEY")
    names += ("REPORT_AUTH",)
    logs = "".join(path.read_text() for path in Path(stack["logs"]).iterdir())
    assert "spawned" in logs
    assert not [name for name in names if variables[f"INTERP_{name}"] in logs]
