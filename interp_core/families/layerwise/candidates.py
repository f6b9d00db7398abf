"""Selection and ranking of the neurons that are sent to review."""

import torch
from torch import Tensor

from interp_core.families.layerwise.losses import MAX_DUPLICATE_SHIFT
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.layerwise.rejections import Rejections
from interp_core.nn.correlation import compute_shifted_correlations
from interp_core.runtime.device import apply_in_batches
from interp_core.training.loop import compute_per_sample_loss

MIN_ACTIVE_FRACTION = 0.02
"""A neuron whose output varies on a smaller fraction of the images is dead."""
DUPLICATE_CORRELATION = 0.98
"""The response correlation at which two neurons are duplicates."""
NEAR_DUPLICATE_CORRELATION = 0.8
"""The same for anchored neurons, which training keeps apart."""
MAX_COMPARED_POSITIONS = 2**15
MAX_EXCESS_CORRELATION = 0.1
"""A neuron that exceeds a rejected neuron's correlation limit by this much is its duplicate."""


def compute_taylor_importance(
    network: LayerwiseNetwork, layer: int, images: Tensor, labels: Tensor
) -> Tensor:
    """Estimate, to first order, how much the loss changes if a neuron of `layer` is removed.

    Takes `images` [N, ...] and `labels` [N]. Returns [neurons], with 0 for dead neurons.
    """
    output = apply_in_batches(
        torch.no_grad()(network.get_prefix(layer + 1)), images
    ).requires_grad_()
    logits = network.apply_head(network.layers[layer + 1 :](output))
    (gradient,) = torch.autograd.grad(compute_per_sample_loss(logits, labels).sum(), output)
    output = output.detach()
    importance: Tensor = (output * gradient).sum((2, 3)).abs().mean(0).clamp(min=1e-12)
    is_active: Tensor = (output - output.median(0).values).abs().amax((2, 3)) > 1e-3
    return importance * (is_active.float().mean(0) >= MIN_ACTIVE_FRACTION)


def select_candidates(
    network: LayerwiseNetwork,
    layer: int,
    images: Tensor,
    labels: Tensor,
    *,
    accepted_count: int,
    initial_count: int = 0,
    is_anchored: bool = False,
    rejections: Rejections | None = None,
) -> list[int]:
    """Select the neurons of `layer` that are not accepted, dead, unused, duplicate or rejected.

    A duplicate may be shifted by up to `MAX_DUPLICATE_SHIFT` positions.

    Args:
        network: The trained network.
        layer: The index of the layer under review.
        images: Inputs [N, ...] on which the neurons are compared.
        labels: Their labels [N].
        accepted_count: The number of leading neurons that are already accepted.
        initial_count: The number of leading neurons that were initialised from the pool.
        is_anchored: Whether the layer sets `anchor`, so that near-duplicates are excluded too.
        rejections: The neurons rejected in earlier rounds.

    Returns:
        Neuron indices: those from the pool first, then the rest by descending importance.
    """
    importance = compute_taylor_importance(network, layer, images, labels)
    importance *= network.get_used_neurons(layer)
    with torch.no_grad():
        inputs = apply_in_batches(network.get_prefix(layer), images)
        responses = network.get_conv(layer)(inputs).relu()
        compared_count = max(16, MAX_COMPARED_POSITIONS // responses[0, 0].numel())
        similarity = compute_shifted_correlations(responses[:compared_count], MAX_DUPLICATE_SHIFT)
        if rejections:
            excess = rejections.compute_excess_correlation(
                network.get_conv(layer), inputs, responses
            )
            importance[excess >= MAX_EXCESS_CORRELATION] = 0
    selected = list(range(accepted_count))
    for neuron in (*range(initial_count), *importance.argsort(descending=True).tolist()):
        is_strict = is_anchored and neuron >= initial_count
        limit = NEAR_DUPLICATE_CORRELATION if is_strict else DUPLICATE_CORRELATION
        if (
            neuron not in selected
            and importance[neuron] > 0
            and (similarity[neuron, selected] < limit).all()
        ):
            selected.append(neuron)
    return selected[accepted_count:]
