"""Access control, schedules, scale and diagnostics, on the services of the compose file."""

import ssl
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

import httpx
import pytest
from botocore.exceptions import ClientError
from dotenv import dotenv_values

from flows import control
from review.label_studio.project import connect_to_label_studio
from tasks.datasets.ingestion import create_run
from tasks.runs.records import RoundRecord
from tasks.runs.review_state import load_review_states
from tasks.runs.reviews import get_label_studio_credentials
from tasks.runs.run import Run, generate_run_id
from tasks.runs.step_specs import TrainRound, execute_and_commit_step
from tasks.store.s3 import S3ObjectStore
from tests import builders
from tests.processes import list_listening_addresses
from tests.programs import invoke_json, run_interp, wait_until
from tests.stack import annotation_helpers

pytestmark = pytest.mark.faults

ONE_CARD = (
    "review.reviewer=label-studio",
    "layers=[{neurons: 1}]",
    "review.rounds=1",
    "pool.name=none",
)


@pytest.mark.ci
def test_a_reviewer_joins_and_answers_through_the_proxy_and_is_removed(
    compose_stack, settings, browser, idx_directory
):
    client_variables = dict(dotenv_values(compose_stack.directory / "client.env"))
    client_variables |= dict.fromkeys(
        ("SSL_CERT_FILE", "AWS_CA_BUNDLE"), str(compose_stack.ca_file)
    )
    assert run_interp("doctor", env=client_variables)["healthy"]
    changes = [f"--set={change}" for change in ONE_CARD]
    run_id = run_interp(
        "train", builders.TINY, "--data", idx_directory, *changes, "--no-wait", env=client_variables
    )["run_id"]
    run, invitation = Run.from_id(settings, run_id), invoke_json("reviewers")["invitation_url"]
    url = wait_until(lambda: control.get_run_status(run).review.url)
    public = f"https://{compose_stack.public_host}:8443/"
    assert all(link.startswith(public) for link in (url, invitation))

    annotation_helpers.sign_up_reviewer(
        browser, invitation, "reviewer@example.org", "a long password 1"
    ).close()
    page = annotation_helpers.open_page(browser)
    page.goto(url)
    page.fill("input[name=email]", "reviewer@example.org")
    page.fill("input[name=password]", "a long password 1")
    page.get_by_role("button", name="Log in").click()
    annotation_helpers.answer_card_on_page(page, "stroke")
    wait_until(lambda: control.get_run_status(run).state == "completed")
    assert load_review_states(run)[0].concepts[0].votes[0].by == "reviewer@example.org"

    report_url = control.get_run_status(run).report_url
    assert report_url == f"https://{compose_stack.public_host}:5443/runs/{run_id}"
    assert page.request.get(report_url).status == 401
    user, password = client_variables["INTERP_REPORT_AUTH"].split(":")
    report = annotation_helpers.open_page(browser, {"username": user, "password": password})
    report.goto(report_url)
    assert "reviewer@example.org accepted 1" in report.inner_text("#sign-off")

    tasks = f"{public}api/tasks?project={url.split('/')[4]}"
    assert page.request.get(tasks).ok
    after = invoke_json("reviewers", "--remove", "reviewer@example.org")
    assert "reviewer@example.org" not in after["reviewers"]
    assert after["invitation_url"] != invitation
    assert not page.request.get(tasks).ok


@pytest.mark.ci
def test_anonymous_requests_fail_and_the_workers_key_is_limited_to_one_bucket(
    compose_stack, settings
):
    tls_client = httpx.Client(verify=ssl.create_default_context(cafile=compose_stack.ca_file))
    direct = (settings.prefect_url, settings.label_studio_url, settings.s3_endpoint)
    for prefect, studio, minio in (
        direct,
        [f"https://{compose_stack.public_host}:{p}" for p in (4443, 8443, 9443)],
    ):
        assert tls_client.post(f"{prefect}/api/flows/filter").status_code == 401
        assert tls_client.get(f"{studio}/api/projects").status_code == 401
        assert tls_client.get(f"{minio}/interp").status_code == 403
    with pytest.raises(ClientError, match="AccessDenied"):
        S3ObjectStore(settings, "other")._client.create_bucket(Bucket="other")
    listening = list_listening_addresses(
        process for name in compose_stack.replicas for process in compose_stack.list_processes(name)
    )
    assert {address.is_loopback for address in listening} == {True}


@pytest.mark.ci
def test_schedules_train_and_evaluate_changed_data_and_survive_provisioning(
    compose_stack, settings, server
):
    from prefect.client.schemas.schedules import IntervalSchedule

    def add_table(row_count):
        Path("t.csv").write_text(
            "a,y\n" + "".join(f"{n},{n % 50 > 25}\n" for n in range(row_count))
        )
        invoke_json("data", "add", "t.csv", "--name", "weekly")

    @contextmanager
    def create_schedule(name, parameters):
        """Yield a function that lets the schedule fire once. It is paused otherwise, because runs
        would pile up on a machine that takes longer for one than the interval."""
        deployment = server.send_request("GET", f"deployments/name/{name}")["id"]
        interval = IntervalSchedule(interval=timedelta(seconds=20)).model_dump(mode="json")
        route = f"deployments/{deployment}/schedules"
        schedule = {"schedule": interval, "parameters": parameters, "active": False}
        (created,) = server.send_request("POST", route, json=[schedule])
        schedule_route = f"{route}/{created['id']}"

        def count_started_runs():
            filters = {
                "deployment_id": {"any_": [deployment]},
                "state": {"type": {"not_any_": ["SCHEDULED"]}},
            }
            return len(server.list_flow_runs(**filters))

        def fire_schedule():
            previous_count = count_started_runs()
            server.send_request("PATCH", schedule_route, json={"active": True})
            wait_until(lambda: count_started_runs() > previous_count)
            server.send_request("PATCH", schedule_route, json={"active": False})

        try:
            yield fire_schedule
            assert compose_stack.start_service("provision").wait() == 0
            assert [schedule["id"] for schedule in server.send_request("GET", route)] == [
                created["id"]
            ]
        finally:
            server.send_request("DELETE", schedule_route)

    def has_evaluation(row_count):
        artifacts = server.send_request("POST", "artifacts/filter", json={"sort": "CREATED_DESC"})
        return f"on {row_count - 50 + 10} test samples" in str(artifacts)

    def is_completed():
        return ("weekly", "completed") in [
            (r["name"], r["state"]) for r in invoke_json("runs")["runs"]
        ]

    add_table(50)
    overrides = [
        "name=weekly",
        "evaluation.budget={steps: 2, auto_pgd_steps: 2, queries: 2}",
    ]
    parameters = {"preset": "table", "data": "weekly", "reviewer": "none", "changes": overrides}
    with create_schedule("train/new-run", parameters) as fire_schedule:
        fire_schedule()
        wait_until(is_completed)
    wait_until(lambda: not control.list_active_run_ids(settings))
    parameters = {"run_id": "latest:weekly", "data": "weekly"}
    with create_schedule("evaluate/finished-run", parameters) as fire_schedule:
        for row_count in (70, 90):
            add_table(row_count)
            fire_schedule()
            wait_until(partial(has_evaluation, row_count))


@pytest.mark.ci
def test_data_at_an_s3_address_is_read_with_the_users_own_settings(settings, idx_directory):
    objects = S3ObjectStore(settings, "interp", "inbox")
    for path in idx_directory.iterdir():
        objects.create_object(f"digits/{path.name}", path)
    objects.create_object("digits-old/train-images-idx3-ubyte", b"another directory")
    aws_variables = {
        "AWS_ENDPOINT_URL": settings.s3_endpoint,
        "AWS_ACCESS_KEY_ID": settings.s3_access_key,
        "AWS_SECRET_ACCESS_KEY": settings.s3_secret_key.get_secret_value(),
    }
    added = run_interp(
        "data", "add", "s3://interp/inbox/digits", "--name", "remote", env=aws_variables
    )
    assert added["id"] == invoke_json("data", "add", idx_directory, "--name", "local")["id"]
    failure = run_interp("inspect", "s3://interp/inbox/digits-old/", env=aws_variables, exits=2)
    assert "s3://interp/inbox/digits-old/train-images" in failure["error"]
    objects.delete_objects(entry.key for entry in objects.list_objects(""))


@pytest.mark.long
def test_fifty_suspended_runs_hold_no_process_and_all_resume(
    compose_stack, settings, server, idx_directory
):
    first = create_run(settings, builders.build_config(*ONE_CARD), str(idx_directory))
    execute_and_commit_step(first, step := TrainRound(layer=0, number=0))
    trained = first.read_record(step.record_name, RoundRecord)
    runs = [
        first,
        *(
            Run.create_in_store(settings, generate_run_id(), first.config, first.data)
            for _ in range(49)
        ),
    ]
    for run in runs:
        run.store.commit_record(
            run.build_key(step.record_name), trained.body, trained.read_files(*trained.checksums)
        )
        control.resume_run(run, wait=False)
    wait_until(
        lambda: len(server.list_tagged_flow_runs(state={"name": {"any_": ["Suspended"]}})) == 50,
        400,
    )
    wait_until(lambda: not compose_stack.list_flow_processes("cpu-worker"), 30)
    with connect_to_label_studio(*get_label_studio_credentials(settings)) as client:
        for run in runs:
            (task,) = annotation_helpers.list_open_tasks(
                client, run.find_last_event().waiting.project_id
            )
            annotation_helpers.submit_answer(client, task, "reject")
    wait_until(lambda: all(run.find_last_event().state == "stopped" for run in runs), 400)

    cleaned = invoke_json("store", "clean", *(f"--run={run.id}" for run in runs))
    assert len(cleaned["runs"]) == len(cleaned["projects"]) == 50


@pytest.mark.ci
def test_the_doctor_reports_a_wrong_token_and_a_paused_pool(server, monkeypatch):
    monkeypatch.setenv("INTERP_LABEL_STUDIO_TOKEN", "0" * 40)
    server.send_request("PATCH", "work_pools/gpu", json={"is_paused": True})
    try:
        checks = invoke_json("doctor", exits=1)["checks"]
    finally:
        server.send_request("PATCH", "work_pools/gpu", json={"is_paused": False})
    failed = {check["name"]: check["detail"] for check in checks if not check["passed"]}
    assert failed.keys() == {"pool gpu", "label studio"}
    assert "INTERP_LABEL_STUDIO_TOKEN" in failed["label studio"]
