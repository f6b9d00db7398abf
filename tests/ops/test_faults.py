"""Under every injected fault no verdict is lost, no card comes twice, and the model is identical.

FAULT_SEED seeds the timing and duration of outages, and which service fails at which stage.
"""

import os
import random
import signal
import time

import pytest
from minio import MinioAdmin
from minio.credentials.providers import StaticProvider

from flows import control
from review.label_studio.project import connect_to_label_studio
from tasks.runs.records import RoundRecord
from tasks.runs.reviews import get_label_studio_credentials
from tests.ops.reviewed_run import FIRST_ROUND_RECORD, ReviewedRun
from tests.programs import invoke_json, wait_until
from tests.stack import annotation_helpers

pytestmark = pytest.mark.faults

STAGES = ("training", "import", "review", "evaluation")
SERVICES = ("prefect", "label-studio", "minio", "watcher")
WORKERS = ("cpu-worker", "training-worker")
_cached_fault_free_result = []


@pytest.fixture
def rng(request):
    return random.Random(f"{os.environ.get('FAULT_SEED', 0)} {request.node.name}")


@pytest.fixture
def expected(settings, idx_directory):
    if not _cached_fault_free_result:
        _cached_fault_free_result.append(
            ReviewedRun(settings, idx_directory).verify_and_get_result()
        )
    return _cached_fault_free_result[0]


@pytest.fixture
def reviewed_run(expected, settings, idx_directory):
    return ReviewedRun(settings, idx_directory)


def crash_services(stack, *names, seconds=0):
    replicas = {name: stack.kill_service(name) for name in names}
    time.sleep(seconds)
    for name, count in replicas.items():
        for _ in range(count):
            stack.restart_service(name)


def inject_outages(stack, reviewed_run, services, rng, seconds=(3, 10)):
    for stage, service in zip(STAGES, services, strict=True):
        reviewed_run.wait_for_stage(stage)
        if stage == "review":
            reviewed_run.review_enabled.set()
        crash_services(stack, service, seconds=rng.uniform(*seconds))


@pytest.mark.ci
def test_each_service_goes_down_at_one_stage(compose_stack, reviewed_run, expected, rng):
    inject_outages(compose_stack, reviewed_run, rng.sample(SERVICES, 4), rng)
    assert reviewed_run.verify_and_get_result() == expected


@pytest.mark.long
@pytest.mark.parametrize("service", SERVICES)
def test_one_service_goes_down_at_every_stage(compose_stack, reviewed_run, expected, rng, service):
    inject_outages(compose_stack, reviewed_run, [service] * 4, rng)
    assert reviewed_run.verify_and_get_result() == expected


@pytest.mark.long
def test_prefect_is_down_for_longer_than_its_clients_retry(compose_stack, reviewed_run, expected):
    reviewed_run.wait_for_stage("training")
    crash_services(compose_stack, "prefect", seconds=130)
    for name in WORKERS:  # they exit, and compose would restart them
        for replica in list(compose_stack.replicas[name]):
            if replica.poll() is not None:
                compose_stack.replicas[name].remove(replica)
                compose_stack.start_service(name)
    assert reviewed_run.verify_and_get_result() == expected


@pytest.mark.ci
def test_workers_are_killed_with_their_processes_at_every_stage(
    compose_stack, reviewed_run, expected, rng
):
    resume_count = compose_stack.read_log("training-worker").count("Going on from step")
    for stage, names in (
        ("training", WORKERS),
        ("import", WORKERS[:1]),
        ("evaluation", WORKERS[1:]),
    ):
        reviewed_run.wait_for_stage(stage)
        time.sleep(rng.uniform(0, 0.05))
        crash_services(compose_stack, *names)
    assert reviewed_run.verify_and_get_result() == expected
    assert compose_stack.read_log("training-worker").count("Going on from step") == resume_count + 1
    assert sum(child.state.is_crashed() for child in reviewed_run.list_children()) >= 2


def test_a_terminated_worker_saves_a_checkpoint(compose_stack, reviewed_run, expected):
    reviewed_run.wait_for_stage("training")
    resume_count = compose_stack.read_log("training-worker").count("Going on from step")
    for worker in compose_stack.replicas["training-worker"]:
        worker.terminate()
    assert [worker.wait(40) for worker in compose_stack.replicas["training-worker"]] == [0, 0]
    crash_services(compose_stack, "training-worker")
    assert reviewed_run.verify_and_get_result() == expected
    assert compose_stack.read_log("training-worker").count("Going on from step") == resume_count + 1


def test_two_workers_take_one_step_and_verdicts_arrive_before_the_suspension(
    compose_stack, reviewed_run, expected, server
):
    (first,) = wait_until(lambda: reviewed_run.list_children("RUNNING"))
    second = server.submit_flow_run(
        "step/training", reviewed_run.run.id, step=first.parameters["step"]
    )
    wait_until(lambda: len(compose_stack.list_flow_processes("training-worker")) == 2)
    reviewed_run.wait_for_stage("import")
    compose_stack.send_signal("prefect", signal.SIGSTOP)
    try:
        reviewed_run.review_enabled.set()
        wait_until(lambda: len(reviewed_run.submitted_choices) == 3, 20)
        time.sleep(0.5)
    finally:
        compose_stack.send_signal("prefect", signal.SIGCONT)
    assert reviewed_run.verify_and_get_result() == expected
    assert server.get_flow_run_state(second).type == "COMPLETED"
    shards = [child for child in reviewed_run.list_children() if "Certify" in child.name]
    assert len({child.labels["prefect.worker.name"] for child in shards}) == 2


def test_a_full_store_is_retried_and_a_corrupt_object_is_reported(
    compose_stack, reviewed_run, expected
):
    root = compose_stack.get_variables("minio")
    admin = MinioAdmin(
        endpoint=reviewed_run.settings.s3_endpoint.removeprefix("http://"),
        credentials=StaticProvider(root["MINIO_ROOT_USER"], root["MINIO_ROOT_PASSWORD"]),
        secure=False,
    )
    reviewed_run.wait_for_stage("training")
    admin.bucket_quota_set("interp", 1)
    try:
        (failed_step, *_) = wait_until(lambda: reviewed_run.list_children("FAILED"))
    finally:
        admin.bucket_quota_set("interp", 0)
    assert "is full" in failed_step.state.message

    reviewed_run.wait_for_stage("review")
    objects = reviewed_run.run.store.objects
    record = reviewed_run.run.read_record(FIRST_ROUND_RECORD, RoundRecord)
    key = f"{record.attempt_prefix}/model.safetensors"
    original = objects.get_object(key)

    def replace_object(content):
        objects.delete_objects([key])
        objects.create_object(key, content)

    replace_object(original[:-1] + bytes([original[-1] ^ 1]))
    status = reviewed_run.wait_until_finished()
    assert (status.state, key in status.message) == ("failed", True)
    assert [child.state_name for child in reviewed_run.list_children()].count("Refused") == 1
    assert key in invoke_json("store", "check", exits=1)["damaged"][0]
    replace_object(original)
    control.resume_run(reviewed_run.run, wait=False)
    assert reviewed_run.verify_and_get_result() == expected


def test_cancelling_in_prefect_stops_the_children_and_closes_the_cards(
    compose_stack, reviewed_run, expected, server
):
    from prefect.states import Cancelling

    def cancel_in_prefect():
        with server.open_sdk_client() as client:
            client.set_flow_run_state(reviewed_run.run.find_last_event().flow_run_id, Cancelling())
        wait_until(lambda: reviewed_run.get_state_name() == "Withdrawn")
        wait_until(lambda: not any(compose_stack.list_flow_processes(name) for name in WORKERS))
        assert not reviewed_run.list_children("SCHEDULED", "PENDING", "RUNNING")
        assert reviewed_run.run.find_last_event().state == "cancelled"

    reviewed_run.wait_for_stage("training")
    cancel_in_prefect()
    control.resume_run(reviewed_run.run, wait=False)
    reviewed_run.wait_for_stage("review")
    project = control.get_run_status(reviewed_run.run).review.project_id
    cancel_in_prefect()
    with connect_to_label_studio(*get_label_studio_credentials(reviewed_run.settings)) as client:
        assert not annotation_helpers.list_open_tasks(client, project)
    control.resume_run(reviewed_run.run, wait=False)
    assert reviewed_run.verify_and_get_result() == expected


def test_a_run_resumes_after_prefects_database_is_lost(compose_stack, reviewed_run, expected):
    reviewed_run.wait_for_stage("review")
    compose_stack.kill_service("prefect")
    compose_stack.execute_sql("DROP DATABASE prefect WITH (FORCE)")
    reviewed_run.review_enabled.set()
    assert compose_stack.start_service("databases").wait() == 0
    compose_stack.restart_service("prefect")
    assert "no longer knows" in invoke_json("status", reviewed_run.run.id)["message"]
    invoke_json("resume", reviewed_run.run.id, "--no-wait")
    assert reviewed_run.verify_and_get_result() == expected
