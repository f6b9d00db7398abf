"""Loss terms of the layer-wise family, mainly regularisers for interpretability."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from interp_core.nn.correlation import compute_shifted_correlations
from interp_core.nn.receptive_field import ReceptiveField

MAX_DUPLICATE_SHIFT = 2
"""The offset, in positions, up to which a shifted copy of a neuron counts as its duplicate."""
MAX_TRAINED_CORRELATION = 0.7
"""Training keeps anchored neurons' correlations below this, so that few end as duplicates."""
DUPLICATE_WEIGHT = 2


def compute_sparsity_loss(activations: Tensor) -> Tensor:
    """Return the mean of the non-negative `activations` [N, neurons, h, w].

    A sum over positions would be hundreds of times larger than the prediction loss.
    """
    return _flatten_positions(activations).mean()


def compute_correlation_loss(activations: Tensor, accepted_count: int) -> Tensor:
    """Return the mean |Pearson r| between the first `accepted_count` neurons and the others.

    `activations` is [N, neurons, h, w]. The result is 0 if either group is empty.
    """
    if accepted_count in (0, activations.shape[1]):
        return activations.new_zeros(())
    columns = _standardise_columns(_flatten_positions(activations))
    return (columns[:, :accepted_count].T @ columns[:, accepted_count:]).abs().mean()


def compute_selectivity_loss(preactivations: Tensor, selectivity: float) -> Tensor:
    """Return the mean hinge on neurons whose mean is not `selectivity` deviations below zero.

    `preactivations` is [N, neurons, h, w]. The loss does not depend on a neuron's scale. For normal
    preactivations, a selectivity of 1.3 means that a neuron fires at a tenth of the positions.
    """
    columns = _flatten_positions(preactivations)
    mean = columns.mean(0)
    deviation = ((columns - mean).square().mean(0) + 1e-12).sqrt()
    return (mean / deviation + selectivity).relu().mean()


def compute_duplicate_loss(responses: Tensor) -> Tensor:
    """Return the hinge on shifted correlations of `responses` [N, neurons, h, w], per neuron.

    The maps are averaged over blocks first: two neurons that peak a position apart mark one thing.
    """
    if min(responses.shape[2:]) >= 4 * MAX_DUPLICATE_SHIFT:
        responses = functional.avg_pool2d(responses, MAX_DUPLICATE_SHIFT)
    correlations = compute_shifted_correlations(responses, 1).triu(1)
    excess = (correlations - MAX_TRAINED_CORRELATION).relu()
    return DUPLICATE_WEIGHT * excess.sum() / len(correlations)


def compute_coherence(preactivations: Tensor, images: Tensor, field: ReceptiveField) -> Tensor:
    """Measure how well a single linear template predicts each neuron's response.

    The template is the response-weighted mean of the image patches. Its filter output is rescaled
    to the mean and standard deviation of `preactivations`, and rectified. A neuron that mixes
    unrelated patterns scores low, and is hard to name.

    Args:
        preactivations: The ReLU inputs [N, neurons, h, w].
        images: The raw inputs [N, C, H, W].
        field: The neurons' receptive field.

    Returns:
        The correlation of the predicted and actual responses [neurons], in [−1, 1].
    """
    grid = preactivations.shape[2:]
    preactivations = _flatten_positions(preactivations)
    responses = preactivations.relu()
    with torch.no_grad():
        patches = extract_patches(images, field, grid)
        patches = patches - patches.mean(0)
        template_outputs = _standardise_columns(patches @ (patches.T @ responses))
        mean = preactivations.mean(0)
        predicted = _standardise_columns(
            (template_outputs * (preactivations - mean).norm(dim=0) + mean).relu()
        )
    return (_standardise_columns(responses) * predicted).sum(0)


def compute_principal_components(
    images: Tensor, field: ReceptiveField, grid: Sequence[int]
) -> Tensor:
    """Return the first M = `field.size` principal components of the patches, as [C·size², M]."""
    patches = extract_patches(images, field, grid)
    components: Tensor = torch.linalg.svd(patches - patches.mean(0), full_matrices=False).Vh
    return components[: field.size].T


def compute_component_basis(
    images: Tensor, field: ReceptiveField, grid: Sequence[int], components: Tensor
) -> Tensor:
    """Project every patch of `images` [N, C, H, W] onto `components` [C·size², M].

    Returns the centred and orthonormalised projections [N·h·w, M], where `grid` is (h, w).
    """
    kernels = components.T.reshape(-1, images.shape[1], field.size, field.size)
    extents = ((count - 1) * field.stride + field.size + field.start for count in grid)
    pad_bottom, pad_right = (
        extent - side for extent, side in zip(extents, images.shape[2:], strict=True)
    )
    padded = functional.pad(images, (-field.start, pad_right, -field.start, pad_bottom))
    projections = _flatten_positions(functional.conv2d(padded, kernels, stride=field.stride))
    basis: Tensor = torch.linalg.qr(projections - projections.mean(0)).Q
    return basis


def compute_simplicity(preactivations: Tensor, basis: Tensor) -> Tensor:
    """Return the R² [neurons] of each neuron's response, regressed on the principal components.

    `preactivations` is [N, neurons, h, w], and `basis` is from `compute_component_basis`. A neuron
    that depends on fine detail, or on a conjunction of patterns, scores low.
    """
    return (
        (basis.T @ _standardise_columns(_flatten_positions(preactivations).relu())).square().sum(0)
    )


def compute_dead_relu_penalty(preactivations: Tensor) -> Tensor:
    """Return the mean over neurons of max(0, 0.1 − the mean per-image peak preactivation).

    `preactivations` is [N, neurons, h, w]. A dead ReLU gets no other gradient to recover from.
    """
    peaks = functional.max_pool2d(preactivations, preactivations.shape[2:])
    return (0.1 - peaks.mean(0)).relu().mean()


def compute_off_centre_penalty(weights: Tensor) -> Tensor:
    """Return the mean of max(0, |centroid| − k/5) for the squared `weights` [neurons, C, k, k].

    A card marks the centre of the receptive field, which misleads if the weights are at the edge.
    """
    side = weights.shape[-1]
    offsets = torch.arange(side, device=weights.device) - (side - 1) / 2
    mass = weights.square().sum(1)
    marginals = torch.stack([mass.sum(1), mass.sum(2)])
    centroids = marginals @ offsets / (marginals.sum(2) + 1e-12)
    return (centroids.abs() - side / 5).relu().mean()


def extract_patches(images: Tensor, field: ReceptiveField, grid: Sequence[int]) -> Tensor:
    """Return the patch of `images` [N, C, H, W] at each position of `grid`: [N·h·w, C·size²].

    The row order matches `_flatten_positions`.
    """
    padded = functional.pad(images, (-field.start, field.size) * 2)
    windows = padded.unfold(2, field.size, field.stride).unfold(3, field.size, field.stride)
    return windows[:, :, : grid[0], : grid[1]].permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(0, 2)


def _flatten_positions(maps: Tensor) -> Tensor:
    """[N, C, h, w] → [N·h·w, C]."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


def _standardise_columns(columns: Tensor) -> Tensor:
    """Give each column zero mean and unit norm. `layer_norm` is one operation in each pass."""
    row_count = len(columns)
    standardised = functional.layer_norm(columns.T, (row_count,), eps=1e-6 / row_count)
    return standardised.T / math.sqrt(row_count)
