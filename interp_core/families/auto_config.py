"""Resolving `auto: true`: network sizes, augmentation, ε and epochs derived from the dataset."""

import json
import math
from typing import Any

from interp_core.config import RunConfig
from interp_core.config_file import apply_overrides
from interp_core.data.modality import get_modality
from interp_core.families.base import DatasetSummary, get_family

CLASS_DISTANCE_TO_EPS_RATIO = 25
"""The ratio of the distance between classes to the selected ε."""
MAX_SHARD_ELEMENTS = 2**23


def resolve_auto_config(config: RunConfig, data: DatasetSummary) -> RunConfig:
    """Return `config` with values derived from `data` if `config.auto` is set, else unchanged.

    Keys in `config.fixed` keep their values. Raises InputError if `config` does not support `data`.
    """
    if not config.auto:
        return config
    family = get_family(config.family)
    family.check_compatibility(config, data)
    values = _derive_training_values(config, data) | _derive_eps_values(config, data)
    values |= family.derive_auto_values(config, data)
    overrides = [
        f"{key}={json.dumps(value)}"
        for key, value in values.items()
        if not any(f"{key}.".startswith(f"{fixed_key}.") for fixed_key in config.fixed)
    ]
    return apply_overrides(config.model_copy(update={"auto": False, "fixed": ()}), overrides)


def _derive_training_values(config: RunConfig, data: DatasetSummary) -> dict[str, Any]:
    """A preset's epochs are for 1,000 samples, and scale with 1 / sqrt(sample count)."""
    training = config.training
    factor = min(3, math.sqrt(1000 / data.train))
    return {
        f"training.{name}": float(f"{max(1, factor * getattr(training, name)):.2g}")
        for name in ("epochs", "retry_epochs", "head_epochs")
    } | {
        "training.batch_size": max(
            8, min(data.train // 4, training.batch_size * (2 if data.train > 20_000 else 1))
        ),
        "evaluation.shard_size": min(
            2500, max(32, MAX_SHARD_ELEMENTS // math.prod(data.input_shape))
        ),
    }


def _derive_eps_values(config: RunConfig, data: DatasetSummary) -> dict[str, Any]:
    eps = get_modality(data).round_eps(data.survey.gap / CLASS_DISTANCE_TO_EPS_RATIO)
    eps = config.robustness.eps if "robustness.eps" in config.fixed else round(eps, 5)
    evaluation_eps = (
        [eps, min(1, round(2 * eps, 6))] if get_family(config.family).has_bounds(config) else [eps]
    )
    return {"robustness.eps": eps, "evaluation.eps": evaluation_eps}
