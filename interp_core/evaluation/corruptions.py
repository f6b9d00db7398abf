"""Common image corruptions, after Hendrycks and Dietterich (2019), and the outcomes under them."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from interp_core.config import CorruptionKind, EvaluationConfig
from interp_core.evaluation.corruption_metrics import (
    CERTIFIED_CHANGES,
    CorruptionOutcomes,
    list_certified_kinds,
    list_conditions,
)
from interp_core.model import ConceptModel, compute_top_k_mask
from interp_core.runtime.device import choose_batch_size
from interp_core.verification.photometric import (
    certify_photometric_change,
    scale_brightness,
    scale_contrast,
)


def add_noise(x: Tensor, deviation: float, generator: torch.Generator) -> Tensor:
    return (x + deviation * torch.randn(x.shape, generator=generator).to(x)).clamp(0, 1)


def blur_images(x: Tensor, fraction: float) -> Tensor:
    """Apply a Gaussian whose standard deviation is `fraction` of the shorter side."""
    sigma = fraction * min(x.shape[2:])
    radius = math.ceil(3 * sigma)
    kernel = (-(torch.arange(-radius, radius + 1).to(x) / sigma).square() / 2).softmax(0)
    planes = functional.pad(x, [radius] * 4, mode="replicate").flatten(0, 1)[:, None]
    for shape in ((1, 1, -1, 1), (1, 1, 1, -1)):
        planes = functional.conv2d(planes, kernel.view(shape))
    return planes.reshape(x.shape).clamp(0, 1)


def compress_images(x: Tensor, quality: float) -> Tensor:
    """Encode each image as a JPEG of `quality`, and decode it."""
    decoded = []
    for pixels in (255 * x).round().byte().movedim(1, -1).squeeze(-1).numpy(force=True):
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=int(quality))
        decoded.append(np.atleast_3d(np.asarray(Image.open(buffer))))
    return torch.from_numpy(np.stack(decoded)).movedim(-1, 1).to(x) / 255


def shift_images(x: Tensor, fraction: float, generator: torch.Generator) -> Tensor:
    """Move each image along a random diagonal by `fraction` of each side, at least one pixel."""
    sides = torch.tensor([x.shape[3], x.shape[2]])
    offsets = (fraction * sides).round().clamp(min=1) * _sample_signs(generator, len(x), 2)
    matrices = torch.eye(2, 3).repeat(len(x), 1, 1)
    matrices[:, :, 2] = 2 * offsets / sides
    return _warp_images(x, matrices)


def rotate_images(x: Tensor, degrees: float, generator: torch.Generator) -> Tensor:
    """Rotate each image about its centre by `degrees`, in a random direction."""
    angle = math.radians(degrees) * _sample_signs(generator, len(x))
    aspect_ratio = x.shape[3] / x.shape[2]
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros(len(x))
    entries = [cos, -sin / aspect_ratio, zero, sin * aspect_ratio, cos, zero]
    return _warp_images(x, torch.stack(entries, 1).view(-1, 2, 3))


CORRUPTIONS: dict[CorruptionKind, Callable[[Tensor, float, torch.Generator], Tensor]] = {
    "brightness": lambda x, factor, _: scale_brightness(x, factor),
    "contrast": lambda x, factor, _: scale_contrast(x, factor),
    "blur": lambda x, fraction, _: blur_images(x, fraction),
    "noise": add_noise,
    "jpeg": lambda x, quality, _: compress_images(x, quality),
    "shift": shift_images,
    "rotation": rotate_images,
}
"""Each maps images [N, C, H, W] in [0, 1] and a severity to images of the same shape and range."""


@dataclass(frozen=True)
class _Decisions:
    labels: Tensor  # [N]
    explanation: Tensor  # bool [N, concepts]


@torch.no_grad()
def evaluate_corruptions(
    model: ConceptModel,
    x: Tensor,
    labels: Tensor,
    config: EvaluationConfig,
    generator: torch.Generator,
) -> CorruptionOutcomes:
    """Classify images `x` under each of `config.corruptions`, and certify those that can be."""
    clean = _compute_decisions(model, x, config.k)
    corrupted = [
        _compute_decisions(model, CORRUPTIONS[kind](x, severity, generator), config.k)
        for kind, severity in list_conditions(config)
    ]
    is_correct = clean.labels == labels
    kinds = list_certified_kinds(config) if model.has_bounds else []
    certified_change = x.new_zeros(len(x), len(kinds), dtype=torch.float64)
    for index, kind in enumerate(kinds):
        certified_change[is_correct, index] = certify_photometric_change(
            model, x[is_correct], kind=kind, max_change=max(CERTIFIED_CHANGES)
        )
    arrays = {
        "labels": labels,
        "clean_predicted": clean.labels,
        "predicted": torch.stack([decisions.labels for decisions in corrupted], 1),
        "same_explanation": torch.stack(
            [(decisions.explanation == clean.explanation).all(1) for decisions in corrupted], 1
        ),
    }
    if kinds:
        arrays["certified_change"] = certified_change
    return CorruptionOutcomes(**{name: array.numpy(force=True) for name, array in arrays.items()})


def _compute_decisions(model: ConceptModel, x: Tensor, k: int) -> _Decisions:
    labels, explanations = [], []
    for batch in x.split(choose_batch_size(x)):
        output = model.forward_with_scores(batch)
        labels.append(output.logits.argmax(1))
        explanations.append(compute_top_k_mask(output.scores, k))
    return _Decisions(torch.cat(labels), torch.cat(explanations))


def _sample_signs(generator: torch.Generator, *shape: int) -> Tensor:
    return 2 * torch.randint(2, shape, generator=generator) - 1


def _warp_images(x: Tensor, matrices: Tensor) -> Tensor:
    grid = functional.affine_grid(matrices.to(x), list(x.shape), align_corners=False)
    return functional.grid_sample(x, grid, padding_mode="border", align_corners=False).clamp(0, 1)
