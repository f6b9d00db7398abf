"""Detectors: standalone networks that map raw images to one concept's response map."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import cast

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from interp_core.config import LayerShape
from interp_core.families.layerwise.architecture import Geometry
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.nn.contrast import stretch_contrast
from interp_core.nn.correlation import compute_correlations
from interp_core.nn.pooling import MaxPool
from interp_core.nn.receptive_field import ReceptiveField
from interp_core.runtime.device import apply_in_batches

MIN_GREYSCALE_CORRELATION = 0.98
"""A detector is converted to greyscale if it retains this correlation with its neuron."""
RIDGE_REGULARISATION = 1e-10
CONTRAST_KEY = "contrast"
"""The entry of `Detector.weights` with the levels of its network's contrast stage, if any."""


class Detector:
    """One neuron with its upstream layers.

    It can be evaluated at every pixel, and so compared with a layer of any stride.
    """

    def __init__(self, layers: Sequence[LayerShape], weights: dict[str, Tensor]) -> None:
        self.layers = tuple(layers)
        self.weights = weights
        self.is_grey = weights["0.weight"].shape[1] == 1
        self.field = ReceptiveField()
        for layer in layers[:-1]:
            self.field = self.field.apply_window(layer.kernel, layer.stride, layer.padding)
            self.field = self.field.apply_window(layer.pool, layer.pool)
        self.field = self.field.apply_window(
            layers[-1].kernel, layers[-1].stride, layers[-1].padding
        )

    @classmethod
    def from_bytes(cls, layers: Sequence[LayerShape], content: bytes) -> "Detector":
        return cls(layers, safetensors.torch.load(content))

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(
            {name: tensor.contiguous() for name, tensor in self.weights.items()}
        )

    def is_compatible(self, images: Tensor, field: ReceptiveField) -> bool:
        """Return whether the detector can be compared with neurons of `field` on `images`.

        A colour detector requires colour images. The two receptive field sizes must be within a
        factor of 1.5, and the detector's must fit in the padded image.
        """
        smaller, larger = sorted((field.size, self.field.size))
        fits_image = self.field.size + 2 * self.field.start <= min(images.shape[2:])
        return (self.is_grey or images.shape[1] > 1) and larger <= 1.5 * smaller and fits_image

    def compute_preactivation(self, images: Tensor, geometry: Geometry) -> Tensor:
        """Return the last ReLU's input [N, h, w] at the receptive field centres of `geometry`."""
        return compute_preactivations([self], images, geometry)[:, 0]

    def _evaluate_on_grid(self, images: Tensor, geometry: Geometry) -> Tensor:
        """Return preactivations [N, outputs, h, w], resampled from dense ones if grids differ."""
        field = geometry.field
        if field == self.field:
            strided = self._apply_layers(images, dense=False)
            if strided.shape[2:] == geometry.grid:
                return strided
        dense = self._apply_layers(images, dense=True)
        offset = field.start - self.field.start + (field.size - self.field.size) / 2
        rows, columns = (
            (2 * (offset + field.stride * torch.arange(count)) + 1) / side - 1
            for count, side in zip(geometry.grid, dense.shape[2:], strict=True)
        )
        grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1).to(dense)
        return functional.grid_sample(
            dense, grid.expand(len(dense), -1, -1, -1), padding_mode="border", align_corners=False
        )

    def _apply_layers(self, images: Tensor, *, dense: bool) -> Tensor:
        """If `dense`, each stride is replaced by a dilation of all later operations."""
        x = _compute_brightness(images) if self.is_grey else images
        if CONTRAST_KEY in self.weights:
            x = stretch_contrast(x, self.weights[CONTRAST_KEY])
        dilation = 1
        for index, layer in enumerate(self.layers):
            weight, bias = self.weights[f"{index}.weight"], self.weights[f"{index}.bias"]
            x = functional.conv2d(
                x, weight, bias, 1 if dense else layer.stride, layer.padding * dilation, dilation
            )
            if index == len(self.layers) - 1:
                break
            if not dense:
                x = MaxPool(layer.pool)(x).relu()
                continue
            dilation *= layer.stride
            for dim in (2, 3):
                length = x.shape[dim] - (layer.pool - 1) * dilation
                windows = (x.narrow(dim, shift * dilation, length) for shift in range(layer.pool))
                x = reduce(torch.maximum, windows)
            x = x.relu()
            dilation *= layer.pool
        return x


def compute_preactivations(
    detectors: Sequence[Detector], images: Tensor, geometry: Geometry
) -> Tensor:
    """Return the preactivations [N, detectors, h, w] on `images`, on the grid of `geometry`.

    Detectors with identical upstream layers are evaluated as one network.
    """
    groups: dict[tuple[object, ...], list[int]] = {}
    for index, detector in enumerate(detectors):
        last_layer_prefix = f"{len(detector.layers) - 1}."
        upstream_weights = [
            tensor.numpy().tobytes()
            for name, tensor in sorted(detector.weights.items())
            if not name.startswith(last_layer_prefix)
        ]
        groups.setdefault((detector.layers, detector.is_grey, *upstream_weights), []).append(index)
    preactivations = images.new_empty(len(images), len(detectors), *geometry.grid)
    for indices in groups.values():
        first = detectors[indices[0]]
        names = [f"{len(first.layers) - 1}.{name}" for name in ("weight", "bias")]
        stacked = {
            name: torch.cat([detectors[index].weights[name] for index in indices]) for name in names
        }
        merged = Detector(first.layers, first.weights | stacked)
        preactivations[:, indices] = apply_in_batches(
            partial(merged._evaluate_on_grid, geometry=geometry), images
        )
    return preactivations


def _compute_brightness(images: Tensor) -> Tensor:
    return images.amax(1, keepdim=True)


@torch.no_grad()
def extract_detectors(network: LayerwiseNetwork, layer: int, images: Tensor) -> list[Detector]:
    """Return one detector for each neuron of `layer`.

    The detector of a colour-invariant neuron is refitted to the brightness of `images`
    [N, C, H, W], so that it also applies to greyscale data.
    """
    shapes = network.architecture.resize_layer(layer, 1).layers[: layer + 1]
    weights = {
        f"{index}.{name}": tensor.detach()
        for index in range(layer + 1)
        for name, tensor in network.get_conv(index).named_parameters()
    }
    if network.architecture.contrast:
        weights[CONTRAST_KEY] = network.stem.get_buffer("levels")
    if network.architecture.standardises:
        kernels = weights["0.weight"] / network.standardise.scale
        shift = (kernels * network.standardise.mean).sum((1, 2, 3))
        weights |= {"0.weight": kernels, "0.bias": weights["0.bias"] - shift}

    def split_by_neuron(weights: dict[str, Tensor]) -> list[Detector]:
        names = [f"{layer}.weight", f"{layer}.bias"]
        return [
            Detector(shapes, weights | {name: weights[name][[neuron]] for name in names})
            for neuron in range(network.get_conv(layer).out_channels)
        ]

    exact = split_by_neuron(weights)
    if exact[0].is_grey:
        return exact
    # Rotate the channels: on single-hue data, a neuron for that hue would appear colour-invariant.
    images = torch.cat([images.roll(shift, dims=1) for shift in range(images.shape[1])])
    brightness = _compute_brightness(images)
    if network.architecture.contrast:
        brightness = network.stem(brightness)
    weight, bias = fit_convolution(
        network.get_conv(0), brightness, network.get_conv(0)(network.stem(images))
    )
    greyscale = split_by_neuron(weights | {"0.weight": weight, "0.bias": bias})
    detected = compute_preactivations(
        greyscale, images, network.architecture.compute_geometry()[layer]
    ).relu()
    fidelities = compute_correlations(detected, network.compute_responses(layer, images)).diagonal()
    return [
        (greyscale if fidelity >= MIN_GREYSCALE_CORRELATION else exact)[neuron]
        for neuron, fidelity in enumerate(fidelities)
    ]


def fit_convolution(
    conv: nn.Conv2d, inputs: Tensor, preactivations: Tensor
) -> tuple[Tensor, Tensor]:
    """Fit a convolution by ridge regression.

    Args:
        conv: Supplies the kernel size, stride and padding.
        inputs: The convolution's input [N, C, H, W].
        preactivations: The target output [N, K, h, w].

    Returns:
        The weights [K, C, k, k] and the biases [K].
    """
    padding = cast(tuple[int, int], conv.padding)
    patches = functional.unfold(inputs, conv.kernel_size, 1, padding, conv.stride)
    design = functional.pad(patches.transpose(1, 2).flatten(0, 1), (0, 1), value=1).double()
    gram = design.T @ design
    gram += RIDGE_REGULARISATION * gram.trace() * torch.eye(len(gram)).to(gram) / len(gram)
    targets = preactivations.permute(0, 2, 3, 1).flatten(0, 2).double()
    solution: Tensor = torch.linalg.solve(gram, design.T @ targets).T.to(inputs)
    return solution[:, :-1].reshape(-1, inputs.shape[1], *conv.kernel_size), solution[:, -1]
