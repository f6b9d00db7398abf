"""Scale-invariant similarity of response maps."""

from dataclasses import dataclass

from torch import Tensor

from interp_core.concepts.interpretability import degree, interpretable
from interp_core.config import PoolConfig
from interp_core.nn.correlation import compute_correlations


@dataclass(frozen=True)
class Agreement:
    correlation: float  # Pearson r over all images and positions
    degree: float  # the fraction of images on which the normalised maps are within δ

    def meets_thresholds(self, config: PoolConfig) -> bool:
        """Return whether both `config.correlation` and `config.degree` are met.

        Pan and Zhang (2021) test only the degree. Responses are sparse, so an all-zero map would
        then match every neuron.
        """
        return self.correlation >= config.correlation and self.degree >= config.degree


def measure_agreement(detected: Tensor, response: Tensor, *, delta: float) -> Agreement:
    """Compare a detector's and a neuron's response maps [N, h, w], with tolerance `delta`."""
    is_close = interpretable(normalise_maps(detected), normalise_maps(response), delta=delta)
    return Agreement(
        float(compute_correlations(detected[:, None], response[:, None])), degree(is_close)
    )


def normalise_maps(maps: Tensor) -> Tensor:
    """Scale `maps` [N, h, w] to a root-mean-square L2 norm of 1 per image, the unit of δ."""
    return maps / maps.square().sum((1, 2)).mean().sqrt().clamp(min=1e-20)
