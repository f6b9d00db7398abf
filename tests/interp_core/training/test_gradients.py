import pytest
import torch
from torch import nn

from interp_core.training.gradients import MAX_GRADIENT_NORM, compute_clipped_gradients


@pytest.mark.parametrize(("scale", "is_clipped"), [(0.01, False), (100, True)])
def test_clipping_matches_torch(scale, is_clipped):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))
    x = torch.randn(8, 4)
    (scale * model(x).square().sum()).backward()
    expected_norm = nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
    expected = [parameter.grad.clone() for parameter in model.parameters()]

    unused = nn.Parameter(torch.ones(2))
    loss = scale * model(x).square().sum()
    gradients, norm = compute_clipped_gradients(loss, [*model.parameters(), unused])

    assert (norm > MAX_GRADIENT_NORM) == is_clipped
    torch.testing.assert_close([norm, *gradients], [expected_norm, *expected, torch.zeros(2)])
