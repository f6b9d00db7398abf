"""Reuse of stored runs, for benchmarks whose training takes hours."""

from interp_core.config import RunConfig
from interp_core.families.auto_config import resolve_auto_config
from tasks.datasets.ingestion import prepare_data
from tasks.runs.records import ModelRecord
from tasks.runs.run import Run, generate_run_id
from tasks.runs.step_specs import FinishModel
from tasks.settings import load_settings


def find_or_create_run(config: RunConfig, source: str) -> Run:
    """Return a stored run with the same training config and data, or create one.

    The code version that started a stored run is not compared.
    """
    settings = load_settings()
    data = prepare_data(settings, source, config)
    config = resolve_auto_config(config, data)
    for run in Run.list_runs(settings):
        stored_config = run.config.model_copy(
            update={"evaluation": config.evaluation, "data": config.data}
        )
        if stored_config == config and run.record.source == data.name:
            return run
    return Run.create_in_store(settings, generate_run_id(), config, data)


def compute_training_minutes(run: Run) -> float:
    """Return the minutes from the creation of `run` to its finished model."""
    finished_at = run.read_record(FinishModel().record_name, ModelRecord).body.at
    return (finished_at - run.record.at).total_seconds() / 60
