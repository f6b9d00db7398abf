"""A set of prototypes, independent of a network."""

from dataclasses import dataclass

import torch
from torch import Tensor

MASKED_SCORE = -1e30
"""The score of a masked prototype. Unlike −∞, it gives no NaN if all prototypes are masked."""


@dataclass(frozen=True)
class Prototypes:
    """M prototypes. Optional leading dimensions index a batch of sets."""

    vectors: Tensor  # [..., M, latent]
    log_weights: Tensor  # [..., M]
    class_indices: Tensor  # [..., M]: each prototype's class index

    def __len__(self) -> int:
        return self.class_indices.shape[-1]

    def __getitem__(self, index: Tensor | list[int]) -> "Prototypes":
        return Prototypes(self.vectors[index], self.log_weights[index], self.class_indices[index])

    def __add__(self, other: "Prototypes") -> "Prototypes":
        return Prototypes(
            torch.cat([self.vectors, other.vectors]),
            torch.cat([self.log_weights, other.log_weights]),
            torch.cat([self.class_indices, other.class_indices]),
        )

    def detach_tensors(self) -> "Prototypes":
        """Return the same prototypes, detached from the autograd graph."""
        return Prototypes(self.vectors.detach(), self.log_weights.detach(), self.class_indices)


def compute_squared_distances(z: Tensor, vectors: Tensor) -> Tensor:
    """Return the squared distances [..., N, M] of `z` [N, latent] to `vectors` [..., M, latent]."""
    squared_norms = z.square().sum(1)[:, None] + vectors.square().sum(-1)[..., None, :]
    return squared_norms - 2 * z @ vectors.mT
