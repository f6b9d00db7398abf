import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from interp_core.nn.input_conv import InputConv


@given(*(st.integers(*bounds) for bounds in ((1, 8), (1, 6), (0, 4), (8, 15), (8, 15))))
def test_gradients_match_conv2d(kernel, stride, padding, height, width):
    torch.manual_seed(0)
    conv = InputConv(1, 3, kernel, stride, padding).double()
    x = torch.rand(2, 1, height, width, dtype=torch.float64, requires_grad=True)
    actual, expected = (
        torch.autograd.grad(output.square().sum(), [x, *conv.parameters()])
        for output in (conv(x), nn.Conv2d.forward(conv, x))
    )
    assert all(torch.allclose(*pair) for pair in zip(actual, expected, strict=True))
