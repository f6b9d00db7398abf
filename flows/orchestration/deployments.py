"""Idempotent registration of the work pools, the deployments and the heartbeat automation."""

from contextlib import suppress
from typing import Any

from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.workers.process import ProcessWorker

from flows.orchestration import entrypoints
from flows.orchestration.client import DEPLOYMENT_TAG, PrefectApiClient
from flows.orchestration.recovery import build_heartbeat_automation
from tasks.settings import Settings, load_settings

WORK_POOLS = {
    "cpu": "Top-level flows, which dispatch and wait, and lightweight steps.",
    "gpu": "Training, attacks and certificates. A worker with no GPU uses its CPU.",
}
DEPLOYMENTS = (
    (entrypoints.train_model, "new-run", "cpu"),
    (entrypoints.update_model, "finished-run", "cpu"),
    (entrypoints.resume_run, "stored-run", "cpu"),
    (entrypoints.evaluate_model, "finished-run", "cpu"),
    (entrypoints.audit_concepts, "finished-run", "cpu"),
    (entrypoints.execute_step, "training", "gpu"),
    (entrypoints.execute_step, "evaluation", "gpu"),
    (entrypoints.execute_step, "paperwork", "cpu"),
)


def register_deployments(settings: Settings) -> None:
    """Create or update the work pools, the automation and the deployments on the Prefect server.

    Settings added to a deployment in the UI, such as a schedule, are preserved.

    Raises:
        ServiceError: The server is unavailable.
    """
    job_template = ProcessWorker.get_default_base_job_template()
    with PrefectApiClient(settings).open_sdk_client() as sdk_client:
        existing_pools = {pool.name for pool in sdk_client.read_work_pools()}
        for name in WORK_POOLS.keys() - existing_pools:
            with suppress(ObjectAlreadyExists):  # A worker also creates its pool.
                sdk_client.create_work_pool(
                    WorkPoolCreate(
                        name=name,
                        type="process",
                        description=WORK_POOLS[name],
                        base_job_template=job_template,
                    )
                )
        automation = build_heartbeat_automation(settings)
        if automations := sdk_client.read_automations_by_name(automation.name):
            sdk_client.update_automation(automations[0].id, automation)
        else:
            sdk_client.create_automation(automation)
        for flow, name, pool_name in DEPLOYMENTS:
            fields: dict[str, Any] = {
                "description": (flow.description or "").partition("\n")[0],
                "work_pool_name": pool_name,
                "entrypoint": f"{flow.fn.__module__}.{flow.fn.__name__}",
                "parameter_openapi_schema": flow.parameters.model_dump_for_openapi(),
            }
            try:
                deployment = sdk_client.read_deployment_by_name(f"{flow.name}/{name}")
            except ObjectNotFound:
                sdk_client.create_deployment(
                    sdk_client.create_flow(flow), name, tags=[DEPLOYMENT_TAG, flow.name], **fields
                )
            else:
                tags = sorted({*deployment.tags, DEPLOYMENT_TAG, flow.name})
                sdk_client.update_deployment(deployment.id, DeploymentUpdate(tags=tags, **fields))


if __name__ == "__main__":
    register_deployments(load_settings())
