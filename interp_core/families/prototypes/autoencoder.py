"""The encoder and decoder between the input space and the prototypes' latent space."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from interp_core.families.prototypes.architecture import PrototypeArchitecture
from interp_core.nn.input_conv import InputConv
from interp_core.nn.pooling import MaxPool
from interp_core.nn.standardise import Standardise

DECODER_WIDTH = 256
MAX_DECODED_SIDE = 64
"""Larger images are decoded at a size reduced by an integer factor, and then upsampled."""


def build_encoder_body(architecture: PrototypeArchitecture) -> nn.Sequential:
    """Build the encoder without its final linear layer."""
    body = nn.Sequential(Standardise(architecture, architecture.margin, architecture.limits))
    channels = architecture.input_shape[0]
    in_features = architecture.feature_count
    for layer in architecture.layers:
        conv_class = nn.Conv2d if len(body) > 1 else InputConv
        body.append(conv_class(channels, layer.neurons, layer.kernel, layer.stride, layer.padding))
        if layer.pool > 1:
            body.append(MaxPool(layer.pool))
        if architecture.batch_norm:
            body.append(nn.BatchNorm2d(layer.neurons))
        body.append(nn.ReLU())
        channels = layer.neurons
    body.append(nn.Flatten())
    for width in architecture.hidden:
        body.append(nn.Linear(in_features, width))
        if architecture.batch_norm:
            body.append(nn.BatchNorm1d(width))
        body.append(nn.ReLU())
        in_features = width
    return body.to(memory_format=torch.channels_last)


class Decoder(nn.Module):
    """Maps latent vectors [N, latent] to images, or to table features in their training range."""

    least: Tensor  # each feature's minimum; the name is a key of the stored state dict
    span: Tensor  # each feature's maximum minus its minimum

    def __init__(self, architecture: PrototypeArchitecture) -> None:
        super().__init__()
        channels, *self._image_size = architecture.input_shape
        channels = architecture.feature_count if architecture.columns else channels
        downscale = math.ceil(max(self._image_size, default=1) / MAX_DECODED_SIDE)
        self._shape = (channels, *(math.ceil(side / downscale) for side in self._image_size))
        self.hidden = nn.Linear(architecture.latent, DECODER_WIDTH)
        self.output = nn.Linear(DECODER_WIDTH, math.prod(self._shape))
        self.register_buffer("least", torch.zeros(channels, *[1] * len(self._image_size)))
        self.register_buffer("span", torch.ones_like(self.least))

    @torch.no_grad()
    def initialise_from_statistics(self, mean: Tensor, minimum: Tensor, span: Tensor) -> None:
        """Set the output bias to decode to the `mean` sample.

        For a table, also restrict each feature to [`minimum`, `minimum` + `span`].
        """
        if self._image_size:
            mean = functional.adaptive_avg_pool2d(mean, (self._shape[1], self._shape[2]))
        else:
            self.least.copy_(minimum)
            self.span.copy_(span)
        self.output.bias.copy_(((mean - self.least) / self.span).nan_to_num().logit(0.01).flatten())

    def forward(self, z: Tensor) -> Tensor:
        fractions: Tensor = self.output(self.hidden(z).relu()).sigmoid().unflatten(1, self._shape)
        if list(self._shape[1:]) != self._image_size:
            vertical, horizontal = (
                _build_interpolation_matrix(input_size, output_size, fractions)
                for input_size, output_size in zip(
                    fractions.shape[2:], self._image_size, strict=True
                )
            )
            fractions = vertical.T @ (fractions @ horizontal)
        return self.least + self.span * fractions


def _build_interpolation_matrix(input_size: int, output_size: int, reference: Tensor) -> Tensor:
    """Return linear interpolation as a matrix, with the dtype and device of `reference`.

    The backward pass of `functional.interpolate` is nondeterministic on a GPU.
    """
    identity = torch.eye(input_size, dtype=reference.dtype, device=reference.device)
    matrix: Tensor = functional.interpolate(identity[None], output_size, mode="linear")[0]
    return matrix
