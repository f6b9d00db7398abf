"""Pearson correlation between the channels of feature maps."""

from torch import Tensor
from torch.nn import functional


def compute_correlations(maps_a: Tensor, maps_b: Tensor) -> Tensor:
    """Return Pearson r [A, B] of maps [N, A, h, w] and [N, B, h, w]; 0 for a constant channel."""
    return _standardise_channels(maps_a) @ _standardise_channels(maps_b).T


def _standardise_channels(maps: Tensor) -> Tensor:
    """[N, C, h, w] → [C, N·h·w], where each row has zero mean and unit norm."""
    rows = maps.transpose(0, 1).flatten(1)
    centred = rows - rows.mean(1, keepdim=True)
    norms = (centred.square().sum(1, keepdim=True) + 1e-20).sqrt()
    # Centring a constant row leaves only rounding error, which must not be amplified.
    standardised: Tensor = centred / norms * (norms > 1e-4 * rows.norm(dim=1, keepdim=True))
    return standardised


def compute_shifted_correlations(maps: Tensor, max_shift: int) -> Tensor:
    """Return [C, C]: the highest correlation of two channels of `maps` [N, C, h, w] at any offset.

    Offsets go up to `max_shift` positions and a quarter of the shorter side, along each axis.
    Each correlation is over the positions where the two shifted maps overlap.
    """
    channel_count, height, width = maps.shape[1:]
    shift = min(max_shift, min(height, width) // 4)

    def stack_shifts(x: Tensor) -> Tensor:
        """[N, C, h, w] → a view [N, C, offsets, offsets, h, w]."""
        return functional.pad(x, (shift,) * 4).unfold(2, height, 1).unfold(3, width, 1)

    rows = _standardise_channels(maps)
    standardised = rows.view(channel_count, -1, height, width).transpose(0, 1)
    shifted = stack_shifts(standardised).permute(1, 2, 3, 0, 4, 5).reshape(-1, rows.shape[1])
    products = (rows @ shifted.T).view(channel_count, channel_count, -1)
    energies = stack_shifts(standardised.square().sum(0, keepdim=True)).sum((4, 5))[0].flatten(1)
    # The first map's overlap at an offset is the second's at the opposite offset.
    return (products / (energies.flip(1)[:, None] * energies + 1e-8).sqrt()).amax(2)
