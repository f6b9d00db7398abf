"""`interp export` and `interp verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from interp_cli.options import RunId, Without, open_run
from interp_cli.output import Json, open_output
from interp_core.errors import InputError


def export_model(
    run_id: RunId,
    output_directory: Annotated[Path, Argument(metavar="DIR")],
    with_samples: Annotated[
        bool,
        Option(
            "--with-samples",
            help="Add the cards, the report and 32 certified test samples. All show your data.",
        ),
    ] = False,
    without: Without = None,
    as_json: Json = False,
) -> None:
    """Write a run's model as safetensors and ONNX, with its verdicts and model card, signed."""
    with open_output(as_json) as out:
        from flows.control import refit_without
        from tasks.operations.export import export_run
        from tasks.operations.signing import get_public_key_path

        run = refit_without(open_run(run_id), without or ())
        files = export_run(run, output_directory, with_samples=with_samples)
        public_key_path = get_public_key_path(run.settings)
        out.print_result(
            {
                "run_id": run.id,
                "folder": str(output_directory.resolve()),
                "files": files,
                "with_samples": with_samples,
                "public_key": str(public_key_path),
            },
            f"Wrote {len(files)} files to {output_directory}.",
            "The cards, the report and the proofs show samples of your data."
            if with_samples
            else "They hold no sample of your data. --with-samples adds the cards and the report.",
            f"For `interp verify --public-key`, send recipients {public_key_path} separately.",
        )


def verify_model(
    target: Annotated[str, Argument(metavar="RUN|DIR")],
    public_key_path: Annotated[
        Path | None,
        Option("--public-key", metavar="FILE", help="The key that must have signed the export."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Verify that a run or an export is unchanged, and report whether people signed it off."""
    with open_output(as_json) as out:
        from tasks.operations.verify import verify_export, verify_run

        if Path(target).is_dir():
            verification = verify_export(Path(target), public_key_path=public_key_path)
        elif public_key_path:
            raise InputError(f"--public-key needs an export, and {target} is not a directory.")
        else:
            verification = verify_run(open_run(target))
        headline = (
            f"Verified: {'yes' if verification.verified else 'NO'}. "
            f"Signed off by people: {'yes' if verification.signed_off else 'NO'}."
        )
        if verification.withdrawal:
            headline += f" {verification.withdrawal}"
        if any(check.name == "signature" and check.passed is None for check in verification.checks):
            headline += " Signer not checked."
        out.print_checks(
            "verified",
            verification.checks,
            extra_fields={
                "signed_off": verification.signed_off,
                "sign_off_withdrawn": bool(verification.withdrawal),
                "reviewer": verification.reviewer,
                "model_digest": verification.model_digest,
            },
            header_lines=[headline, f"Model digest: {verification.model_digest}"]
            if verification.verified
            else [headline],
        )
