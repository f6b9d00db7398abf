"""A reviewed run through the project's own images. `make images` runs this."""

import json
import os
import ssl

import httpx
import pytest

from flows import control
from tasks.runs.review_state import load_review_states
from tasks.runs.run import Run
from tasks.settings import load_settings
from tests.ops.containers import ENGINES, ContainerStack
from tests.programs import wait_until
from tests.stack import annotation_helpers

pytestmark = pytest.mark.images

TINY_RUN = (
    "layers=[{neurons: 1}]",
    "review.rounds=1",
    "training.epochs=2",
    "evaluation.shard_size=1000",
    "evaluation.budget={steps: 2, auto_pgd_steps: 2, queries: 2}",
)


@pytest.fixture(scope="module")
def container_stack():
    engine = ENGINES[os.environ["CONTAINER_ENGINE"]]()
    names = ("BASE_IMAGE", "CPU_TORCH_INDEX")
    build_arguments = {name: os.environ[name] for name in names if os.environ.get(name)}
    with ContainerStack(engine, **build_arguments) as stack:
        stack.create_containers()
        stack.start_all_services()
        yield stack


def exec_interp(stack, *arguments):
    result = stack.run_command("cpu-worker", ["interp", *arguments, "--json"])
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def test_the_projects_services_run_in_containers_as_a_non_root_user(container_stack):
    assert container_stack.services.keys() - container_stack.containers.keys() == {
        "postgres",
        "minio",
        "proxy",
    }
    for name in container_stack.containers:
        assert container_stack.run_command(name, ["id", "-u"]).stdout == "10001\n"


def test_the_doctor_passes_and_prefect_serves_its_ui(container_stack):
    assert exec_interp(container_stack, "doctor")["healthy"]
    page = httpx.get(
        f"https://{container_stack.public_host}:4443/",
        verify=ssl.create_default_context(cafile=container_stack.ca_file),
        follow_redirects=True,
    )
    assert "<title>Prefect" in page.text


def test_a_run_goes_through_review_to_its_report(container_stack, browser, monkeypatch):
    container_stack.configure_client(monkeypatch)
    options = ["--data=mnist-sample", "--reviewer=label-studio", "--no-wait"]
    options += [f"--set={override}" for override in TINY_RUN]
    run_id = exec_interp(container_stack, "train", "demo", *options)["run_id"]
    run = Run.from_id(load_settings(), run_id)

    wait_until(lambda: control.get_run_status(run).state != "running", 600)
    status = control.get_run_status(run)
    assert status.state == "waiting_for_review", status.message
    invitation_url = exec_interp(container_stack, "reviewers")["invitation_url"]
    page = annotation_helpers.sign_up_reviewer(browser, invitation_url, "reviewer@example.org")
    page.goto(status.review.url)
    annotation_helpers.answer_card_on_page(page, "diagonal stroke")

    wait_until(lambda: control.get_run_status(run).state not in control.ACTIVE_STATES, 600)
    status = exec_interp(container_stack, "status", run_id)
    assert status["state"] == "completed", status["message"]
    assert load_review_states(run)[0].concepts[0].votes[0].by == "reviewer@example.org"
    report = container_stack.run_command("cpu-worker", ["cat", status["report"]]).stdout
    assert "diagonal stroke" in report
