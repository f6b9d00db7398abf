"""Spherical k-means (Dhillon and Modha 2001): clustering of vectors by cosine similarity."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Clusters:
    """Clusters in descending order of size."""

    centroids: Tensor  # [clusters, features], each of norm 1
    sizes: Tensor  # [clusters]: the number of vectors assigned to each, at least 1


@torch.no_grad()
def fit_spherical_kmeans(
    vectors: Tensor, cluster_count: int, generator: torch.Generator, *, iterations: int = 15
) -> Clusters:
    """Cluster `vectors` [N, features] by direction. Zero vectors are ignored.

    The initial centroids are drawn from `vectors` with `generator`, a CPU generator. Empty clusters
    are dropped, so the result has fewer than `cluster_count` if there are few distinct directions,
    and none if every vector is zero.
    """
    vectors = functional.normalize(vectors[vectors.norm(dim=1) > 0], dim=1)
    centroids = vectors[torch.randperm(len(vectors), generator=generator)[:cluster_count]]
    sizes = torch.ones(len(centroids), device=vectors.device)
    for _ in range(iterations if len(vectors) else 0):
        # A matrix product, because index_add sums in a nondeterministic order on a GPU.
        nearest = (vectors @ centroids.T).argmax(1)
        members = functional.one_hot(nearest, len(centroids)).to(vectors)
        sizes = members.sum(0)
        centroids, sizes = functional.normalize(members.T @ vectors)[sizes > 0], sizes[sizes > 0]
    order = sizes.argsort(descending=True, stable=True)
    return Clusters(centroids[order], sizes[order].long())
