import torch

from interp_core.nn.correlation import compute_shifted_correlations


def test_shifted_copy_correlates_only_within_max_shift():
    noise = torch.rand(64, 2, 12, 12, generator=torch.Generator().manual_seed(0))
    maps = torch.stack([noise[:, 0, :10, 1:11], noise[:, 0, 2:, :10], noise[:, 1, :10, :10]], 1)
    correlations = compute_shifted_correlations(maps, 2)
    torch.testing.assert_close(correlations, correlations.T)
    assert 0.999 < correlations[0, 1] < 1.001
    assert correlations[0, 2] < 0.1
    assert compute_shifted_correlations(maps, 1)[0, 1] < 0.1
