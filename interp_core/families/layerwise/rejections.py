"""Rejected neurons, and the limits on a new candidate's correlation with them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from interp_core.families.layerwise.surgery import NeuronWeights
from interp_core.nn.correlation import compute_correlations

MAX_REJECTED_CORRELATION = 0.85
"""The limit for an uninterpretable neuron. It is high because a nameable one is often similar."""
MAX_FORBIDDEN_CORRELATION = 0.5
"""The limit for a neuron whose concept the model must not use."""


@dataclass(frozen=True)
class Rejections:
    """The neurons of a layer that were rejected in its earlier rounds."""

    neurons: NeuronWeights
    limits: Tensor  # [neurons]: the maximum allowed correlation with each

    def to(self, device: torch.device) -> "Rejections":
        neurons = NeuronWeights(self.neurons.weight.to(device), self.neurons.bias.to(device))
        return Rejections(neurons, self.limits.to(device))

    def compute_excess_correlation(
        self, conv: nn.Conv2d, inputs: Tensor, responses: Tensor
    ) -> Tensor:
        """Return each candidate's largest excess over a correlation limit, or 0: [candidates].

        Args:
            conv: The layer's convolution, which supplies the stride and padding.
            inputs: The layer's input [N, C, H, W].
            responses: The candidates' activations [N, candidates, h, w] on `inputs`.
        """
        with torch.no_grad():
            rejected_responses = self.neurons.compute_preactivations(conv, inputs).relu()
        return (
            (compute_correlations(responses, rejected_responses) - self.limits.to(inputs))
            .amax(1)
            .relu()
        )
