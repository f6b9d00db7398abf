"""Start, resume, cancel and evaluate runs: in-process, or through Prefect if it is configured."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from flows import pipeline
from flows.local_runner import LocalRunner
from flows.orchestration.client import PrefectApiClient
from flows.orchestration.notifications import check_notification_config
from flows.pipeline import log
from interp_core.concepts.sign_off import SCRIPT_SOURCE
from interp_core.config import RunConfig
from interp_core.errors import InputError, InterpError, ServiceError
from tasks.operations.open_cards import count_open_cards
from tasks.operations.revoke import create_revoked_run, find_or_create_refitted_run
from tasks.runs.records import Event
from tasks.runs.reviews import advance_review, check_reviewer, find_pending_round, refresh_sign_off
from tasks.runs.run import Run
from tasks.runs.status import (
    Status,
    build_run_status,
    describe_current_process,
    find_live_process,
    get_current_event,
)
from tasks.runs.step_specs import FinishModel
from tasks.settings import Settings
from tasks.store.record_store import StoreError

POLL_SECONDS = 1
ACTIVE_STATES = ("running", "waiting_for_review")


def train(settings: Settings, config: RunConfig, source: object, *, wait: bool = True) -> Status:
    """Create a run and start it.

    Args:
        settings: The store and services to use.
        config: The run's configuration.
        source: Any value that `--data` accepts, or a torch Dataset.
        wait: Block until the run ends. If false, return once Prefect has the run or, without
            Prefect or with the api reviewer, once cards await review.

    Raises:
        InputError: The config or the data is invalid. No run is created.
        ServiceError: A configured service is unavailable.
        InterpError: A step that ran in-process failed.
    """
    from tasks.datasets.ingestion import create_run

    if settings.prefect_url:
        PrefectApiClient(settings)  # Fail before the data is read if the server is down.
    check_notification_config(settings, config.review)
    run = create_run(settings, config, source)
    log.info(
        "Run %s: %s on %s (%d training samples)", run.id, config.name, run.data.name, run.data.train
    )
    return resume_run(run, wait=wait)


def train_from_parent(
    parent: Run, revoke: Sequence[str] = (), *, forbid: Sequence[str] = (), wait: bool = True
) -> Status:
    """Create and start a run derived from `parent`, without the concepts in `revoke`.

    `revoke` holds concept names or card ids; an unknown one raises InputError. So does `forbid`,
    whose concepts are also repaired for. `wait` is as in `train`.
    """
    if parent.settings.prefect_url:
        PrefectApiClient(parent.settings)  # Fail before the run is created if the server is down.
    run = create_revoked_run(parent, revoke, forbid)
    log.info("Run %s: from %s, without %s", run.id, parent.id, ", ".join([*revoke, *forbid]))
    return resume_run(run, wait=wait)


def refit_without(run: Run, concepts: Sequence[str]) -> Run:
    """Return a completed run whose head is refitted without `concepts`, or `run` if there are none.

    Raises:
        InputError: A name or card id in `concepts` cannot be left out.
        InterpError: The derived run did not complete.
    """
    if not concepts:
        return run
    refitted = find_or_create_refitted_run(run, concepts)
    log.info("Run %s: %s, refitted without %s", refitted.id, run.id, ", ".join(concepts))
    if (status := resume_run(refitted)).state != "completed":
        raise InterpError(f"Run {refitted.id} is {status.state}. {status.message}")
    return refitted


def update_run(
    parent: Run,
    source: str,
    *,
    append: bool = False,
    overrides: Sequence[str] = (),
    wait: bool = True,
) -> Status:
    """Create and start a run on the data `source` that keeps the accepted concepts of `parent`.

    If `source` changes nothing, the result is the status of `parent`. `wait` is as in `train`, and
    the other arguments and the errors are those of `find_or_create_updated_run`.
    """
    from tasks.operations.update import find_or_create_updated_run

    if parent.settings.prefect_url:
        PrefectApiClient(parent.settings)  # Fail before the data is read if the server is down.
    run = find_or_create_updated_run(parent, source, append=append, overrides=overrides)
    if run.id == parent.id:
        log.info("%s has no changes to the data of run %s.", source, parent.id)
        return get_run_status(parent)
    log.info("Run %s: from %s, on %s", run.id, parent.id, run.data.name)
    return resume_run(run, wait=wait)


def close_round(run: Run) -> Status:
    """End the open round with the votes submitted so far, and let the run continue.

    Raises:
        InputError: The run has no open round.
    """
    event = resolve_event(run)
    if event.state != "waiting_for_review" or not (open_round_name := find_pending_round(run)):
        raise InputError(
            f"Run {run.id} has no cards waiting for review (state: {event.state}). "
            f"See `interp status {run.id}`."
        )
    advance_review(run, closing=True)
    log.info("Closed %s", open_round_name)
    return resume_run(run, wait=False)


def resume_run(run: Run, *, wait: bool = True) -> Status:
    """Start `run`, unless another process or flow run executes it. `wait` is as in `train`."""
    event = resolve_event(run)
    if event.state == "completed":
        return get_run_status(run)
    if not _has_active_driver(run, event):
        if not run.has_record(FinishModel().record_name):
            check_reviewer(run.settings, run.config.review.reviewer)
        start_event = Event(state="running", message="Starting")
        if not run.settings.prefect_url:
            runner = LocalRunner(run, wait_for_review=wait)
            pipeline.reopen_run(run, runner.attach_driver(start_event))
            pipeline.run_pipeline(runner)
            return get_run_status(run)
        client = PrefectApiClient(run.settings)
        flow_run_id = submit_deployment(client, "resume/stored-run", run)
        pipeline.reopen_run(run, start_event.model_copy(update={"flow_run_id": flow_run_id}))
        log.info("Flow run: %s", client.get_flow_run_url(flow_run_id))
    if wait or run.config.review.reviewer == SCRIPT_SOURCE:
        _follow_run(run, until_cards_wait=not wait)
    return get_run_status(run)


def submit_deployment(
    client: PrefectApiClient, deployment: str, run: Run, **parameters: Any
) -> str:
    """Create a flow run of `deployment` ("flow/name") for `run`, and return its id.

    If the deployment is missing, as after the loss of Prefect's database, all deployments are
    registered again first.
    """
    if not client.has_deployment(deployment):
        from flows.orchestration.deployments import (
            register_deployments,  # Imports Prefect, which takes seconds.
        )

        register_deployments(run.settings)
    return client.submit_flow_run(deployment, run.id, **parameters)


def _follow_run(run: Run, *, until_cards_wait: bool) -> None:
    """Log the run's progress until it ends. Outages are tolerated, since the run survives them."""
    last_message = ""
    while True:
        try:
            event = resolve_event(run)
            if event.state not in ACTIVE_STATES or not _has_active_driver(run, event):
                return
            if until_cards_wait and _has_waiting_cards(run, event):
                return
            message = event.message
        except ServiceError as error:
            message = f"Waiting. {error}"
        if message != last_message:
            log.info("%s", message)
            last_message = message
        time.sleep(POLL_SECONDS)


def _has_waiting_cards(run: Run, event: Event) -> bool:
    """The event log is read again, since the cards may be of a round after `event`."""
    is_waiting = event.state == "waiting_for_review" and count_open_cards(run) > 0
    return is_waiting and run.find_last_event() == event


def cancel_run(run: Run) -> Status:
    """Stop the run and withdraw its open cards. Completed steps are kept, so it can be resumed.

    Raises:
        InputError: The run has already completed.
    """

    def cancel_flow_runs(run_id: str, flow_run_id: str) -> None:
        PrefectApiClient(run.settings).cancel_with_steps(run_id, flow_run_id)

    pipeline.cancel_execution(run, cancel_flow_runs)
    return get_run_status(run)


def get_run_status(run: Run) -> Status:
    """Return the run's state, review counts and, if it has completed, its metrics."""
    refresh_sign_off(run)
    return build_run_status(run, resolve_event(run))


def list_active_run_ids(settings: Settings) -> set[str]:
    """Return the ids of the runs that are running or waiting for review."""
    run_ids = set()
    for run in Run.iterate_runs(settings):
        with suppress(StoreError):  # A run with a damaged event log cannot proceed.
            if resolve_event(run).state in ACTIVE_STATES:
                run_ids.add(run.id)
    return run_ids


def evaluate_run(
    run: Run,
    *,
    eps: Sequence[float] = (),
    baselines: bool = False,
    changes: Sequence[str] = (),
    data: str = "",
    data_overrides: Sequence[str] = (),
) -> Status:
    """Evaluate a finished model, and return the run's status with that evaluation's metrics.

    Args:
        run: A run that has a final model. Its state and default evaluation do not change.
        eps: Perturbation radii; by default the run's.
        baselines: Also train and evaluate the baseline networks.
        changes: KEY=VALUE overrides of the evaluation settings.
        data: A name, path or s3:// URL of data to use instead of the test split.
        data_overrides: data.KEY=VALUE changes to the run's options for reading `data`.

    Raises:
        InputError: An override or `data` is invalid.
        InterpError: The evaluation ended before its report was written.
    """
    evaluation = pipeline.prepare_evaluation(
        run,
        eps=eps,
        baselines=baselines,
        overrides=changes,
        data=data,
        data_overrides=data_overrides,
    )
    if not run.settings.prefect_url:
        pipeline.run_evaluation(LocalRunner(run, records_events=False), evaluation)
    elif not run.has_record(evaluation.report_step.record_name):
        client = PrefectApiClient(run.settings)
        parameters = {
            "eps": list(eps),
            "baselines": baselines,
            "changes": list(changes),
            "data": evaluation.external_data.name if evaluation.external_data else "",
        }
        flow_run_id = submit_deployment(client, "evaluate/finished-run", run, **parameters)
        log.info("Flow run: %s", client.get_flow_run_url(flow_run_id))
        reason = client.wait_until_finished(flow_run_id)
        if not run.has_record(evaluation.report_step.record_name):
            raise InterpError(f"The evaluation did not finish: {reason} Run the command again.")
    refresh_sign_off(run)
    return build_run_status(run, resolve_event(run), evaluation)


def resolve_event(run: Run) -> Event:
    """Return the run's latest event, or a synthetic one if its flow run ended without logging."""
    event = get_current_event(run)
    if not (event.state in ACTIVE_STATES and event.flow_run_id and run.settings.prefect_url):
        return event
    state = PrefectApiClient(run.settings, check_health=False).get_flow_run_state(event.flow_run_id)
    if state and not state.is_final:
        return event
    if (
        latest_event := get_current_event(run)
    ) != event:  # It logged its outcome during the request.
        return latest_event
    if state and state.type == "CANCELLED":
        return Event(state="cancelled", message="The flow run was cancelled in Prefect.")
    reason = f"{state.name}: {state.message}" if state else "Prefect no longer knows its id."
    return Event(state="failed", message=f"The flow run ended. {reason}")


def _has_active_driver(run: Run, event: Event) -> bool:
    """Return whether another live process, or a Prefect flow run, is executing the pipeline."""
    if event.state not in ACTIVE_STATES:
        return False
    if event.process:
        return (
            find_live_process(event.process) is not None
            and event.process != describe_current_process()
        )
    return bool(run.settings.prefect_url)
