"""`interp check`."""

from interp_cli.options import Overrides, RunId
from interp_cli.output import Json, open_output


def check_acceptance(run_id: RunId, overrides: Overrides = None, as_json: Json = False) -> None:
    """Check a model against its acceptance criteria, and exit 1 unless it meets them."""
    with open_output(as_json) as out:
        from tasks.operations.checks import CheckResult
        from tasks.operations.release_check import assess_run
        from tasks.runs.evaluations import resolve_run_reference
        from tasks.settings import load_settings

        run = resolve_run_reference(load_settings(), run_id)
        acceptance = assess_run(run, overrides or ())
        out.print_checks(
            "passed",
            [CheckResult(**dict(criterion)) for criterion in acceptance.criteria],
            extra_fields={"run_id": run.id, "acceptance": acceptance.model_dump()},
            header_lines=[f"May run {run.id} be used? {'Yes' if acceptance.passed else 'NO'}."],
        )
