"""The standalone core of Interp Pipeline: data, networks, training, bounds and attacks.

Public names are imported lazily, so that importing a config does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interp_core.attacks.api import attack
    from interp_core.attacks.epsilon_sweep import attack_at_each
    from interp_core.concepts.interpretability import (
        degree,
        interpretable,
        interpretable_in_sequence,
    )
    from interp_core.families.serialization import load_model
    from interp_core.inference.predictor import load_predictor
    from interp_core.verification.certificates import bound_output, certified_radius, certify

__all__ = [
    "attack",
    "attack_at_each",
    "bound_output",
    "certified_radius",
    "certify",
    "degree",
    "interpretable",
    "interpretable_in_sequence",
    "load_model",
    "load_predictor",
]

_MODULE_BY_NAME = {
    "attack": "attacks.api",
    "attack_at_each": "attacks.epsilon_sweep",
    "bound_output": "verification.certificates",
    "certified_radius": "verification.certificates",
    "certify": "verification.certificates",
    "degree": "concepts.interpretability",
    "interpretable": "concepts.interpretability",
    "interpretable_in_sequence": "concepts.interpretability",
    "load_model": "families.serialization",
    "load_predictor": "inference.predictor",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
