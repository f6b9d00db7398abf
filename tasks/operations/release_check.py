"""The acceptance of a run as of now, which gates a release."""

from collections.abc import Sequence

from interp_core.config_file import apply_overrides
from interp_core.errors import InputError, InterpError
from tasks.runs.acceptance import Acceptance, assess_acceptance
from tasks.runs.audits import load_finished_audits
from tasks.runs.evaluations import Evaluation
from tasks.runs.review_state import load_accepted_concepts
from tasks.runs.reviews import find_withdrawal
from tasks.runs.run import Run


def assess_run(run: Run, overrides: Sequence[str] = ()) -> Acceptance:
    """Apply the run's criteria, changed by `acceptance.KEY=VALUE` `overrides`, to its evaluation.

    Raises:
        InputError: An override is invalid.
        InterpError: The run has not completed.
    """
    for override in overrides:
        if not override.startswith("acceptance."):
            raise InputError(f"{override!r} is no criterion. Override only acceptance.* keys.")
    config = apply_overrides(run.config, overrides)
    if (latest_report := Evaluation(run, config.evaluation).find_latest_report()) is None:
        raise InterpError(f"Run {run.id} has not completed. See `interp status {run.id}`.")
    return assess_acceptance(
        config,
        latest_report[1].body,
        load_accepted_concepts(run),
        list(load_finished_audits(run).values()),
        withdrawal=find_withdrawal(run),
    )
