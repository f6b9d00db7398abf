"""Candidate neurons that start from clusters of real patches, and are held near them.

A neuron that starts at random learns whatever mixture lowers the loss. One that starts as the mean
of similar patches, and may turn only so far from it, keeps responding to those patches.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from interp_core.families.layerwise import losses
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.layerwise.rejections import Rejections
from interp_core.nn.correlation import compute_shifted_correlations
from interp_core.nn.kmeans import fit_spherical_kmeans
from interp_core.runtime.device import apply_in_batches

PATCH_COUNT = 12_000
CLUSTERS_PER_NEURON = 2
"""More clusters than neurons are fitted, because many are shifted copies of one another."""
DISTINCT_CORRELATION = 0.65
"""Clusters that correlate less with every chosen one are ranked by size alone."""
CENTRE_TOLERANCE = 0.1
"""The typical offset of a sampled stroke from its patch's centre, as a fraction of the side."""
INITIAL_ACTIVATION_RATE = 0.08
MAX_COMPARED_POSITIONS = 2**14


class ClusterAnchors:
    """Reinitialises the neurons of `layer` from `frozen_count` on, in place, from patch clusters.

    Larger clusters come first, unless they duplicate an earlier, frozen or rejected neuron.

    Args:
        network: The network, whose earlier layers produce the patches.
        layer: The zero-based layer index.
        images: Raw training inputs [N, C, H, W].
        generator: Samples the patches and the initial centroids.
        min_cosine: The minimum cosine of a kernel to its cluster's centroid, above 0.
        frozen_count: The number of leading neurons that keep their weights.
        rejections: The neurons rejected in earlier rounds.
    """

    @torch.no_grad()
    def __init__(
        self,
        network: LayerwiseNetwork,
        layer: int,
        images: Tensor,
        generator: torch.Generator,
        *,
        min_cosine: float,
        frozen_count: int = 0,
        rejections: Rejections | None = None,
    ) -> None:
        conv = network.get_conv(layer)
        assert conv.bias is not None
        self._weight, self._frozen_count, self._min_cosine = conv.weight, frozen_count, min_cosine
        kernels = conv.weight[frozen_count:]
        inputs = apply_in_batches(network.get_prefix(layer), images)
        has_background = not (layer or network.architecture.standardises)
        patches = _sample_patches(inputs, kernels.shape[2], has_background, generator)
        clusters = fit_spherical_kmeans(patches, CLUSTERS_PER_NEURON * len(kernels), generator)
        # Data with few distinct patches leaves the last neurons at their previous directions.
        previous = functional.normalize(kernels.flatten(1))[len(clusters.centroids) :]
        directions = torch.cat([clusters.centroids, previous]).view(-1, *kernels.shape[1:])

        position_count = math.prod(network.architecture.compute_geometry()[layer].grid)
        inputs = inputs[: max(16, MAX_COMPARED_POSITIONS // position_count)]
        projections = functional.conv2d(inputs, directions, None, conv.stride, conv.padding)
        values = projections.transpose(0, 1).flatten(1)
        inactive_count = max(1, round((1 - INITIAL_ACTIVATION_RATE) * values.shape[1]))
        thresholds = values.kthvalue(inactive_count, dim=1).values
        responses = (projections - thresholds[:, None, None]).relu()
        existing = [conv(inputs)[:, :frozen_count].relu()]
        if rejections:
            existing.append(rejections.neurons.compute_preactivations(conv, inputs).relu())
        indices = _select_distinct(responses, torch.cat(existing, 1), len(kernels))

        # A strong response is then about 1, whatever the scale of the inputs.
        peaks = responses.amax((2, 3)).quantile(0.9, dim=0)[indices]
        gains = 1 / peaks.where(peaks > 1e-3, 1)
        self._anchors = directions[indices]
        kernels.copy_(self._anchors * gains[:, None, None, None])
        conv.bias[frozen_count:] = -thresholds[indices] * gains

    @torch.no_grad()
    def project_weights(self, _progress: object = None) -> None:
        """Project each kernel onto the cone of directions within `min_cosine` of its cluster."""
        kernels, min_cosine = self._weight[self._frozen_count :], self._min_cosine
        axial = (kernels * self._anchors).sum((1, 2, 3), keepdim=True)
        residual = kernels - axial * self._anchors
        radial = residual.square().sum((1, 2, 3), keepdim=True).sqrt() + 1e-9
        slope = math.sqrt(1 - min_cosine**2) / min_cosine
        axial = axial.maximum((axial + radial * slope) * min_cosine**2).clamp(min=1e-3)
        kernels.copy_(axial * self._anchors + residual * (axial * slope / radial).clamp(max=1))


def _sample_patches(
    inputs: Tensor, kernel_size: int, has_background: bool, generator: torch.Generator
) -> Tensor:
    """Return zero-mean patches [PATCH_COUNT, C·k²] of `inputs`, preferring high contrast.

    With `has_background`, 0 means empty, and patches whose centre is on a stroke are preferred.
    """
    # Padding is used only if no patch fits without it, or the border would form clusters.
    missing = max(0, kernel_size - min(inputs.shape[2:]))
    inputs = functional.pad(inputs, (math.ceil(missing / 2),) * 4)
    mean, mean_square = (
        functional.avg_pool2d(maps.mean(1, keepdim=True), kernel_size, 1)[:, 0]
        for maps in (inputs, inputs.square())
    )
    weights = (mean_square - mean.square()).relu()
    if has_background:
        weights = weights * _compute_centredness(inputs.mean(1), kernel_size)
    cumulative = (weights.flatten().double().cpu() + 1e-12).cumsum(0)
    draws = torch.rand(PATCH_COUNT, generator=generator, dtype=torch.float64) * cumulative[-1]
    positions = torch.unravel_index(torch.searchsorted(cumulative, draws), weights.shape)
    windows = inputs.unfold(2, kernel_size, 1).unfold(3, kernel_size, 1).movedim(1, 3)
    patches = windows[positions].flatten(1)
    return patches - patches.mean(1, keepdim=True) if patches.shape[1] > 1 else patches


def _compute_centredness(ink: Tensor, kernel_size: int) -> Tensor:
    """Return [N, h, w]: each patch's central value, reduced if its centroid lies elsewhere."""
    offsets = (torch.arange(kernel_size).to(ink) - (kernel_size - 1) / 2) / kernel_size
    rows, columns = torch.meshgrid(offsets, offsets, indexing="ij")
    kernels = torch.stack([torch.ones_like(rows), rows, columns])[:, None]
    mass, down, right = functional.conv2d(ink[:, None], kernels).unbind(1)
    squared_distance = (down.square() + right.square()) / (mass.square() + 1e-9)
    centres = ink[:, kernel_size // 2 :, kernel_size // 2 :][:, : mass.shape[1], : mass.shape[2]]
    return centres * (-squared_distance / (2 * CENTRE_TOLERANCE**2)).exp()


def _select_distinct(responses: Tensor, existing: Tensor, count: int) -> list[int]:
    """Pick `count` channels of `responses` [N, C, h, w], the earliest that resemble none so far.

    When only near-duplicates of `existing` or picked channels remain, the least similar is next.
    """
    existing_count = existing.shape[1]
    correlations = compute_shifted_correlations(
        torch.cat([existing, responses], 1), losses.MAX_DUPLICATE_SHIFT
    ).cpu()[existing_count:]
    floor = torch.full((len(correlations), 1), DISTINCT_CORRELATION)
    similarity = torch.cat([floor, correlations[:, :existing_count]], 1).amax(1)
    indices = []
    for _ in range(count):
        indices.append(index := int(similarity.argmin()))
        similarity = similarity.maximum(correlations[:, existing_count + index])
        similarity[index] = torch.inf
    return indices
