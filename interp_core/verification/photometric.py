"""Certificates for a range of brightness or contrast, by splitting it (Mohapatra et al. 2020).

Each pixel is monotone in the factor, so the images at the ends of a subrange span a box that holds
all images in between. The box is rounded outwards to 8-bit levels, so it holds saved images too.
"""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor

from interp_core.bounds.interval import Interval
from interp_core.config import PhotometricKind
from interp_core.errors import InputError
from interp_core.model import ConceptModel, compute_top_k_mask
from interp_core.runtime.device import apply_in_batches
from interp_core.verification.certificates import (
    ROUNDING_TOLERANCE,
    compute_margin_bounds,
    validate_arguments,
)

SUBRANGE_COUNT = 32
"""The finest split of each half of the range."""


def scale_brightness(x: Tensor, factor: Tensor | float) -> Tensor:
    """Multiply images `x` [N, C, H, W] by `factor`, and clip them to [0, 1]."""
    return (x * factor).clamp(0, 1)


def scale_contrast(x: Tensor, factor: Tensor | float) -> Tensor:
    """Multiply each pixel's distance from its image's mean by `factor`, and clip to [0, 1]."""
    mean = x.mean((1, 2, 3), keepdim=True)
    return (mean + (x - mean) * factor).clamp(0, 1)


TRANSFORMS: dict[PhotometricKind, Callable[[Tensor, Tensor], Tensor]] = {
    "brightness": scale_brightness,
    "contrast": scale_contrast,
}


@torch.no_grad()
def certify_photometric_change(
    model: ConceptModel, x: Tensor, *, kind: PhotometricKind, max_change: float
) -> Tensor:
    """Return c [N] such that the label of `x` is constant for all factors from 1 − c to 1 + c.

    Args:
        model: An image classifier that supports IBP. The bounds are computed in float64.
        x: Images [N, C, H, W] in [0, 1].
        kind: What the factor scales.
        max_change: The largest c to try. Each c is a multiple of 1/32 of it, and may be 0.

    Raises:
        InputError: `model` is not such a classifier, or `max_change` is not in (0, 1].
    """
    validate_arguments(model, x, 0)
    if model.columns or kind not in TRANSFORMS or not 0 < max_change <= 1:
        raise InputError(
            f"kind={kind!r} with max_change={max_change} cannot be certified. Use an image model, "
            "brightness or contrast, and a max_change above 0 and at most 1."
        )
    float64_model = deepcopy(model).double()
    step_size = max_change / SUBRANGE_COUNT

    def verify_subranges(images: Tensor, labels: Tensor, mask: Tensor, factors: Tensor) -> Tensor:
        first, last = (TRANSFORMS[kind](images, end.view(-1, 1, 1, 1)) for end in factors.T)
        box = Interval(
            (255 * first.minimum(last)).floor() / 255, (255 * first.maximum(last)).ceil() / 255
        )
        margins = compute_margin_bounds(float64_model, box, labels, mask).label
        return margins.scatter(1, labels[:, None], torch.inf).amin(1) > ROUNDING_TOLERANCE

    def certify_batch(images: Tensor) -> Tensor:
        output = model.forward_with_scores(images)
        labels, mask = output.logits.argmax(1), compute_top_k_mask(output.scores, 1)
        limit = torch.full_like(labels, SUBRANGE_COUNT)
        for direction in (-1, 1):
            # Walk outwards from 1, and halve the width after each subrange that is not certified.
            position, width = torch.zeros_like(limit), limit.clone()
            while len(rows := ((position < limit) & (width > 0)).nonzero()[:, 0]):
                stop = (position + width).minimum(limit)[rows]
                factors = (
                    1 + direction * step_size * torch.stack([position[rows], stop], 1).double()
                )
                is_certified = verify_subranges(
                    images[rows].double(), labels[rows], mask[rows], factors
                )
                position[rows[is_certified]] = stop[is_certified]
                width[rows[~is_certified]] //= 2
            limit = position
        return step_size * limit.double()

    return apply_in_batches(certify_batch, x.to(next(model.parameters()))).to(x.device)
