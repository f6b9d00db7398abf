"""Submit and Retry in Prefect's UI, on the SQLite server of `interp up`."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from flows import control
from tasks.datasets.ingestion import create_run
from tasks.runs.review_state import load_review_states
from tests import builders
from tests.programs import wait_until
from tests.stack import annotation_helpers

ONE_CARD = (
    "review.reviewer=label-studio",
    "layers=[{neurons: 1}]",
    "review.rounds=1",
    "pool.name=none",
    "evaluation.shard_size=1000",
)


@pytest.fixture
def prefect_page(browser, settings):
    page = annotation_helpers.open_page(browser)
    annotation_helpers.log_in_to_prefect(page, settings)
    yield page
    page.close()


def test_concurrent_submissions_succeed_without_client_retries(settings, server):
    """Prefect's own SQLite configuration answers about 19 of these 20 with 503."""
    deployment = server.send_request("GET", "deployments/name/train/new-run")
    url = f"{settings.prefect_url}/api/deployments/{deployment['id']}/create_flow_run"
    auth = tuple(settings.prefect_auth.get_secret_value().split(":"))
    state = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
    with httpx.Client(auth=auth, timeout=60) as client, ThreadPoolExecutor(20) as pool:
        responses = list(pool.map(lambda _: client.post(url, json={"state": state}), range(20)))
    assert [response.status_code for response in responses] == [201] * 20
    for response in responses:
        server.send_request("DELETE", f"flow_runs/{response.json()['id']}")


def test_retry_resumes_a_stopped_run_and_a_cancelled_run(
    settings, server, label_studio, prefect_page, idx_directory
):
    run = create_run(settings, builders.build_config(*ONE_CARD), str(idx_directory))
    deployment = server.send_request("GET", "deployments/name/resume/stored-run")
    prefect_page.goto(f"{settings.prefect_url}/deployments/deployment/{deployment['id']}/run")
    prefect_page.get_by_role("textbox", name="run_id").fill(run.id)
    with prefect_page.expect_response("**/create_flow_run") as submission:
        prefect_page.get_by_role("button", name="Submit").click()
    flow_run_id = submission.value.json()["id"]

    def wait_for_state(expected):
        settled = ("Suspended", "Stopped", "Withdrawn", "Completed", "Failed")
        wait_until(lambda: server.get_flow_run_state(flow_run_id).name in settled)
        assert server.get_flow_run_state(flow_run_id).name == expected

    def list_open_tasks():
        return annotation_helpers.list_open_tasks(
            label_studio, run.find_last_event().waiting.project_id
        )

    def answer_only_card(choice):
        (task,) = list_open_tasks()
        annotation_helpers.submit_answer(label_studio, task, choice, "stroke")
        wait_until(lambda: server.get_flow_run_state(flow_run_id).name != "Suspended")

    def press_retry():
        prefect_page.goto(server.get_flow_run_url(flow_run_id))
        prefect_page.get_by_role("button", name="Open menu").first.click()
        prefect_page.get_by_role("menuitem", name="Retry").click()
        with prefect_page.expect_response("**/set_state"):
            prefect_page.get_by_role("alertdialog").get_by_role("button", name="Retry").click()

    wait_for_state("Suspended")
    answer_only_card("reject")
    wait_for_state("Stopped")
    press_retry()
    wait_for_state("Suspended")

    control.cancel_run(run)
    wait_for_state("Withdrawn")
    press_retry()
    wait_for_state("Suspended")

    # The cancellation before the retry must not keep the watcher from restarting a crash.
    crash = {"state": {"type": "CRASHED"}, "force": True}
    server.send_request("POST", f"flow_runs/{flow_run_id}/set_state", json=crash)
    wait_for_state("Suspended")
    answer_only_card("accept")
    wait_for_state("Completed")
    assert control.get_run_status(run).state == "completed"
    assert [verdict.votes[0].choice for verdict in load_review_states(run)[0].verdicts] == [
        "reject",
        "accept",
    ]
