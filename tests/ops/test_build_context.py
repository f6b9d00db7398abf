"""What .dockerignore lets into an image. This needs no container engine."""

from pathlib import Path

from docker.utils.build import exclude_paths
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def list_build_context(root):
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    return exclude_paths(str(root), [line for line in lines if not line.startswith("#")])


def test_the_build_context_holds_every_file_of_the_wheel():
    wheel_files = {file.relative_path for file in WheelBuilder(str(ROOT)).recurse_included_files()}
    assert "infra/label_studio_site/sitecustomize.py" in wheel_files
    build_files = {"pyproject.toml", "constraints.txt", "README.md"}
    assert (wheel_files | build_files) - list_build_context(ROOT) == set()


def test_the_build_context_holds_no_secrets(tmp_path):
    secrets = ["infra/.env", "infra/client.env", "infra/certs/site.key", "flows/.env", ".env"]
    for name in ["infra/services.py", *secrets]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    files = {name for name in list_build_context(tmp_path) if (tmp_path / name).is_file()}
    assert files == {"infra/services.py"}
