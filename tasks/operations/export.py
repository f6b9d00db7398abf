"""Export of a finished model to a signed directory that is usable without the store."""

import hashlib
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import onnx
from pydantic import TypeAdapter

from interp_core.concepts.sign_off import derive_reviewer
from interp_core.errors import InputError
from interp_core.exports.manifest import (
    CARDS_DIRECTORY,
    CERTIFICATES_FILE,
    MANIFEST_FILE,
    MODEL_CARD_FILE,
    ONNX_FILE,
    REPORT_FILE,
    SIGNATURE_FILE,
    TRAIL_FILE,
    VERDICTS_FILE,
    ExportedConcept,
    Manifest,
    compute_model_digest,
)
from interp_core.exports.onnx_check import DIGEST_METADATA_KEY
from interp_core.exports.reader import list_unlisted_parts
from interp_core.families.onnx_export import export_onnx
from interp_core.families.serialization import deserialise_model
from review.reviewer import get_card_file_name
from review.verdicts import Card, Verdict
from tasks.operations.certificate_samples import CertificateSamples
from tasks.operations.signing import ensure_signing_key
from tasks.report.audit_trail import (
    build_audit_trail_rows,
    encode_audit_trail_csv,
    load_trail_entries,
)
from tasks.report.templates import render_template
from tasks.runs.evaluations import Evaluation
from tasks.runs.file_output import check_no_overwrite
from tasks.runs.records import ModelRecord
from tasks.runs.reviews import find_withdrawal
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, require_model
from tasks.runs.superseded import read_trail_card_image

CERTIFICATE_SAMPLE_COUNT = 32


def export_run(run: Run, output_directory: Path, *, with_samples: bool = False) -> list[str]:
    """Write the model, its verdicts and its model card, and sign them.

    Args:
        run: A completed run.
        output_directory: It is created if needed. After an error it holds no new file.
        with_samples: Also write the cards, the report and the certificates of some test samples.
            All three contain samples of the run's data.

    Returns:
        The relative paths of the files.

    Raises:
        InputError: `run` is unfinished or its sign-off is withdrawn, or `output_directory`
            conflicts or cannot be written.
    """
    require_model(run)
    if (latest_report := Evaluation(run, run.config.evaluation).find_latest_report()) is None:
        raise InputError(
            f"Run {run.id} is unfinished: its model is not evaluated yet. "
            f"Wait until it completes, or run `interp resume {run.id}`."
        )
    if withdrawal := find_withdrawal(run):
        raise InputError(
            f"Run {run.id} cannot be exported. {withdrawal} "
            f"Derive a new run: `interp train --from {run.id} --revoke CONCEPT`."
        )
    _, report_record = latest_report
    signing_key = ensure_signing_key(run.settings)
    record = run.read_record(FinishModel().record_name, ModelRecord)
    model_digest = compute_model_digest(record.checksums)
    files = record.read_files(*record.checksums)
    model = deserialise_model(files)

    verdicts = [entry.verdict for entry in load_trail_entries(run)]
    verdict_by_card = {verdict.card: verdict for verdict in verdicts}
    concepts = [verdict_by_card[concept.card] for concept in record.body.concepts]
    files[VERDICTS_FILE] = TypeAdapter(list[Verdict]).dump_json(verdicts, indent=2)
    files[TRAIL_FILE] = encode_audit_trail_csv(build_audit_trail_rows(run, record.body))
    if with_samples:
        files |= report_record.read_files(REPORT_FILE)
        files |= {
            _get_card_path(card): read_trail_card_image(run, card) for card in verdict_by_card
        }
        if model.has_bounds:
            samples = CertificateSamples.from_run(run, max_sample_count=CERTIFICATE_SAMPLE_COUNT)
            files[CERTIFICATES_FILE] = samples.to_bytes()
    files[MODEL_CARD_FILE] = render_template(
        "model_card",
        kind="md",
        run=run,
        model=record.body,
        report=report_record.body,
        model_digest=model_digest,
        reviewer=derive_reviewer(concept.source for concept in concepts),
        with_samples=with_samples,
    ).encode()
    onnx_model = onnx.load_model_from_string(export_onnx(model))
    onnx_model.metadata_props.add(key=DIGEST_METADATA_KEY, value=f'"{model_digest}"')
    files[ONNX_FILE] = onnx_model.SerializeToString()

    manifest = Manifest(
        format_version=2,
        run_id=run.id,
        model_digest=model_digest,
        public_key=signing_key.public_key().public_bytes_raw().hex(),
        with_samples=with_samples,
        config=run.config,
        data_sha256=run.data.sha256,
        target=run.data.account.target,
        versions=record.body.versions,
        concepts=tuple(map(_build_exported_concept, concepts)),
        files={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    )
    manifest_json = manifest.model_dump_json(indent=2).encode()
    files[SIGNATURE_FILE] = signing_key.sign(manifest_json)
    files[MANIFEST_FILE] = manifest_json
    try:
        _write_directory(output_directory, files)
    except OSError as error:
        raise InputError(
            f"Cannot write {output_directory}: {error.strerror}. Nothing was exported."
        ) from error
    return sorted(files)


def _get_card_path(card: Card) -> str:
    return f"{CARDS_DIRECTORY}/{get_card_file_name(card)}"


def _build_exported_concept(verdict: Verdict) -> ExportedConcept:
    return ExportedConcept(
        name=verdict.name, picture=_get_card_path(verdict.card), **verdict.model_dump(mode="json")
    )


def _write_directory(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write all `files` to a staging directory on the same filesystem, then rename them.

    A new directory appears in one rename. An existing one, which may be a mount point or hold other
    files, receives the files in order, so the last file marks the export as complete.
    """
    for name, content in files.items():
        check_no_overwrite(directory / name, content)
    if unlisted_names := list_unlisted_parts(directory, files):
        raise InputError(
            f"{directory / unlisted_names[0]} exists and is not part of this export. "
            "Delete it, or choose another directory."
        )
    is_new = not directory.exists()
    staging_parent = directory.parent if is_new else directory
    staging_parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=staging_parent) as temporary_path:
        # The temporary directory has mode 700. Its subdirectory follows the umask.
        staging_directory = Path(temporary_path, "export")
        for name, content in files.items():
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).write_bytes(content)
        if is_new:
            staging_directory.rename(directory)
            return
        with ExitStack() as rollback:
            for name in files:
                path = directory / name
                if not path.parent.is_dir():
                    path.parent.mkdir()
                    rollback.callback(path.parent.rmdir)
                if not path.is_file():
                    (staging_directory / name).rename(path)
                    rollback.callback(path.unlink)
            rollback.pop_all()
