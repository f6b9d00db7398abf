"""The compose files as docker-compose reads them. This needs no engine and no service."""

import re
import stat
import subprocess
from pathlib import Path

import pytest
from dotenv import dotenv_values

from infra.new_secrets import SECRETS, write_env_files
from tasks.settings import Settings
from tests.ops.native import INFRA, load_compose_config

ALL_PROFILES = ("--profile", "gpu", "--profile", "tls")


@pytest.fixture
def services(tmp_path):
    write_env_files(tmp_path)
    return load_compose_config(tmp_path / ".env", *ALL_PROFILES)["services"]


def test_services_are_pinned_checked_restarted_and_on_loopback(services):
    for name, service in services.items():
        assert re.search(r":\D*\d", service["image"]), name
        is_long_running = name not in ("databases", "provision")
        assert service["restart"] == ("unless-stopped" if is_long_running else "on-failure")
        assert ("healthcheck" in service) == is_long_running
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}
        assert "container_name" not in service
        setting_names = [key for key in service["environment"] if key.startswith("INTERP_")]
        assert {
            key.removeprefix("INTERP_").lower() for key in setting_names
        } <= Settings.model_fields.keys()
    (device,) = services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]
    assert not {"INTERP_LABEL_STUDIO_TOKEN", "INTERP_MINIO_ROOT_PASSWORD"} & {
        *services["gpu-worker"]["environment"]
    }


def test_every_build_target_ends_with_a_non_root_user(services):
    stages = dict(
        re.findall(
            r"^FROM \S+ AS (\S+)\n(.*?)(?=^FROM|\Z)",
            (INFRA / "Dockerfile").read_text(),
            re.M | re.S,
        )
    )
    targets = {service["build"]["target"] for service in services.values() if "build" in service}
    assert targets == {"cpu", "cuda", "label-studio"}
    assert all(
        re.findall(r"^USER (\S+)", stages[target], re.M)[-1:] == ["10001"] for target in targets
    )


def test_build_arguments_are_passed_only_when_they_are_set(services, tmp_path):
    assert "args" not in services["label-studio"]["build"]  # an empty BASE_IMAGE would fail
    with Path(".env").open("a") as file:
        file.write("BASE_IMAGE=example/python:3.14\n")
    services = load_compose_config(tmp_path / ".env", *ALL_PROFILES)["services"]
    arguments = [service["build"]["args"] for service in services.values() if "build" in service]
    assert arguments == [{"BASE_IMAGE": "example/python:3.14"}] * 3


def test_postgres_has_more_shared_memory_than_dockers_default(services):
    assert int(services["postgres"]["shm_size"]) > 64 * 2**20


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(tmp_path, name):
    write_env_files(tmp_path)
    Path(".env").write_text(re.sub(f"INTERP_{name}=.*", "", Path(".env").read_text()))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        load_compose_config(tmp_path / ".env")
    assert f"INTERP_{name}".encode() in failure.value.stderr


def test_secrets_are_private_kept_and_reach_a_remote_worker(tmp_path):
    write_env_files(tmp_path)
    first = dotenv_values(".env")
    Path(".env").write_text(
        Path(".env").read_text() + "# mine\nCOMPOSE_PROFILES=gpu\n", newline="\r\n"
    )
    write_env_files(tmp_path, "review.example.org")
    assert first.items() <= (second := dotenv_values(".env")).items()
    assert second["COMPOSE_PROFILES"] == "gpu,tls"
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in (".env", "client.env")} == {0o600}

    worker = load_compose_config(
        tmp_path / "client.env", *ALL_PROFILES, file="compose.worker.yaml"
    )["services"]["gpu-worker"]
    assert worker["environment"]["INTERP_PREFECT_URL"] == "https://review.example.org:4443"
    assert worker["environment"]["INTERP_S3_SECRET_KEY"] == first["INTERP_S3_SECRET_KEY"]
    assert first["INTERP_MINIO_ROOT_PASSWORD"] not in Path("client.env").read_text()


def test_region_and_empty_keys_reach_every_service_that_uses_the_store(tmp_path):
    Path(".env").write_text(
        "INTERP_STORE=s3://b\nINTERP_S3_ENDPOINT=\nINTERP_S3_REGION=eu-west-1\n"
    )
    write_env_files(tmp_path)
    configs = [
        load_compose_config(tmp_path / ".env", *ALL_PROFILES),
        load_compose_config(tmp_path / "client.env", *ALL_PROFILES, file="compose.worker.yaml"),
    ]
    names = ("REGION", "ENDPOINT", "ACCESS_KEY", "SECRET_KEY")
    assert [
        [service["environment"][f"INTERP_S3_{name}"] for name in names]
        for config in configs
        for service in config["services"].values()
        if "INTERP_STORE" in service["environment"]
    ] == [["eu-west-1", "", "", ""]] * 8
