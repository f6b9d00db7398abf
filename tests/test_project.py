import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests import programs

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        (
            "interp_core.config_file, tasks.runs.records, review.verdicts, "
            "review.label_studio.reviewer, flows.orchestration.entrypoints, "
            "flows.orchestration.watcher, flows.control, infra.report_server",
            {"torch"},
        ),
        (
            "tasks.store.record_store, tasks.store.s3, tasks.runs.run, interp_cli.main",
            {"torch", "prefect"},
        ),
    ],
)
def test_light_modules_stay_light(modules, unwanted):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pydantic" in loaded
    assert not unwanted & set(loaded)


def test_the_wheel_runs_the_demo_beside_a_users_own_tasks_py(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT]
    subprocess.run(build, check=True)
    venv.create("env")
    install = [sys.executable, "-m", "pip", "--python", "env", "install", "--no-deps", "--no-index"]
    subprocess.run([*install, *Path("dist").iterdir()], check=True)
    # This lends the dependencies. It does not lend the checkout, which a .pth file of theirs names.
    packages = next(Path("env").glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    Path("tasks.py").write_text("raise SystemExit('the wrong tasks')")

    status = programs.run_interp("demo", program=tmp_path / "env/bin/interp")
    assert (status["state"], status["review"]["reviewer"]) == ("completed", "simulated")
    assert status["accuracy"] > 0.9
    assert status["robustness"][1]["certified"] > 0.75
    assert "Simulated review" in Path(status["report"]).read_text()
