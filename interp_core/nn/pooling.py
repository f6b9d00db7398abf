"""Max-pooling with a fast CPU path for inference, as in the Square attack and certification."""

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional


class MaxPool(nn.Module):
    """Bit-identical to nn.MaxPool2d(side).

    On a CPU, torch spends 90% of the pooling time on indices that only the backward pass needs.
    """

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        side = self.side
        if x.requires_grad or x.is_cuda or torch.compiler.is_exporting():
            return functional.max_pool2d(x, side)
        height, width = (length - length % side for length in x.shape[2:])
        rows = reduce(torch.maximum, (x[:, :, start:height:side] for start in range(side)))
        return reduce(torch.maximum, (rows[..., start:width:side] for start in range(side)))
