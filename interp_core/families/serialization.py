"""Model serialisation as two files: the weights in safetensors, and a description in JSON."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
from pydantic import BaseModel, ValidationError

from interp_core.errors import InputError
from interp_core.families.base import get_family
from interp_core.model import ConceptModel
from interp_core.nn.calibration import TENSOR_PREFIX, Calibration

DESCRIPTION_FILE_NAME = "model.json"
WEIGHTS_FILE_NAME = "model.safetensors"


class ModelDescription(BaseModel):
    format_version: Literal[1] = 1
    family: str
    architecture: dict[str, Any]
    weights_sha256: str
    concept_names: tuple[str, ...] = ()


def serialise_model(model: ConceptModel) -> dict[str, bytes]:
    """Return the contents of model.json and model.safetensors, by file name."""
    tensors = model.state_dict() | (model.calibration.to_tensors() if model.calibration else {})
    state = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    weights = safetensors.torch.save(state)
    digest = hashlib.sha256(weights).hexdigest()
    description = ModelDescription(
        family=model.family,
        architecture=model.architecture.model_dump(mode="json"),
        weights_sha256=digest,
        concept_names=model.concept_names,
    )
    return {
        DESCRIPTION_FILE_NAME: description.model_dump_json(indent=2).encode(),
        WEIGHTS_FILE_NAME: weights,
    }


def deserialise_model(files: Mapping[str, bytes]) -> ConceptModel:
    """Rebuild a model, in eval mode on the CPU, from the result of `serialise_model`.

    Raises InputError if the description is invalid or the weights do not match its hash.
    """
    try:
        description = ModelDescription.model_validate_json(files[DESCRIPTION_FILE_NAME])
        model = get_family(description.family).build_network(description.architecture)
    except ValueError as error:
        if isinstance(error, InputError):
            raise
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise InputError(
            f"{DESCRIPTION_FILE_NAME} is invalid, or was written by a newer version "
            f"({reason}). Export the model again, or upgrade."
        ) from error
    if hashlib.sha256(files[WEIGHTS_FILE_NAME]).hexdigest() != description.weights_sha256:
        raise InputError(
            f"{WEIGHTS_FILE_NAME} is not the file that was exported: its SHA-256 differs from "
            f"weights_sha256 in {DESCRIPTION_FILE_NAME}. Export the model again."
        )
    tensors = safetensors.torch.load(files[WEIGHTS_FILE_NAME])
    model.load_state_dict(
        {name: tensor for name, tensor in tensors.items() if not name.startswith(TENSOR_PREFIX)}
    )
    model.calibration = Calibration.from_tensors(tensors)
    model.concept_names = description.concept_names
    return model.eval()


def load_model(directory: str | Path) -> ConceptModel:
    """Load the model that `interp export` wrote to `directory`.

    It is in eval mode on the CPU, and maps raw inputs to logits.
    Raises InputError if a file is missing or invalid.
    """
    try:
        files = {
            name: (Path(directory) / name).read_bytes()
            for name in (DESCRIPTION_FILE_NAME, WEIGHTS_FILE_NAME)
        }
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}. Pass a directory that `interp export` wrote."
        ) from error
    return deserialise_model(files)
