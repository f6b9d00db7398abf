"""The data that cards are drawn from: samples and responses, without labels or weights."""

import io
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.nn.receptive_field import ReceptiveField

EVIDENCE_SAMPLE_COUNT = 512


@dataclass(frozen=True)
class Evidence:
    """The evidence for convolutional neurons."""

    images: NDArray[np.float32]  # [N, C, H, W]
    responses: NDArray[np.float32]  # [N, cards, h, w]
    field: ReceptiveField
    accepted_responses: NDArray[np.float32] | None = None  # [N, concepts, h, w]
    """Those of the concepts in `ReviewBatch.accepted_names`. None if they were not stored."""

    def to_bytes(self) -> bytes:
        """Responses are stored as float16, divided by each neuron's maximum."""
        arrays = {
            "pixels": (self.images * 255).round().astype(np.uint8),
            "responses": _compress_responses(self.responses),
            "field": astuple(self.field),
        }
        if self.accepted_responses is not None:
            arrays["accepted_responses"] = _compress_responses(self.accepted_responses)
        return _encode_npz(arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> Evidence:
        arrays = _decode_npz(content)
        accepted = arrays.get("accepted_responses")
        return cls(
            images=np.divide(arrays["pixels"], 255, dtype=np.float32),
            responses=arrays["responses"].astype(np.float32),
            field=ReceptiveField(*arrays["field"].tolist()),
            accepted_responses=None if accepted is None else accepted.astype(np.float32),
        )


@dataclass(frozen=True)
class RowEvidence:
    """The evidence for dense neurons over a table."""

    rows: NDArray[np.float32]  # [N, features], in their own units
    responses: NDArray[np.float32]  # [N, cards]
    pulls: NDArray[np.float32]  # [cards, features]: the mean gradient, per standard deviation
    names: tuple[str, ...]
    is_flag: tuple[bool, ...]

    def rank_features(self, index: int) -> list[int]:
        """Return the features with a nonzero gradient for card `index`, by descending magnitude."""
        magnitudes = abs(self.pulls[index])
        ranked = np.argsort(-magnitudes, kind="stable")
        return [int(feature) for feature in ranked if magnitudes[feature] > 0]

    def describe_features(self, weights: NDArray[np.float32]) -> str:
        """Name up to three dominant features of `weights`, as in "high alcohol, low acidity"."""
        magnitudes = abs(weights)
        prefixes = [("not ", "") if is_flag else ("low ", "high ") for is_flag in self.is_flag]
        return ", ".join(
            f"{prefixes[feature][int(weights[feature] > 0)]}{self.names[feature][:55]}"
            for feature in np.argsort(-magnitudes)[:3]
            if magnitudes[feature] > magnitudes.max() / 5
        )

    def to_bytes(self) -> bytes:
        return _encode_npz(vars(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> RowEvidence:
        return cls(**_decode_npz(content, "names", "is_flag"))


@dataclass(frozen=True)
class PrototypeEvidence:
    decoded: NDArray[np.float32]  # [cards, ...]
    nearest: NDArray[np.float32]  # [cards, samples, ...], from the training split
    others: NDArray[np.float32]  # [N, ...], held out
    spread: NDArray[np.float32]  # the scale of each column or channel, in the training split
    columns: tuple[str, ...]

    def to_bytes(self) -> bytes:
        return _encode_npz(vars(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> PrototypeEvidence:
        return cls(**_decode_npz(content, "columns"))


@dataclass(frozen=True)
class CurveEvidence:
    effects: NDArray[np.float64]  # [cards]: the root mean square of the curve over the rows
    errors: NDArray[np.float64]  # [cards]: the same of its standard error

    def to_bytes(self) -> bytes:
        return _encode_npz(vars(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> CurveEvidence:
        return cls(**_decode_npz(content))


def _compress_responses(responses: NDArray[np.float32]) -> NDArray[np.float16]:
    peaks = responses.max(axis=(0, 2, 3), keepdims=True, initial=0).clip(1e-30)
    return (responses / peaks).astype(np.float16)


def _encode_npz(arrays: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _decode_npz(content: bytes, *tuple_fields: str) -> dict[str, Any]:
    arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
    return arrays | {name: tuple(arrays[name].tolist()) for name in tuple_fields}
