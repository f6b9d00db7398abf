"""The config values for convolutions over images, which several families share."""

import math
from typing import Any

from interp_core.config import RunConfig
from interp_core.families.base import DatasetSummary

FIRST_GRID_SIZE = 24


def has_image_settings(config: RunConfig) -> bool:
    """Return whether `config` sets a key that applies only to images."""
    return bool(
        config.backbone.name
        or config.augmentation.model_dump(exclude_defaults=True)
        or config.contrast.model_dump(exclude_defaults=True)
        or config.prototypes.saturation
        or any(
            layer.anchor or layer.lines or layer.coherence or layer.simplicity
            for layer in config.layers
        )
    )


def derive_image_values(
    config: RunConfig, data: DatasetSummary, *, min_stride: int = 1
) -> dict[str, Any]:
    """Return the geometry of each layer and the augmentation for `data`, by dotted config key.

    The first stride, at least `min_stride`, gives a grid of about FIRST_GRID_SIZE per side, which
    pooling halves.
    """
    short_side, long_side = sorted(data.input_shape[1:])
    values: dict[str, Any] = {
        "augmentation.shift": round(short_side / 20),
        "augmentation.mirror": data.survey.mirrors,
    }
    grid_stride = round(math.sqrt(short_side * long_side) / FIRST_GRID_SIZE)
    stride = max(min(min_stride, short_side), min(short_side // 4, grid_stride))
    for index, layer in enumerate(config.layers):
        if index == 0:
            kernel = min(short_side, max(layer.kernel, 2 * stride))
            layer = layer.model_copy(update={"stride": stride, "kernel": kernel})
        short_side = max(1, (short_side + 2 * layer.padding - layer.kernel) // layer.stride + 1)
        pool = layer.pool if short_side >= 2 * layer.pool else 1
        short_side //= pool
        geometry = layer.model_dump(include={"stride", "kernel", "padding"}) | {"pool": pool}
        values |= {f"layers.{index}.{key}": value for key, value in geometry.items()}
    return values
