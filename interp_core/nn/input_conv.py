"""The first convolution of a network, with a fast input gradient on the CPU.

Attacks spend half of their time on that gradient: with a single input channel, torch's backward
kernel underuses the vector registers. Here it is computed as a forward convolution of the output
gradient, with one output channel per pixel of a small block, followed by a pixel shuffle.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MIN_BLOCK_SIZE = 4


class InputConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not x.requires_grad or x.is_cuda or self.in_channels > 1:
            return super().forward(x)
        output: Tensor = _InputGradient.apply(x, super().forward(x.detach()), self)
        return output


class _InputGradient(torch.autograd.Function):
    """Passes the convolution's output through, and supplies the gradient with respect to `x`."""

    @staticmethod
    def forward(context: Any, x: Tensor, output: Tensor, conv: nn.Conv2d) -> Tensor:
        context.conv = conv
        context.input_size = x.shape[2:]
        return output.view_as(output)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        conv = context.conv
        height, width = context.input_size
        kernel, stride, padding = conv.kernel_size[0], conv.stride[0], conv.padding[0]
        hop = math.ceil(MIN_BLOCK_SIZE / stride)
        overlap = (kernel - 1) // stride
        block = hop * stride
        # taps[i, u] is the kernel index that links pixel i of a block to position u of its window.
        taps = torch.arange(block)[:, None] - stride * (torch.arange(overlap + hop) - overlap)
        taps = taps.where((taps >= 0) & (taps < kernel), kernel)
        weights = functional.pad(conv.weight.detach(), (0, 1, 0, 1))[:, :, taps][..., taps]
        weights = weights.permute(1, 2, 4, 0, 3, 5).flatten(0, 2)
        blocks = functional.conv2d(
            output_gradient, weights.to(output_gradient), None, hop, overlap + hop
        )
        start = block + padding
        pixels = functional.pixel_shuffle(blocks.contiguous(), block)[
            :, :, start : start + height, start : start + width
        ]
        edge_padding = (0, width - pixels.shape[3], 0, height - pixels.shape[2])
        return (
            functional.pad(pixels, edge_padding) if any(edge_padding) else pixels,
            output_gradient,
            None,
        )
