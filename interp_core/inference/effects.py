"""What a neuron does to a layer-wise network's output, and which pixels cause its response."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.runtime.device import apply_in_batches


@dataclass(frozen=True)
class AblationEffect:
    """How the outputs for N samples depend on one neuron."""

    predictions: NDArray[np.float32] | NDArray[np.int64]
    """The class indices, or the regression outputs [N], with the neuron in place."""
    support: NDArray[np.float32]
    """The fall [N] in the predicted class's log-odds, or in the regression output, without it."""
    changes_label: NDArray[np.bool_]
    """Whether the predicted class [N] differs without it. All False for regression."""


@torch.no_grad()
def compute_ablation_effects(
    network: LayerwiseNetwork, layer: int, x: Tensor, neurons: Sequence[int]
) -> list[AblationEffect]:
    """Set each of `neurons` of `layer` to 0 in turn, and compare the outputs for inputs `x`."""
    activations = apply_in_batches(network.get_prefix(layer + 1), x)
    is_last_layer = layer + 1 == len(network.layers)
    preactivations = activations if is_last_layer else network.get_conv(layer + 1)(activations)

    def compute_ablated_outputs(neuron: int) -> Tensor:
        if is_last_layer:
            return network.apply_head(activations.index_fill(1, torch.tensor(neuron), 0))
        # The next convolution is linear, so one channel's contribution can be subtracted.
        conv = network.get_conv(layer + 1)
        contribution = functional.conv2d(
            activations[:, [neuron]], conv.weight[:, [neuron]], None, conv.stride, conv.padding
        )
        return _apply_after_conv(network, layer + 1, preactivations - contribution)

    outputs = network.apply_head(network.layers[layer + 1 :](activations))
    labels = outputs.argmax(1)
    scores = _compute_decision_scores(outputs, labels)
    predictions = outputs[:, 0] if network.preparation.is_numeric else labels
    return [
        AblationEffect(
            predictions=predictions.numpy(),
            support=(scores - _compute_decision_scores(ablated, labels)).numpy(),
            changes_label=(ablated.argmax(1) != labels).numpy(),
        )
        for ablated in map(compute_ablated_outputs, neurons)
    ]


def compute_position_contributions(network: LayerwiseNetwork, layer: int, x: Tensor) -> Tensor:
    """Return response × gradient of the predicted logit, by position: [N, neurons, h, w].

    It is 0 at a position that pooling discards, or that no rule of the predicted class covers.
    """
    with torch.no_grad():
        preactivations = network.get_conv(layer)(network.get_prefix(layer)(x))
    preactivations.requires_grad_()
    logits = _apply_after_conv(network, layer, preactivations).amax(1)
    (gradient,) = torch.autograd.grad(logits.sum(), preactivations)
    contributions: Tensor = preactivations.detach() * gradient
    return contributions


def compute_pixel_causes(
    network: LayerwiseNetwork, layer: int, neuron: int, x: Tensor, position_weights: Tensor
) -> NDArray[np.float32]:
    """Return how much each pixel of images `x` [N, C, H, W] raises a neuron's response: [N, H, W].

    It is the positive part of gradient × (pixel − background), for the sum of the neuron's
    preactivations times `position_weights` [N, h, w]. The background is the image's median. Both
    factors are taken after the stem, where a clipped pixel still has a gradient. Over a backbone,
    whose features are no pixels, it is `position_weights`, upsampled. Each image's maximum is 1, or
    0 if its weights are all 0.
    """
    if network.architecture.backbone:
        causes = functional.interpolate(position_weights[:, None], x.shape[2:], mode="bilinear")
    else:
        pixels = network.stem(x).detach().requires_grad_()
        preactivations = network.get_conv(layer)(network.layers[:layer](pixels))[:, neuron]
        (gradient,) = torch.autograd.grad((preactivations * position_weights).sum(), pixels)
        background = pixels.flatten(2).median(2).values[..., None, None]
        causes = (gradient * (pixels - background)).detach()
    causes = causes.sum(1).relu()
    return (causes / causes.amax((1, 2), keepdim=True).clamp(min=1e-30)).numpy()


def _apply_after_conv(network: LayerwiseNetwork, layer: int, preactivations: Tensor) -> Tensor:
    activations = network.get_block(layer)[1:](preactivations)
    return network.apply_head(network.layers[layer + 1 :](activations))


def _compute_decision_scores(outputs: Tensor, labels: Tensor) -> Tensor:
    """Return the log-odds [N] of `labels`, or the output itself if there is only one."""
    if outputs.shape[1] == 1:
        return outputs[:, 0]
    others = outputs.scatter(1, labels[:, None], -torch.inf)
    return outputs.gather(1, labels[:, None])[:, 0] - others.logsumexp(1)
