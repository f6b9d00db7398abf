"""The fitted calibration of a model, and its representation as named tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from interp_core.nn.familiarity import ColumnLimits, Ellipsoid

TENSOR_PREFIX = "calibration."
"""Distinguishes these tensors from the weights in `model.safetensors`."""


@dataclass(frozen=True)
class ProbabilityScaling:
    """probabilities = softmax(logits / temperature + offsets)."""

    temperature: Tensor  # [1]
    offsets: Tensor  # [classes]: restores the class frequencies after balanced sampling

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        """Map `logits` [N, classes] to probabilities of the same shape."""
        return (logits / self.temperature.to(logits) + self.offsets.to(logits)).softmax(1)


@dataclass(frozen=True)
class Calibration:
    """Not a torch module, so that it enters neither `state_dict` nor any concept's fingerprint."""

    features: Ellipsoid
    image_statistics: Ellipsoid | None = None
    columns: ColumnLimits | None = None
    scaling: ProbabilityScaling | None = None
    """None for regression."""

    def to_tensors(self) -> dict[str, Tensor]:
        return {
            f"{TENSOR_PREFIX}{part_name}.{name}": tensor
            for part_name, part in vars(self).items()
            if part is not None
            for name, tensor in vars(part).items()
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Calibration | None":
        """Invert `to_tensors`, ignoring other tensors. Return None if there is no calibration."""
        fields_by_part: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            if key.startswith(TENSOR_PREFIX):
                _, part_name, name = key.split(".")
                fields_by_part.setdefault(part_name, {})[name] = tensor
        parts = {name: _PART_TYPES[name](**fields) for name, fields in fields_by_part.items()}
        return cls(**parts) if parts else None


_PART_TYPES: dict[str, Any] = {
    "features": Ellipsoid,
    "image_statistics": Ellipsoid,
    "columns": ColumnLimits,
    "scaling": ProbabilityScaling,
}
