"""What the deployments must support: an upgrade, and Prefect's stock process worker."""

import pytest

from flows import control
from tasks.runs.run import Run
from tests import builders
from tests.programs import wait_until

pytestmark = pytest.mark.faults

WORKER_SERVICES = {"cpu": "cpu-worker", "gpu": "training-worker"}


@pytest.mark.ci
def test_provisioning_replaces_the_entry_points_of_an_older_version(compose_stack, server):
    def read_entry_points():
        deployments = server.send_request("POST", "deployments/filter", json={})
        return {deployment["id"]: deployment["entrypoint"] for deployment in deployments}

    expected = read_entry_points()
    for deployment_id, entry_point in expected.items():
        outdated = {"entrypoint": f"flows.definitions.{entry_point.rpartition('.')[2]}"}
        server.send_request("PATCH", f"deployments/{deployment_id}", json=outdated)
    assert not read_entry_points().items() & expected.items()
    assert compose_stack.start_service("provision").wait() == 0
    assert read_entry_points() == expected != {}


@pytest.fixture
def stock_workers(compose_stack):
    """Replaces the project's workers with `prefect worker start`, in the same environment."""
    replica_counts = {name: compose_stack.kill_service(name) for name in WORKER_SERVICES.values()}
    for pool, name in WORKER_SERVICES.items():
        arguments = ["-m", "prefect", "worker", "start", "--pool", pool, "--name", f"stock {pool}"]
        compose_stack.start_service(name, [*compose_stack.services[name]["command"], *arguments])
    yield
    for name, count in replica_counts.items():
        compose_stack.kill_service(name)
        for _ in range(count):
            compose_stack.restart_service(name)


def test_prefects_stock_worker_serves_both_pools(stock_workers, settings, server, idx_directory):
    overrides = ("layers=[{neurons: 2}]", "evaluation.shard_size=1000", "evaluation.eps=[0.1]")
    status = control.train(
        settings, builders.build_config(*overrides), str(idx_directory), wait=False
    )
    run = Run.from_id(settings, status.run_id)
    wait_until(lambda: control.get_run_status(run).state not in control.ACTIVE_STATES, 600)
    assert control.get_run_status(run).state == "completed", control.get_run_status(run).message
    steps = server.list_flow_runs(tags={"all_": [run.id]})
    assert {step.labels["prefect.worker.name"] for step in steps} == {"stock cpu", "stock gpu"}
