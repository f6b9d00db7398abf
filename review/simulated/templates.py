"""The shapes that the simulated reviewer can name, drawn over a square patch.

Nothing but the simulated reviewer may import this module; import-linter enforces that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.complex128]  # x + iy in patch widths, with y pointing up

SIDES = ("right", "upper right", "top", "upper left", "left", "lower left", "bottom", "lower right")
ORIENTATIONS = (
    "horizontal",
    "gently rising",
    "rising diagonal",
    "steeply rising",
    "vertical",
    "steeply falling",
    "falling diagonal",
    "gently falling",
)
MIN_SIZE_FOR_SHAPES = 8
"""In a smaller patch, corners and curves are indistinguishable from lines."""
MAX_SIZE_FOR_EDGES = 11
"""In a larger patch of a stroke, both of its sides are visible."""
SHAPE_PENALTY = 0.04
"""Subtracted from the correlation of all but lines and edges, so a slight bend is still a line.

A loop's penalty is double, because the mean of several curves looks closed.
"""


@dataclass(frozen=True)
class Templates:
    """Bright shapes on a dark background, with the name and the score penalty of each."""

    names: tuple[str, ...]
    patterns: NDArray[np.float32]  # [T, size, size]
    penalties: NDArray[np.float32]  # [T]


@cache
def build_templates(size: int, *, with_edges: bool) -> Templates:
    """Return every shape at shifts of up to a quarter of `size` pixels. The result is cached."""
    max_shift = max(1, size // 4)
    axis = (np.arange(size + 2 * max_shift) - (size - 1) / 2 - max_shift) / size
    canvas = axis[None, :] - 1j * axis[:, None]
    entries: list[tuple[str, float, NDArray[np.float64]]] = []
    for name, points in _generate_strokes(size):
        distance = abs(canvas[..., None] - points).min(axis=-1)
        penalty = 0 if name.endswith("line") else SHAPE_PENALTY * (1 + name.endswith("loop"))
        entries += [
            (name, penalty, np.exp(-0.5 * (distance / width) ** 2))
            for width in (max(0.08, 0.8 / size), max(0.13, 1.3 / size))
        ]
    for step, side in enumerate(SIDES if with_edges else ()):
        for turn in (-1 / 32, 0, 1 / 32):
            signed_distance = (canvas / _to_rotation(step / 8 + turn)).real
            entries.append((f"{side} edge", 0, -np.tanh(8 * signed_distance)))
    names, penalties, patterns = zip(*entries, strict=True)
    stack = np.array(patterns, dtype=np.float32)
    shifts = list(product(range(2 * max_shift + 1), repeat=2))
    return Templates(
        names=names * len(shifts),
        patterns=np.concatenate([stack[:, y : y + size, x : x + size] for y, x in shifts]),
        penalties=np.tile(np.array(penalties, dtype=np.float32), len(shifts)),
    )


def _generate_strokes(size: int) -> Iterator[tuple[str, Points]]:
    """Yield each stroke's name, and points along its centre line."""
    ray = np.linspace(0, 1, 32) + 0j
    line = np.concatenate([ray, -ray])
    for step, orientation in enumerate(ORIENTATIONS):
        yield f"{orientation} line", line * _to_rotation(step / 16)
    yield "spot", ray[:1]
    if size < MIN_SIZE_FOR_SHAPES:
        return
    circle = np.exp(1j * np.linspace(-np.pi, np.pi, 48))
    yield "small loop", 0.18 * circle
    yield "loop", 0.28 * circle
    for step in range(4):
        rotation = _to_rotation(step / 8)
        yield "crossing", np.concatenate([line, line * 1j]) * _to_rotation(step / 16)
        pair = np.concatenate([line + 0.2j, line - 0.2j])
        yield f"pair of {ORIENTATIONS[2 * step]} lines", pair * rotation
    for step, side in enumerate(SIDES):
        rotation = _to_rotation(step / 8)
        yield f"{side} tip", -ray * rotation
        yield f"junction, branching to the {side}", np.concatenate([line * 1j, ray]) * rotation
        for half_angle in (1 / 8, 1 / 12):
            arms = np.concatenate([ray * _to_rotation(half_angle), ray * _to_rotation(-half_angle)])
            yield f"{side} corner", (0.15 - arms) * rotation
        for name, radius in (("hook", 0.2), ("curve", 0.3), ("curve", 0.45)):
            arc = radius * np.exp(1j * np.linspace(-1.9, 1.9, 48))
            yield f"{side} {name}", (arc - radius + 0.15) * rotation


def _to_rotation(turns: float) -> complex:
    """Return the unit complex number that rotates by `turns` × 360°."""
    return complex(np.exp(2j * np.pi * turns))
