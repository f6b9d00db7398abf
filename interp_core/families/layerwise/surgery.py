"""Initialisation, removal and reinitialisation of neurons."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from interp_core.families.layerwise.architecture import Architecture
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.runtime.device import apply_in_batches

INITIAL_ACTIVATION_RATE = 0.3
"""The fraction of positions at which a reinitialised neuron is active."""


@dataclass(frozen=True)
class NeuronWeights:
    """The parameters of some neurons of one layer, independent of a network."""

    weight: Tensor  # [neurons, C, k, k]
    bias: Tensor  # [neurons]

    def compute_preactivations(self, conv: nn.Conv2d, inputs: Tensor) -> Tensor:
        """Convolve `inputs` with the stride and padding of `conv`: [N, neurons, h, w]."""
        weight, bias = self.weight.to(inputs), self.bias.to(inputs)
        return nn.functional.conv2d(inputs, weight, bias, conv.stride, conv.padding)


def create_random_network(
    architecture: Architecture, generator: torch.Generator
) -> LayerwiseNetwork:
    """Create a network whose weights and biases are uniform in ±1/√fan-in.

    A layer with a single weight is initialised to 1 − x, because a random one is often dead. Two
    such layers compose to the identity, and can learn to clip an image from both sides.
    """
    network = LayerwiseNetwork(architecture)
    state = {
        name: tensor
        for name, tensor in network.state_dict().items()
        if name.startswith(("layers", "head"))
    }
    for name, tensor in state.items():
        weight = state[name.replace("bias", "weight")]
        tensor.copy_(_sample_uniform(tensor.shape, weight[0].numel(), generator))
        if weight.numel() == 1 and not architecture.columns:
            tensor.fill_(-1 if tensor is weight else 1)
    return network


def select_neurons(
    network: LayerwiseNetwork, layer: int, indices: Sequence[int]
) -> LayerwiseNetwork:
    """Return a copy of `network` whose `layer` has only the neurons at `indices`, in that order."""
    return _rebuild_network(network, layer, indices, len(indices))


@torch.no_grad()
def copy_neuron_weights(
    network: LayerwiseNetwork, layer: int, initial_neurons: NeuronWeights
) -> None:
    """Overwrite the leading neurons of `layer` with `initial_neurons`, in place."""
    for parameter, values in zip(
        network.get_conv(layer).parameters(),
        (initial_neurons.weight, initial_neurons.bias),
        strict=True,
    ):
        parameter[: len(values)] = values


@torch.no_grad()
def reinitialise_neurons(
    network: LayerwiseNetwork,
    layer: int,
    *,
    kept_indices: Sequence[int],
    width: int,
    images: Tensor,
    generator: torch.Generator,
) -> LayerwiseNetwork:
    """Return a copy whose `layer` has `width` neurons: `kept_indices`, then random new ones.

    The new neurons' outgoing weights are 0. Their biases are set on the raw inputs `images`, so
    that none starts dead.
    """
    network = _rebuild_network(network, layer, kept_indices, width)
    conv = network.get_conv(layer)
    assert conv.bias is not None
    new_weights = conv.weight[len(kept_indices) :]
    new_weights.copy_(_sample_uniform(new_weights.shape, conv.weight[0].numel(), generator))
    initialise_biases_from_data(network, layer, images, start_index=len(kept_indices))
    return network


@torch.no_grad()
def initialise_biases_from_data(
    network: LayerwiseNetwork, layer: int, images: Tensor, *, start_index: int = 0
) -> None:
    """Shift the biases of `layer` from `start_index` on, in place.

    Each of these neurons is then active at `INITIAL_ACTIVATION_RATE` on the raw inputs `images`.
    """
    conv = network.get_conv(layer)
    assert conv.bias is not None
    inputs = apply_in_batches(network.get_prefix(layer), images)
    preactivations = conv(inputs).transpose(0, 1).flatten(1)[start_index:]
    inactive_count = max(1, round((1 - INITIAL_ACTIVATION_RATE) * preactivations.shape[1]))
    conv.bias[start_index:] -= preactivations.kthvalue(inactive_count, dim=1).values


def _rebuild_network(
    network: LayerwiseNetwork, layer: int, indices: Sequence[int], width: int
) -> LayerwiseNetwork:
    """Keep the neurons at `indices`, and pad `layer` and its consumer with zeros up to `width`."""
    old_width = network.get_conv(layer).out_channels

    def select_and_pad(tensor: Tensor, dim: int) -> Tensor:
        selected = tensor.movedim(dim, 0)[list(indices)]
        padding = selected.new_zeros(width - len(indices), *selected.shape[1:])
        return torch.cat([selected, padding]).movedim(0, dim)

    state = network.state_dict()
    for name in (f"layers.{layer}.0.weight", f"layers.{layer}.0.bias"):
        state[name] = select_and_pad(state[name], 0)
    if (next_layer_key := f"layers.{layer + 1}.0.weight") in state:
        state[next_layer_key] = select_and_pad(state[next_layer_key], 1)
    else:
        head_weight = state["head.weight"].unflatten(1, (old_width, -1))
        state["head.weight"] = select_and_pad(head_weight, 1).flatten(1)
    rebuilt = LayerwiseNetwork(network.architecture.resize_layer(layer, width))
    rebuilt.load_state_dict(state)
    return rebuilt.to(network.head.weight.device)


def _sample_uniform(shape: torch.Size, fan_in: int, generator: torch.Generator) -> Tensor:
    values: Tensor = (2 * torch.rand(shape, generator=generator) - 1) / fan_in**0.5
    return values
