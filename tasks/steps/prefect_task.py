"""Steps as Prefect tasks."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from tasks.runs.run import Run
from tasks.runs.step_specs import Step, execute_and_commit_step
from tasks.settings import load_settings


# Prefect's cache is disabled: the store records which steps are complete, and outlives that cache.
@task(task_run_name="{step}", cache_policy=NO_CACHE, persist_result=False)
def perform_step(run_id: str, step: Step) -> None:
    execute_and_commit_step(Run.from_id(load_settings(), run_id), step)
