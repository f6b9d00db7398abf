"""Installs Label Studio in a Python environment of its own: its dependencies conflict with
Prefect's.

Usage: `python -m infra.label_studio_env DIRECTORY`.
"""

import hashlib
import logging
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from interp_core.errors import ServiceError

REQUIREMENTS_FILE = Path(__file__).with_name("label_studio_requirements.txt")
"""Label Studio and all its dependencies, pinned. `make label-studio-pins` rewrites it."""
PYTHON = "python3.14"
"""The interpreter for which every pinned package with compiled code has a wheel."""
SOURCE_ONLY_PACKAGES = (
    "attr",
    "django-ranged-fileresponse",
    "drf-flex-fields",
    "drf-generators",
    "ordered-set",
)
"""Pure Python, and published without a wheel. All others must be wheels, so nothing is compiled."""

log = logging.getLogger("interp")


def install_label_studio(directory: Path) -> Path:
    """Make the environment in `directory` match `REQUIREMENTS_FILE`, unless it already does.

    Returns:
        The path of the `label-studio` executable.

    Raises:
        ServiceError: `PYTHON` is not on PATH, or a package could not be installed.
    """
    digest = hashlib.sha256(REQUIREMENTS_FILE.read_bytes()).hexdigest()
    marker_file = directory / "requirements.sha256"
    if not marker_file.exists() or marker_file.read_text() != digest:
        python = shutil.which(PYTHON, path=Path(sys.executable).parent) or shutil.which(PYTHON)
        if not python:
            raise ServiceError(
                f"Label Studio needs {PYTHON} on PATH. Install that, or set "
                "INTERP_LABEL_STUDIO_BIN to a Label Studio that is installed."
            )
        log.info("Installing Label Studio in %s (once; 0.8 GB on disk)", directory)
        marker_file.unlink(missing_ok=True)
        _run_uv("venv", "--allow-existing", "--no-project", f"--python={python}", str(directory))
        # `sync` does not resolve, so numpy may be newer than Label Studio's OpenCV declares.
        # The numpy that it declares has no wheel for PYTHON.
        _run_uv(
            *("pip", "sync", f"--python={directory / 'bin' / 'python'}", "--only-binary=:all:"),
            *(f"--no-binary={name}" for name in SOURCE_ONLY_PACKAGES),
            *("--build-constraints", REQUIREMENTS_FILE.as_uri(), str(REQUIREMENTS_FILE)),
        )
        marker_file.write_text(digest)
    return directory / "bin" / "label-studio"


def _run_uv(*arguments: str) -> None:
    result = subprocess.run([find_uv_bin(), "--quiet", *arguments], capture_output=True, text=True)
    if result.returncode:
        raise ServiceError(
            f"Label Studio could not be installed: {result.stderr.strip()[-600:]}\n"
            "Try again; behind a package mirror, set UV_DEFAULT_INDEX to its URL. "
            "Or set INTERP_LABEL_STUDIO_BIN to a Label Studio that is installed."
        )


if __name__ == "__main__":
    install_label_studio(Path(sys.argv[1]))
