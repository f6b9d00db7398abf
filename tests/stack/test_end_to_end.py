import json
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

import interp_core
from flows import control
from flows.orchestration.client import PrefectApiClient
from tasks.runs.run import Run
from tasks.store.s3 import S3ObjectStore
from tests.builders import TINY
from tests.processes import list_grandchildren
from tests.programs import run_interp, wait_until
from tests.stack import annotation_helpers
from tests.stack.annotation_helpers import list_artifacts

REVIEWER_EMAIL = "reviewer@example.org"
NAME_WITH_MARKUP = "<b>edge</b> $card"


def start_run(settings, idx_directory, *options):
    options = [
        "--data",
        idx_directory,
        "--reviewer",
        "label-studio",
        "--no-wait",
        "--pool",
        "none",
        *options,
    ]
    return Run.from_id(settings, run_interp("train", TINY, *options)["run_id"])


def wait_until_suspended(run, server, *, answered_count):
    """Wait until the run is suspended with more than `answered_count` cards; return its status."""

    def poll_status():
        status = control.get_run_status(run)
        assert status.state in control.ACTIVE_STATES, status.message
        has_new_cards = (
            status.state == "waiting_for_review" and status.review.cards > answered_count
        )
        return (
            has_new_cards
            and server.get_sdk_state(run.find_last_event().flow_run_id).name == "Suspended"
            and status
        )

    return wait_until(poll_status)


def wait_until_finished(run):
    wait_until(lambda: control.get_run_status(run).state not in control.ACTIVE_STATES, 240)
    return control.get_run_status(run)


def open_report_from_prefect(browser, settings, server, run):
    """Follow the link in the flow run's artifacts, with the auditors' login."""
    user, password = settings.report_auth.get_secret_value().split(":")
    page = annotation_helpers.open_page(browser, {"username": user, "password": password})
    annotation_helpers.log_in_to_prefect(page, settings)
    page.goto(server.get_flow_run_url(run.find_last_event().flow_run_id))
    page.get_by_role("tab", name="Artifacts").click()
    link = page.get_by_role("link", name="Open the report", exact=True).first
    link.click()  # The artifact's tile takes this click, and opens the artifact's own page.
    page.wait_for_url("**/artifacts/artifact/**")
    link.click()
    page.wait_for_url(f"{settings.report_url}/**")
    assert httpx.get(page.url).status_code == 401
    return page


def list_flow_processes(settings):
    supervisor = psutil.Process(int((settings.stack_directory / "workers.pid").read_text()))
    return [process for worker in supervisor.children() for process in list_grandchildren(worker)]


def test_run_resumes_automatically_after_review_in_a_browser(
    stack, settings, server, browser, idx_directory
):
    run = start_run(settings, idx_directory, "--set", "layers.1.neurons=2")
    page = annotation_helpers.sign_up_reviewer(browser, stack["invitation_url"], REVIEWER_EMAIL)
    answered_count = 0
    for names in ([NAME_WITH_MARKUP, None, "stroke"], ["blob"], ["corner", "loop"]):
        status = wait_until_suspended(run, server, answered_count=answered_count)
        wait_until(lambda: not list_flow_processes(settings), 30)
        assert status.review.cards == answered_count + len(names)
        page.goto(status.review.url)
        for name in names:
            annotation_helpers.answer_card_on_page(page, name)
        answered_count += len(names)

    status = wait_until_finished(run)
    assert (status.state, status.review.accepted) == ("completed", 5), status.message
    run_interp("export", run.id, "out")
    concepts = json.loads(Path("out/concepts.json").read_text())["concepts"]
    assert [
        (concept["name"], concept["card"]["layer"], concept["card"]["round"])
        for concept in concepts
    ] == [
        (NAME_WITH_MARKUP, 0, 0),
        ("stroke", 0, 0),
        ("blob", 0, 1),
        ("corner", 1, 0),
        ("loop", 1, 0),
    ]
    sources = {(concept["source"], concept["votes"][0]["by"]) for concept in concepts}
    assert sources == {("label-studio", REVIEWER_EMAIL)}

    assert {"layer-1", "layer-2", "models", "evaluations"} <= set(
        S3ObjectStore(settings, "interp").list_children(f"runs/{run.id}")
    )
    assert not (settings.home / "store").exists()
    steps = server.list_flow_runs(tags={"all_": [run.id]})
    assert sorted(step.work_pool_name for step in steps) == ["cpu"] + ["gpu"] * 7
    wait_until(lambda: server.get_sdk_state(run.find_last_event().flow_run_id).is_completed())
    artifact_keys = [artifact["key"] for artifact in list_artifacts(server, run.id)]
    assert sorted(artifact_keys) == [
        f"{kind}-{run.id}" for kind in ("progress", "report", "results", "review")
    ]

    report = open_report_from_prefect(browser, settings, server, run)
    assert report.url == status.report_url
    assert f"{REVIEWER_EMAIL} accepted 5" in report.inner_text("#sign-off")
    report.goto(stack["report_url"])
    report.locator(f"a[href='runs/{run.id}']").click()
    assert f"1. {NAME_WITH_MARKUP}" in report.inner_text("body")
    assert f"Accepted by {REVIEWER_EMAIL}" in report.inner_text("body")


def test_run_is_cancelled_resumed_and_stopped(settings, server, label_studio, idx_directory):
    run = start_run(settings, idx_directory, "--set", "review.rounds=1")
    project_id = wait_until_suspended(run, server, answered_count=0).review.project_id
    annotation_helpers.submit_answer(
        label_studio, annotation_helpers.list_open_tasks(label_studio, project_id)[0], "reject"
    )
    assert run_interp("cancel", run.id)["state"] == "cancelled"
    assert server.get_sdk_state(run.find_last_event().flow_run_id).is_cancelled()
    assert not annotation_helpers.list_open_tasks(label_studio, project_id)

    run_interp("resume", run.id, "--no-wait")
    wait_until_suspended(run, server, answered_count=0)
    remaining_tasks = annotation_helpers.list_open_tasks(label_studio, project_id)
    assert len(remaining_tasks) == 2
    for task in remaining_tasks:
        annotation_helpers.submit_answer(label_studio, task, "reject")
    status = wait_until_finished(run)
    assert status.state == "stopped"
    assert "Nothing in layer 1 was accepted" in status.message


def test_run_from_the_deployment_form_can_be_evaluated_again(settings, server):
    overrides = ["layers=[{neurons: 4}]", "training.epochs=2", "evaluation.shard_size=1000"]
    budget = "evaluation.budget={steps: 2, auto_pgd_steps: 2, queries: 2}"
    parameters = {"preset": "demo", "data": "mnist-sample", "reviewer": "none"}
    existing_ids = {status["run_id"] for status in run_interp("runs")["runs"]}
    with server.open_sdk_client() as client:
        flow_run = client.create_flow_run_from_deployment(
            client.read_deployment_by_name("train/new-run").id,
            parameters=parameters | {"changes": [*overrides, budget]},
        )
    wait_until(lambda: server.get_sdk_state(str(flow_run.id)).is_final())
    (new_run,) = (
        status for status in run_interp("runs")["runs"] if status["run_id"] not in existing_ids
    )
    assert (new_run["name"], new_run["state"]) == ("demo", "completed")

    evaluation = run_interp("evaluate", new_run["run_id"], "--eps", "0")
    assert evaluation["robustness"][0]["attacked"] == new_run["accuracy"]
    engineer_login = tuple(settings.prefect_auth.get_secret_value().split(":"))
    report = httpx.get(evaluation["report_url"], auth=engineer_login)
    assert report.content == Path(evaluation["report"]).read_bytes()

    wait_until(lambda: len(list_artifacts(server, f"results-{new_run['run_id']}")) == 2)
    repeat_id = server.submit_flow_run("evaluate/finished-run", new_run["run_id"], eps=[0])
    assert "Reused the stored figures" in server.wait_until_finished(repeat_id)
    newest_first = list_artifacts(server, f"results-{new_run['run_id']}")
    assert ["Reused" in artifact["data"] for artifact in newest_first] == [True, False, False]


def test_run_recovers_after_the_whole_stack_is_killed(settings, idx_directory):
    run = start_run(settings, idx_directory)
    wait_until(lambda: "Train layer 1" in run.find_last_event().message)
    for group in ("workers", "servers"):
        supervisor = psutil.Process(int((settings.stack_directory / f"{group}.pid").read_text()))
        for process in (supervisor, *supervisor.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    run_interp("up")
    assert wait_until_suspended(run, PrefectApiClient(settings), answered_count=0).review.cards == 3
    run_interp("cancel", run.id)  # leave no active run in the shared stack


def test_prototypes_are_reviewed_in_a_browser(stack, settings, server, browser):
    Path("t.csv").write_text("a,b\n" + "".join(f"{row},{'xy'[row > 20]}\n" for row in range(40)))
    overrides = ["prototypes.per_class=2", "training.epochs=5", "evaluation.budget.queries=2"]
    options = [
        "--data",
        "t.csv",
        "--reviewer",
        "label-studio",
        *(f"--set={override}" for override in overrides),
    ]
    run = Run.from_id(
        settings, run_interp("train", "table-prototypes", *options, "--no-wait")["run_id"]
    )
    page = annotation_helpers.sign_up_reviewer(
        browser, stack["invitation_url"], "prototypes@example.org"
    )
    page.goto(wait_until_suspended(run, server, answered_count=0).review.url)
    assert page.get_by_text("Can you name this kind of case").inner_text()
    for name in ("small", None, "large", "huge"):
        annotation_helpers.answer_card_on_page(page, name)
    assert wait_until_finished(run).state == "completed"
    run_interp("export", run.id, "out")
    assert interp_core.load_model("out").concept_names == ("small", "large", "huge")
