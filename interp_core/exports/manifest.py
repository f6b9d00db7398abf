"""The file names of an export, and its manifest `concepts.json`."""

import hashlib
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from interp_core.config import ReviewerName, RunConfig

MANIFEST_FILE = "concepts.json"
SIGNATURE_FILE = "concepts.json.sig"
MODEL_FILES = ("model.json", "model.safetensors")
ONNX_FILE = "model.onnx"
MODEL_CARD_FILE = "model_card.md"
VERDICTS_FILE = "verdicts.json"
TRAIL_FILE = "trail.csv"
REPORT_FILE = "report.html"
CERTIFICATES_FILE = "proofs.safetensors"
CARDS_DIRECTORY = "cards"


class ExportedConcept(BaseModel):
    """A concept of the model. The extra fields complete its verdict, as in `verdicts.json`."""

    model_config = ConfigDict(frozen=True, extra="allow")

    name: str
    picture: str
    """The relative path of the card image, which exists only in an export with samples."""
    card: dict[str, Any]
    source: ReviewerName

    @property
    def id(self) -> str:
        """The card id."""
        return self.picture.removeprefix(f"{CARDS_DIRECTORY}/").removesuffix(".png")

    @property
    def layer_index(self) -> int:
        return int(self.card["layer"])

    def dump_verdict(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name", "picture"})


class Manifest(BaseModel):
    """The contents of `concepts.json`. The defaults describe format 1, which is not signed."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[1, 2]
    run_id: str
    model_digest: str | None = None
    public_key: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    """The signer's raw Ed25519 key, in hexadecimal."""
    with_samples: bool = True
    config: RunConfig
    data_sha256: str
    target: str = ""
    """The name of the predicted column, if the labels came from one."""
    versions: dict[str, str]
    concepts: tuple[ExportedConcept, ...]
    """In the model's order."""
    files: dict[str, str]
    """The SHA-256 of every other file but the signature, by relative path."""


def compute_model_digest(checksums: Mapping[str, str]) -> str:
    """Return one SHA-256 of a model's description and weights, given `checksums` by file name.

    It equals the output of `sha256sum model.json model.safetensors | sha256sum`.
    """
    listing = "".join(f"{checksums[name]}  {name}\n" for name in MODEL_FILES)
    return hashlib.sha256(listing.encode()).hexdigest()
