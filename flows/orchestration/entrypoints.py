"""Prefect flow entry points. Prefect builds its run forms from their signatures and docstrings."""

from collections.abc import Callable
from typing import Any, Literal
from uuid import UUID

from prefect import flow, get_client, get_run_logger
from prefect.client.schemas import State
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from flows import pipeline
from flows.orchestration import artifacts
from flows.orchestration.client import derive_run_id
from flows.orchestration.notifications import check_notification_config
from flows.orchestration.runner import (
    OUTAGE_FAILURE_STATE,
    PERMANENT_FAILURE_STATE,
    PrefectRunner,
    retry_with_backoff,
)
from interp_core.config import ReviewerName
from interp_core.config_file import Preset, load_config
from interp_core.errors import InterpError, is_outage
from tasks.runs.audits import Audit
from tasks.runs.evaluations import Evaluation, resolve_run_reference
from tasks.runs.records import Event
from tasks.runs.run import Run, open_store
from tasks.runs.step_specs import Step
from tasks.settings import load_settings
from tasks.steps.prefect_task import perform_step
from tasks.store import keys


@flow(name="train", persist_result=False)
def train_model(
    preset: Preset = "mnist",
    data: str = "",
    target: str = "",
    group: str = "",
    reviewer: Literal["preset", ReviewerName] = "preset",
    eps: float = -1,
    seed: int = 0,
    changes: list[str] = [],  # noqa: B006  # The form renders a list better than an optional list.
) -> State[Any] | None:
    """Train a network, wait for review, then certify and attack it.

    Args:
        preset: The architecture and training settings. For a first run use demo, with
            mnist-sample as data.
        data: A name from `interp data add`, an s3:// URL, or mnist-sample (5,000 images, already
            installed). Leave empty to download the preset's dataset.
        target: For a table at an s3:// URL, the column to predict; by default the last.
        group: For such a table, a column (a patient id, for example) whose groups of rows are
            never divided between splits.
        reviewer: label-studio waits for human review, api waits for `interp verdict`, simulated
            uses the simulated reviewer, and none accepts every concept unreviewed; the report
            states which was used. preset means label-studio for neurons and none for prototypes.
        eps: The perturbation radius to train against, per pixel on a scale from 0 to 1, or -1
            for the preset's.
        seed: The random seed. The same seed, data and verdicts give the same model.
        changes: Config overrides, one per item, such as review.rounds=2 or training.epochs=8.
    """
    with get_client(sync_client=True) as sdk_client:
        current_flow_run = sdk_client.read_flow_run(UUID(flow_run.id))
        run_id = derive_run_id(current_flow_run)
        settings = load_settings()
        sdk_client.update_flow_run(current_flow_run.id, name=f"{preset} {run_id}")
    form_values = {
        "review.reviewer": "" if reviewer == "preset" else reviewer,
        "data.target": target,
        "data.group": group,
    }
    overrides = [f"{key}={value}" for key, value in form_values.items() if value]
    overrides.append(f"seed={seed}")

    def create_run_if_missing() -> None:
        if open_store(settings).has_record(keys.build_run_key(run_id, keys.RUN_RECORD)):
            return
        from tasks.datasets.ingestion import create_run

        config = load_config(preset, [*overrides, *changes], eps=None if eps == -1 else eps)
        check_notification_config(settings, config.review)
        for line in create_run(settings, config, data, run_id=run_id).data.account.format_lines():
            get_run_logger().info("%s", line)

    return _run_to_state(create_run_if_missing) or _execute_run(run_id)


@flow(name="update", persist_result=False)
def update_model(data: str, parent: str = "latest", append: bool = False) -> State[Any] | None:
    """Refit a finished model on new data, keeping its accepted concepts and its splits.

    Args:
        data: A name from `interp data add` or an s3:// URL, resolved when the flow runs. If it
            changes nothing, or an update with it already exists, no run is started.
        parent: An id from `interp runs`; latest, for the newest finished model; or latest:NAME,
            for the newest one of the preset or config named NAME.
        append: Whether the data adds to the parent's samples, instead of replacing them.
    """
    with get_client(sync_client=True) as sdk_client:
        current_flow_run = sdk_client.read_flow_run(UUID(flow_run.id))
        run_id = derive_run_id(current_flow_run)
        settings = load_settings()
        sdk_client.update_flow_run(current_flow_run.id, name=f"update {run_id}")

    def create_run_if_missing() -> State[Any] | None:
        if open_store(settings).has_record(keys.build_run_key(run_id, keys.RUN_RECORD)):
            return None
        from tasks.operations.update import find_or_create_updated_run

        parent_run = resolve_run_reference(settings, parent)
        run = find_or_create_updated_run(parent_run, data, append=append, run_id=run_id)
        if run.id == run_id:
            return None
        return Completed(name="Unchanged", message=f"Run {run.id} already has this data.")

    return _run_to_state(create_run_if_missing) or _execute_run(run_id)


@flow(name="resume", flow_run_name="{run_id}", persist_result=False)
def resume_run(run_id: str) -> State[Any] | None:
    """Resume a stored run from its last completed step. The CLI starts its runs with this flow.

    Args:
        run_id: An id from `interp runs`. A run that stopped because nothing was accepted gets
            more rounds.
    """
    return _execute_run(run_id)


@flow(name="evaluate", flow_run_name="evaluate {run_id}", persist_result=False)
def evaluate_model(
    run_id: str = "latest",
    data: str = "",
    eps: list[float] = [],  # noqa: B006
    baselines: bool = False,
    changes: list[str] = [],  # noqa: B006
) -> State[Any] | None:
    """Certify and attack a finished model, in parallel on the available workers.

    Args:
        run_id: An id from `interp runs`; latest, for the newest finished model; or latest:NAME,
            for the newest one of the preset or config named NAME.
        data: Leave empty for the run's test split. Otherwise a name from `interp data add` or an
            s3:// URL, resolved when the flow runs. Samples used in training are excluded.
        eps: Perturbation radii, per pixel on a scale from 0 to 1. Leave empty for the run's.
        baselines: Also train and evaluate the baseline networks of Pan and Zhang (2021) or
            Huai et al. (2022).
        changes: Config overrides, one per item, such as evaluation.budget.restarts=5.
    """

    def evaluate_and_publish() -> State[Any] | None:
        run = resolve_run_reference(load_settings(), run_id)
        evaluation = pipeline.prepare_evaluation(
            run, eps=eps, baselines=baselines, overrides=changes, data=data
        )
        computed_at = evaluation.find_completion_time()
        pipeline.run_evaluation(PrefectRunner(run, records_events=False), evaluation)
        if computed_at is None:
            artifacts.publish_results(evaluation)
            return None
        note = (
            f"Reused the stored figures of {computed_at:%Y-%m-%d %H:%M} UTC: the model, the data "
            "and the settings are unchanged, so nothing was measured again."
        )
        get_run_logger().info("%s", note)
        artifacts.publish_results(evaluation, note=f"**{note}**")
        return Completed(name="Reused", message=note)

    return _run_to_state(evaluate_and_publish)


@flow(name="audit", flow_run_name="audit {run_id} {pairs}-{budget}-{seed}", persist_result=False)
def audit_concepts(
    run_id: str, pairs: int = 20, budget: int = 400, seed: int = 0
) -> State[Any] | None:
    """Run a blind test of a model's concept names in Label Studio, and add it to the report.

    Args:
        run_id: An id from `interp runs`.
        pairs: The number of image pairs per concept.
        budget: The maximum total number of pairs. If it does not cover every concept, a random
            sample of concepts is tested. If it is less than pairs, one concept gets all of it.
        seed: The random seed. A different seed starts a new audit with different images.
    """

    def audit_and_publish() -> None:
        run = Run.from_id(load_settings(), run_id)
        requested_audit = Audit.from_request(run, pairs=pairs, budget=budget, seed=seed)
        pipeline.run_audit(PrefectRunner(run, records_events=False), requested_audit)
        artifacts.publish_audit_findings(requested_audit)

    return _run_to_state(audit_and_publish)


@flow(name="step", persist_result=False)
def execute_step(run_id: str, step: Step) -> State[Any] | None:
    """Execute one step of a run. The other flows start this one; do not start it manually."""
    try:
        perform_step(run_id, step)
    except Exception as error:
        if isinstance(error, InterpError) or is_outage(error):
            return Failed(
                name=OUTAGE_FAILURE_STATE if is_outage(error) else PERMANENT_FAILURE_STATE,
                message=str(error),
            )
        raise
    return None


def _run_to_state(operation: Callable[[], State[Any] | None]) -> State[Any] | None:
    """Run `operation`, retrying during outages. An InterpError gives a Failed state at once."""
    try:
        return retry_with_backoff(operation)
    except InterpError as error:
        return Failed(message=str(error))


def _execute_run(run_id: str) -> State[Any] | None:
    def execute_and_publish() -> State[Any] | None:
        run = Run.from_id(load_settings(), run_id)
        runner = PrefectRunner(run)
        last_event = run.find_last_event()
        start_event = runner.attach_driver(Event(state="running", message="Starting"))
        if last_event is None or last_event.flow_run_id != start_event.flow_run_id:
            pipeline.reopen_run(run, start_event)
        elif last_event.state in ("stopped", "cancelled") and runner.was_retried_after(last_event):
            # A retry keeps the flow run's id, and `reopen_run` drops an event that repeats the id.
            pipeline.reopen_run(run, Event(state="running", message="Retried in Prefect"))
            run.append_event(start_event)
        pipeline.run_pipeline(runner)
        match run.find_last_event():
            case Event(state="stopped", message=message):
                return Failed(name="Stopped", message=message)
            case Event(state="cancelled"):
                return Cancelled()
        artifacts.publish_results(Evaluation(run, run.config.evaluation))
        return None

    return _run_to_state(execute_and_publish)
