"""Independent verification of a run or an export: files, verdicts, certificates and signature."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from interp_core.concepts.sign_off import HUMAN_SOURCE, derive_reviewer
from interp_core.config import ReviewerName
from interp_core.exports.manifest import (
    CERTIFICATES_FILE,
    MANIFEST_FILE,
    ONNX_FILE,
    compute_model_digest,
)
from interp_core.exports.onnx_check import check_onnx_file
from interp_core.exports.reader import DamagedExportError, Export, read_export
from interp_core.families.serialization import WEIGHTS_FILE_NAME
from interp_core.model import ConceptModel
from review.verdicts import Verdict
from tasks.datasets.storage import compute_data_sha256, load_run_data
from tasks.operations.certificate_samples import CertificateSamples
from tasks.operations.checks import CheckResult, MismatchError, SkipCheck, run_check
from tasks.operations.signing import read_public_key
from tasks.report.audit_trail import load_trail_entries
from tasks.runs.evaluations import Evaluation
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import REPORT_FILE, Event, ModelRecord
from tasks.runs.review_state import load_accepted_concepts
from tasks.runs.reviews import find_withdrawal
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, require_model
from tasks.runs.superseded import read_trail_card_image
from tasks.store import keys

NO_BOUNDS_REASON = "A model with a backbone has no certificates."


@dataclass(frozen=True)
class Verification:
    checks: Sequence[CheckResult]
    reviewer: ReviewerName | None = None
    """Who reviewed the concepts, according to their verdicts. None if a check failed."""
    model_digest: str | None = None
    """None if a check failed."""
    withdrawal: str = ""
    """Why the sign-off is withdrawn, or "" if it is not."""

    @property
    def verified(self) -> bool:
        return all(check.passed is not False for check in self.checks)

    @property
    def signed_off(self) -> bool:
        """Whether every check passed and people accepted every concept, and still do."""
        return self.reviewer == HUMAN_SOURCE and not self.withdrawal


def verify_run(run: Run) -> Verification:
    """Run the `hashes`, `verdicts` and `certificates` checks.

    Raises:
        InputError: `run` has not produced a model yet.
    """
    if not _has_completed(run):
        require_model(run)
    checks = [
        run_check("hashes", lambda: _verify_run_hashes(run)),
        run_check("verdicts", lambda: _verify_run_verdicts(run)),
        run_check("certificates", lambda: _verify_run_certificates(run)),
    ]
    if not (verification := Verification(checks)).verified:
        return verification
    record = run.read_record(FinishModel().record_name, ModelRecord)
    reviewer = derive_reviewer(concept.source for concept in record.body.concepts)
    return Verification(
        checks, reviewer, compute_model_digest(record.checksums), find_withdrawal(run)
    )


def verify_export(directory: Path, *, public_key_path: Path | None = None) -> Verification:
    """Run the `hashes`, `verdicts`, `certificates`, `onnx` and `signature` checks.

    If `hashes` fails it is the only check, since the others would read untrusted files.

    Args:
        directory: The directory that `export_run` wrote.
        public_key_path: The expected signer's key. Without it, `signature` is skipped.

    Raises:
        InputError: `directory` is not an export, or `public_key_path` is not a public key.
    """
    public_key = read_public_key(public_key_path) if public_key_path else None
    try:
        export = read_export(directory)
    except DamagedExportError as error:
        return Verification([CheckResult(name="hashes", passed=False, detail=str(error))])
    hashes_detail = f"{len(export.manifest.files)} files match their checksums."
    checks = [
        CheckResult(name="hashes", passed=True, detail=hashes_detail),
        run_check("verdicts", lambda: _verify_export_verdicts(export)),
        run_check("certificates", lambda: _verify_export_certificates(export)),
        run_check(
            "onnx",
            lambda: f"{ONNX_FILE} agrees with the model on {check_onnx_file(export)} inputs.",
        ),
        run_check("signature", lambda: _verify_signer(export, public_key)),
    ]
    if not (verification := Verification(checks)).verified:
        return verification
    return Verification(checks, export.reviewer, export.model_digest)


def _has_completed(run: Run) -> bool:
    """Return whether any event says so. A later event can belong to another evaluation."""
    events = (
        run.find_record(keys.join_key(keys.EVENTS_PREFIX, number), Event)
        for number in reversed(run.list_children(keys.EVENTS_PREFIX))
    )
    return any(event and event.body.state == "completed" for event in events)


def _verify_run_hashes(run: Run) -> str:
    record_count, error_messages = run.store.verify_records(keys.build_run_prefix(run.id))
    if error_messages:
        raise MismatchError(" ".join(error_messages))
    data = run.data
    if compute_data_sha256(load_run_data(run)) != data.sha256:
        raise MismatchError(
            f"The SHA-256 of the dataset {data.name} differs from the one in the run."
        )
    model = load_finished_model(run)
    if (model.classes, model.columns) != (data.classes, data.columns):
        raise MismatchError("The model's classes or columns differ from those of its data.")
    if latest_report := Evaluation(run, run.config.evaluation).find_latest_report():
        html = latest_report[1].read_file(REPORT_FILE).decode()
        checksums = run.read_record(FinishModel().record_name, ModelRecord).checksums
        has_digest = "<th>Model digest</th>" in html
        digest = compute_model_digest(checksums) if has_digest else checksums[WEIGHTS_FILE_NAME]
        if digest not in html:
            raise MismatchError("The model is not the one that the report describes.")
    elif _has_completed(run):
        raise MismatchError("The run completed, but its report is missing from the store.")
    return f"{record_count} records, their files and the data match their checksums."


def _verify_run_verdicts(run: Run) -> str:
    concepts = load_accepted_concepts(run)
    if tuple(concepts) != run.read_record(FinishModel().record_name, ModelRecord).body.concepts:
        raise MismatchError("The model's verdicts differ from those of the review rounds.")
    for entry in load_trail_entries(run):
        read_trail_card_image(run, entry.verdict.card)
    return _verify_verdicts(load_finished_model(run), concepts)


def _verify_run_certificates(run: Run) -> str:
    model = load_finished_model(run)
    if not model.has_bounds:
        raise SkipCheck(NO_BOUNDS_REASON)
    if not (Evaluation(run, run.config.evaluation).find_latest_report() or _has_completed(run)):
        raise SkipCheck("The run is not evaluated yet.")
    return CertificateSamples.from_run(run).verify_against(model)


def _verify_export_verdicts(export: Export) -> str:
    concepts = export.manifest.concepts
    verdicts = [Verdict.model_validate(concept.dump_verdict()) for concept in concepts]
    for concept, verdict in zip(concepts, verdicts, strict=True):
        if (concept.id, concept.name) != (verdict.card.id, verdict.name):
            raise MismatchError(
                f"The id or name of {concept.id} in {MANIFEST_FILE} differs from its verdict's."
            )
    return _verify_verdicts(export.model, verdicts)


def _verify_export_certificates(export: Export) -> str:
    if not export.model.has_bounds:
        raise SkipCheck(NO_BOUNDS_REASON)
    if not export.manifest.with_samples:
        raise SkipCheck(
            "The export has no samples, so the reported certificates were not recomputed. "
            "Verify the run, or an export written with --with-samples."
        )
    if CERTIFICATES_FILE not in export.manifest.files:
        raise SkipCheck("The run was exported before it was evaluated.")
    samples = CertificateSamples.from_bytes(export.read_file(CERTIFICATES_FILE))
    return samples.verify_against(export.model)


def _verify_signer(export: Export, expected_key: str | None) -> str:
    """Compare keys. `read_export` has verified the signature against the manifest's key."""
    signer_key = export.manifest.public_key
    if expected_key is None:
        cause = "Without --public-key the signer is unknown" if signer_key else "It is not signed"
        raise SkipCheck(
            f"{cause}: anyone could have replaced the model or its verdicts, "
            "and rewritten the other files to match."
        )
    if signer_key is None:
        raise MismatchError("The export is not signed, so --public-key cannot authenticate it.")
    if signer_key != expected_key:
        raise MismatchError(f"The export was signed with the key {signer_key}, not {expected_key}.")
    return f"Every file was signed with the key {expected_key}."


def _verify_verdicts(model: ConceptModel, concepts: Sequence[Verdict]) -> str:
    fingerprints = model.compute_all_fingerprints()
    if len(fingerprints) != len(concepts):
        raise MismatchError(
            f"The model has {len(fingerprints)} concepts, and {len(concepts)} have a verdict."
        )
    for fingerprint, concept in zip(fingerprints, concepts, strict=True):
        if fingerprint != concept.card.fingerprint or not concept.accepted:
            raise MismatchError(
                f"The weights of {concept.card.id} are not those that were accepted."
            )
    last_layer_names = (
        concept.name for concept in concepts if concept.card.layer == concepts[-1].card.layer
    )
    if model.concept_names != tuple(last_layer_names):
        raise MismatchError("The model's concept names differ from those in the verdicts.")
    counts = Counter(map(_describe_review, concepts))
    summary = ", ".join(f"{count} {description}" for description, count in counts.items())
    return f"The weights of all {len(concepts)} concepts are as recorded: {summary}."


def _describe_review(verdict: Verdict) -> str:
    if verdict.source == "none":
        return "not reviewed by anyone"
    reviewer_labels = {HUMAN_SOURCE: "people", "simulated": "the simulated reviewer"}
    action = "inherit an acceptance" if verdict.inherited else "accepted"
    return f"{action} by {reviewer_labels.get(verdict.source, 'a script')}"
