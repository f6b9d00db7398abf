"""Reading an export directory. Every loader goes through `read_export`, which checks integrity."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import ValidationError
from safetensors import SafetensorError

from interp_core.concepts.sign_off import HUMAN_SOURCE, derive_reviewer
from interp_core.config import ReviewerName
from interp_core.errors import InputError
from interp_core.exports.manifest import (
    CARDS_DIRECTORY,
    CERTIFICATES_FILE,
    MANIFEST_FILE,
    MODEL_CARD_FILE,
    MODEL_FILES,
    ONNX_FILE,
    REPORT_FILE,
    SIGNATURE_FILE,
    TRAIL_FILE,
    VERDICTS_FILE,
    ExportedConcept,
    Manifest,
    compute_model_digest,
)
from interp_core.families.serialization import deserialise_model
from interp_core.model import ConceptModel


class DamagedExportError(InputError):
    """A part of an export is missing, or differs from what was exported."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"The export is damaged: {cause}. Copy or export it again.")


@dataclass(frozen=True)
class Export:
    """An export whose parts are all present and agree with each other."""

    directory: Path
    manifest: Manifest
    model: ConceptModel

    @property
    def model_digest(self) -> str:
        return compute_model_digest(self.manifest.files)

    @property
    def reviewer(self) -> ReviewerName:
        """Who reviewed the concepts, according to their verdicts."""
        return derive_reviewer(concept.source for concept in self.manifest.concepts)

    def read_file(self, name: str) -> bytes:
        """Return a listed file. Raise `DamagedExportError` unless it matches its checksum."""
        return _read_listed_file(self.directory, self.manifest, name)

    def find_card_image(self, card_id: str) -> bytes | None:
        """Return the PNG of a concept's card, or None if the export has no samples."""
        name = f"{CARDS_DIRECTORY}/{card_id}.png"
        return self.read_file(name) if self.manifest.with_samples else None


def read_export(directory: str | Path) -> Export:
    """Read the directory that `interp export` wrote, and check its integrity.

    The signature is checked against the key in the manifest. That detects any edit that was not
    signed again, but does not authenticate the signer; `interp verify --public-key` does.

    Raises:
        DamagedExportError: A part is missing or modified, or contradicts another part.
        InputError: `directory` is not an export, or a newer version wrote it.
    """
    directory = Path(directory)
    manifest = _read_manifest(directory)
    required_names = [*MODEL_FILES, ONNX_FILE, MODEL_CARD_FILE, VERDICTS_FILE, TRAIL_FILE]
    _check_listed(manifest, required_names)
    contents = {}
    for name in manifest.files:
        content = _read_listed_file(directory, manifest, name)
        if name in (*MODEL_FILES, MODEL_CARD_FILE, VERDICTS_FILE):
            contents[name] = content
    if unlisted_names := list_unlisted_parts(directory, manifest.files):
        raise DamagedExportError(f"{MANIFEST_FILE} has no checksum for {unlisted_names[0]}")
    try:
        export = Export(directory, manifest, deserialise_model(contents))
    except (InputError, RuntimeError, SafetensorError) as error:
        raise DamagedExportError(f"its model cannot be loaded ({error})") from error
    if manifest.format_version == 1:
        _check_unsigned_export(export, contents[MODEL_CARD_FILE])
    elif manifest.model_digest != export.model_digest:
        raise DamagedExportError(f"the model's digest differs from the one in {MANIFEST_FILE}")
    # Format 1 allowed the export of a run that had no report yet.
    is_evaluated = b"\nIt has not been evaluated yet.\n" not in contents[MODEL_CARD_FILE]
    if manifest.with_samples:
        _check_listed(manifest, [concept.picture for concept in manifest.concepts])
    if manifest.with_samples and is_evaluated:
        certificate_names = [CERTIFICATES_FILE] if export.model.has_bounds else []
        _check_listed(manifest, [REPORT_FILE, *certificate_names])
    _check_concepts(export, contents[VERDICTS_FILE])
    return export


def list_unlisted_parts(directory: Path, listed_names: Collection[str]) -> list[str]:
    """Return the files in `directory` that would pass for a report, certificates or a card."""
    paths = [directory / REPORT_FILE, directory / CERTIFICATES_FILE]
    paths += sorted((directory / CARDS_DIRECTORY).glob("*.png"))
    names = (path.relative_to(directory).as_posix() for path in paths if path.exists())
    return [name for name in names if name not in listed_names]


def _read_manifest(directory: Path) -> Manifest:
    if not any((directory / name).exists() for name in (MANIFEST_FILE, *MODEL_FILES)):
        raise InputError(
            f"{directory} has no {MANIFEST_FILE}. Pass a directory that `interp export` wrote."
        )
    content = _read_part(directory, MANIFEST_FILE)
    try:
        manifest = Manifest.model_validate_json(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "JSON"
        raise DamagedExportError(
            f"{MANIFEST_FILE} is invalid or from a newer version ({location}: {first_error['msg']})"
        ) from error
    if manifest.format_version > 1:
        if manifest.public_key is None:
            raise DamagedExportError(f"{MANIFEST_FILE} has no public_key")
        public_key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(manifest.public_key))
        try:
            public_key.verify(_read_part(directory, SIGNATURE_FILE), content)
        except InvalidSignature:
            raise DamagedExportError(
                f"{MANIFEST_FILE} does not match its signature in {SIGNATURE_FILE}"
            ) from None
    return manifest


def _read_part(directory: Path, name: str) -> bytes:
    path = directory / name
    if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_file():
        raise DamagedExportError(f"{name} is missing")
    return path.read_bytes()


def _read_listed_file(directory: Path, manifest: Manifest, name: str) -> bytes:
    content = _read_part(directory, name)
    if hashlib.sha256(content).hexdigest() != manifest.files.get(name):
        raise DamagedExportError(f"{name} is not the file that was exported")
    return content


def _check_listed(manifest: Manifest, names: Collection[str]) -> None:
    for name in names:
        if name not in manifest.files:
            raise DamagedExportError(f"{MANIFEST_FILE} has no checksum for {name}")


def _check_unsigned_export(export: Export, model_card: bytes) -> None:
    """Check an export of format 1, whose manifest no signature protects."""
    manifest = export.manifest
    if (
        manifest.model_fields_set & {"model_digest", "public_key", "with_samples"}
        or (export.directory / SIGNATURE_FILE).exists()
        or re.search(rb"^Model digest: ", model_card, re.MULTILINE)
    ):
        raise DamagedExportError(f"it was signed, but {MANIFEST_FILE} claims the unsigned format 1")
    if manifest.config.review.reviewer == HUMAN_SOURCE != export.reviewer:
        raise DamagedExportError(
            f"its config says that people reviewed it, but a verdict has source={export.reviewer}"
        )


def _check_concepts(export: Export, verdicts_json: bytes) -> None:
    concepts = export.manifest.concepts
    fingerprints = [concept.card.get("fingerprint") for concept in concepts]
    if fingerprints != export.model.compute_all_fingerprints():
        raise DamagedExportError(f"the verdicts in {MANIFEST_FILE} are on other weights")
    try:
        verdicts = json.loads(verdicts_json)
        for concept in concepts:
            if concept.dump_verdict() not in verdicts or not _has_reviewed_name(concept):
                raise DamagedExportError(
                    f"the name or verdict of {concept.id} differs from that in {VERDICTS_FILE}"
                )
    except DamagedExportError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedExportError(f"{VERDICTS_FILE} is invalid") from error


def _has_reviewed_name(concept: ExportedConcept) -> bool:
    verdict = concept.dump_verdict()
    name_sources = [verdict["inherited"]] if verdict["inherited"] else verdict["votes"]
    return any(concept.name == source["name"] for source in name_sources)
