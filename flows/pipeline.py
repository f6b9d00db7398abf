"""Algorithm 1 of Pan and Zhang (2021), from data to report.

Runners differ only in how they dispatch steps and wait for reviews. The pipeline is idempotent and
may restart from the beginning at any time, because completed steps are recorded in the store.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from interp_core.errors import InputError, InterpError, ServiceError
from review.reviewer import PendingReview
from tasks.runs.audits import Audit
from tasks.runs.concept_pool import get_run_pool, pin_pool
from tasks.runs.corruptions import list_corruption_steps, list_occlusion_steps
from tasks.runs.evaluations import Evaluation
from tasks.runs.features import list_feature_steps
from tasks.runs.records import Event, ExtensionRecord, RunState
from tasks.runs.repairs import apply_latest_repair, find_repair_step
from tasks.runs.review_state import load_review_state
from tasks.runs.reviews import (
    advance_review,
    check_reviewer,
    create_reviewer,
    find_pending_round,
    publish_review_status,
)
from tasks.runs.run import Run
from tasks.runs.status import find_live_process
from tasks.runs.step_specs import (
    FinishModel,
    FitControls,
    Step,
    StoreConcepts,
    TrainReference,
    build_training_step,
)
from tasks.runs.updates import apply_rechecks, list_update_steps
from tasks.store import keys

MAX_ATTEMPTS = 3

log = logging.getLogger("interp")


class StopRun(Exception):  # noqa: N818
    """Exits the pipeline early. The run's state has already been recorded."""


class StepError(InterpError):
    """A step failed in every attempt."""


class Runner(ABC):
    """Executes the steps of one run.

    Args:
        run: The run to execute.
        records_events: Append state changes to the run's event log. False for evaluations and
            audits, which must not change the state of a finished run.
    """

    def __init__(self, run: Run, *, records_events: bool = True) -> None:
        self.run = run
        self._records_events = records_events

    @abstractmethod
    def dispatch_steps(self, steps: Sequence[Step], attempt: int) -> list[str]:
        """Execute independent steps once, and return the error messages of those that failed.

        `attempt` counts from 0. An InterpError or an outage is raised immediately.
        """

    @abstractmethod
    def wait_for_review(self, pending: PendingReview) -> None:
        """Block until the pending review should be checked again."""

    @abstractmethod
    def attach_driver(self, event: Event) -> Event:
        """Return a copy of `event` that identifies the process or flow run executing the run."""

    def run_with_retry(self, operation: Callable[[], None]) -> None:
        """Call the idempotent `operation`. By default once: an interactive user handles outages."""
        operation()

    def report_state(
        self, state: RunState, message: str, pending: PendingReview | None = None
    ) -> None:
        """Record a state change. Raises StopRun if the log rejects it, as after a cancellation."""
        event = self.attach_driver(Event(state=state, message=message, waiting=pending))
        if self._records_events and not self.run.append_event(event):
            raise StopRun

    def run_steps(self, *steps: Step) -> None:
        """Execute those of `steps` that have no record yet, and return when all have one.

        Raises:
            StepError: A step has no record after MAX_ATTEMPTS attempts.
        """
        errors: list[str] = []
        for attempt in range(MAX_ATTEMPTS + 1):
            pending_steps = [step for step in steps if not self.run.has_record(step.record_name)]
            if not pending_steps:
                return
            if attempt == MAX_ATTEMPTS:
                raise StepError(
                    f"{pending_steps[0]}: failed {MAX_ATTEMPTS} times ({'; '.join(errors[:1])}). "
                    f"{len(steps) - len(pending_steps)} of {len(steps)} steps completed, "
                    "and their results are kept."
                )
            suffix = f", and {len(pending_steps) - 1} more" if len(pending_steps) > 1 else ""
            self.report_state("running", f"{pending_steps[0]}{suffix}")
            errors = self.dispatch_steps(pending_steps, attempt)


def run_pipeline(runner: Runner) -> None:
    """Execute the run until it completes or stops. An error is recorded and then re-raised."""

    def run_all_stages() -> None:
        _train_model(runner)
        if get_run_pool(runner.run) and not runner.run.record.without:
            runner.run_steps(StoreConcepts())
        run_evaluation(runner, Evaluation(runner.run, runner.run.config.evaluation))
        runner.report_state("completed", "")

    try:
        runner.run_with_retry(run_all_stages)
    except StopRun:
        pass
    except Exception as error:
        with suppress(OSError, ServiceError):  # The store itself may be what failed.
            runner.run.append_event(
                runner.attach_driver(Event(state="failed", message=str(error) or repr(error)))
            )
        with suppress(OSError, ServiceError, InterpError):
            publish_review_status(runner.run)
        raise


def _train_model(runner: Runner) -> None:
    run = runner.run
    if run.has_record(FinishModel().record_name):
        return
    check_reviewer(run.settings, run.config.review.reviewer)
    runner.run_steps(*list_feature_steps(run, run.data, ("train", "validation")))
    runner.run_steps(*list_update_steps(run))
    pin_pool(run)
    apply_rechecks(run)
    _repair_data(runner)
    logged_round_counts: dict[int, int] = {}
    index = 0
    while index < run.config.reviewed_layer_count:
        if (layer := load_review_state(run, index)).is_open:
            publish_review_status(run)
            runner.run_steps(build_training_step(run, index, layer.round_count))
            _wait_for_verdicts(runner)
            apply_rechecks(run)
            _repair_data(runner)
            index = 0  # A changed answer may have reopened an earlier layer.
            continue
        if layer.missing_reason:
            publish_review_status(run)
            runner.report_state(
                "stopped",
                f"{layer.missing_reason} was accepted: {layer.reviewed_card_count} cards in "
                f"{layer.round_count} rounds. "
                f"Completed steps are kept; `interp resume {run.id}` runs more rounds.",
            )
            raise StopRun
        if logged_round_counts.get(index) != layer.round_count:
            logged_round_counts[index] = layer.round_count
            log.info(
                "Layer %d: %d concepts kept from %d cards",
                index + 1,
                len(layer.concepts),
                layer.reviewed_card_count,
            )
        index += 1
    publish_review_status(run)
    runner.run_steps(FinishModel())


def _repair_data(runner: Runner) -> None:
    """Make every veto so far take effect. One that predates an open round waits for its end."""
    run = runner.run
    apply_latest_repair(run)
    if (step := find_repair_step(run)) and not find_pending_round(run):
        runner.run_steps(*list_feature_steps(run, run.data, ["test"]))
        runner.run_steps(step)
        apply_latest_repair(run)


def prepare_evaluation(
    run: Run,
    *,
    eps: Sequence[float],
    baselines: bool,
    overrides: Sequence[str],
    data: str,
    data_overrides: Sequence[str] = (),
) -> Evaluation:
    """Return `Evaluation.from_request`, on the external test set `data` unless that is empty.

    `data` is a name, a path or an s3:// URL, and is stored. `data_overrides` change the options
    that it is read with. Raises InputError if either is invalid.
    """
    evaluation = Evaluation.from_request(run, eps=eps, baselines=baselines, overrides=overrides)
    if data_overrides and not data:
        raise InputError("--exclude and --label-pattern apply to the files of --data. Pass it too.")
    if not data:
        return evaluation
    from tasks.datasets.external_test_set import store_external_test_set

    return replace(evaluation, external_data=store_external_test_set(run, data, data_overrides))


def run_evaluation(runner: Runner, evaluation: Evaluation) -> None:
    """Finish the evaluation's models, evaluate all their shards, and write the report."""
    evaluation.commit_config()
    runner.run_steps(*list_feature_steps(runner.run, evaluation.data, ["test"]))
    runner.run_steps(*(FinishModel(model=model) for model in evaluation.model_names))
    reference_steps = [TrainReference()] if evaluation.has_reference else []
    shards = (
        shard for model in evaluation.model_names for shard in evaluation.list_shard_steps(model)
    )
    image_steps: list[Step] = [
        *list_corruption_steps(evaluation),
        *list_occlusion_steps(evaluation),
    ]
    if isinstance(evaluation.controls_step, FitControls):
        image_steps.append(evaluation.controls_step)
    runner.run_steps(*reference_steps, *shards, *image_steps)
    runner.run_steps(evaluation.report_step)


def run_audit(runner: Runner, audit: Audit) -> None:
    """Sample the audit's pairs, wait for the answers, and rewrite the run's report with them."""
    runner.run_steps(audit.step)
    while pending := audit.advance_audit():
        runner.report_state("waiting_for_review", f"Pairs await review at {pending.url}", pending)
        runner.wait_for_review(pending)
    run_evaluation(runner, Evaluation(runner.run, runner.run.config.evaluation))


def _wait_for_verdicts(runner: Runner) -> None:
    last_reported = None
    while not _is_cancelled(runner.run) and (pending := advance_review(runner.run)):
        if pending != last_reported:
            message = f"Cards await review {pending.describe_location(runner.run.id)}"
            try:
                runner.report_state("waiting_for_review", message, pending)
            except StopRun:  # The run was cancelled while the cards were being published.
                break
            last_reported = pending
        runner.wait_for_review(pending)
    if _is_cancelled(runner.run):
        create_reviewer(runner.run).withdraw_cards()
        raise StopRun


def _is_cancelled(run: Run) -> bool:
    event = run.find_last_event()
    return event is not None and event.state == "cancelled"


def cancel_execution(run: Run, cancel_flow_runs: Callable[[str, str], None]) -> None:
    """Record a cancellation, stop whatever executes the run, and withdraw its open cards.

    Args:
        run: The run to cancel. Its completed steps are kept.
        cancel_flow_runs: Called with the run id and the flow run id if Prefect executes the run.

    Raises:
        InputError: The run has already completed.
    """
    event = run.find_last_event() or Event(state="running")
    if event.state == "completed":
        raise InputError(f"Run {run.id} has completed, so there is nothing to cancel.")
    message = f"Completed steps are kept; `interp resume {run.id}` resumes the run."
    run.append_event(Event(state="cancelled", message=message, flow_run_id=event.flow_run_id))
    if event.flow_run_id and run.settings.prefect_url:
        cancel_flow_runs(run.id, event.flow_run_id)
    # A process that waits for review polls the event log; one that is computing does not.
    if event.state == "running" and event.process and (process := find_live_process(event.process)):
        process.terminate()
    if find_pending_round(run):
        create_reviewer(run).withdraw_cards()
    with suppress(InputError, ServiceError):  # Cancelling a step does not need Label Studio.
        publish_review_status(run)


def reopen_run(run: Run, event: Event) -> None:
    """Log `event` even after a cancellation, and add rounds to a layer that stopped the run."""
    for index in range(run.config.reviewed_layer_count):
        if not (layer := load_review_state(run, index)).is_open and layer.missing_reason:
            name = keys.format_round_record_name(
                keys.format_round_name(index, layer.round_count), "extension"
            )
            run.commit_record(name, ExtensionRecord())
    run.append_event(event, reopen=True)
