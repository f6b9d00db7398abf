"""Names the mean of a neuron's strongest patches after the best-matching template."""

import numpy as np
from numpy.typing import NDArray

from review.simulated.measurements import normalise_patches
from review.simulated.templates import MAX_SIZE_FOR_EDGES, SIDES, build_templates

OFFSETS = (
    "right",
    "above right",
    "above",
    "above left",
    "left",
    "below left",
    "below",
    "below right",
)
"""`SIDES` relative to a shape, worded so that they do not read as a rule's region."""
HUES = ("red", "orange", "yellow", "green", "cyan", "blue", "purple")
HUE_DEGREES = (0, 30, 60, 120, 180, 240, 300)


def name_colour(chroma: complex) -> str:
    """Return the hue of `chroma`, whose angle is 0° for red, 120° for green and 240° for blue."""
    return HUES[int(np.cos(np.radians(HUE_DEGREES) - np.angle(chroma)).argmax())]


def list_shape_names(mean_patch: NDArray[np.float32], *, is_photograph: bool) -> list[str]:
    """Return the name of the shape in `mean_patch` [size, size], and then more specific names.

    A more specific name adds the side on which the patch differs most from the template. In a
    photograph a shape can be dark or light; an edge is named as the outline of its dark side.
    """
    size = len(mean_patch)
    templates = build_templates(size, with_edges=is_photograph or size <= MAX_SIZE_FOR_EDGES)
    patterns = normalise_patches(templates.patterns)
    target = normalise_patches(mean_patch[None])[0]
    correlations = patterns @ target
    index = int(
        ((abs(correlations) if is_photograph else correlations) - templates.penalties).argmax()
    )
    name = templates.names[index]
    residual = (target - correlations[index] * patterns[index]).reshape(size, size)
    if is_photograph:
        residual = -residual
        side = name.removesuffix(" edge")
        if side == name:
            name = f"{'light' if correlations[index] > 0 else 'dark'} {name}"
        elif correlations[index] > 0:
            name = f"{SIDES[SIDES.index(side) - len(SIDES) // 2]} edge"
    axis = np.arange(size) - (size - 1) / 2
    sectors = np.round(np.angle(axis - 1j * axis[:, None]) * 4 / np.pi).astype(int) % len(SIDES)
    excess = np.bincount(sectors.ravel(), residual.ravel(), len(SIDES))
    detail = "darker" if is_photograph else "ink"
    return [name, *(f"{name} ({detail} {OFFSETS[side]})" for side in np.argsort(-excess))]
