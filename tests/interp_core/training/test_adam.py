from copy import deepcopy

import torch
from torch import nn

from interp_core.training import gradients
from interp_core.training.adam import Adam


def test_adam_matches_torch_adam():
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    reference_layer = deepcopy(layer)
    x = torch.randn(5, 3, 6, 6)
    optimiser = Adam([*layer.parameters()], weight_decay=0.1)
    reference_optimiser = torch.optim.Adam(reference_layer.parameters(), 0.01, weight_decay=0.1)
    for step in range(1, 20):
        layer_gradients, _ = gradients.compute_clipped_gradients(
            layer(x).square().mean(), [*layer.parameters()]
        )
        optimiser.step(layer_gradients, optimiser.compute_step_scalars(0.01, step), refresh=False)
        gradients.compute_clipped_gradients(
            reference_layer(x).square().mean(), [*reference_layer.parameters()]
        )
        reference_optimiser.step()
    assert torch.allclose(layer.weight, reference_layer.weight, atol=1e-6)
