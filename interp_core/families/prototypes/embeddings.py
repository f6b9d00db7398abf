"""Latent embeddings of samples, in memory that does not grow with the dataset."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from interp_core.data.dataset import BATCH_SIZE, Split
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.families.prototypes.prototypes import compute_squared_distances

MAX_SAMPLE_COUNT = 20_000


@dataclass(frozen=True)
class Embeddings:
    z: Tensor  # [N, latent]
    labels: Tensor  # [N]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "Embeddings":
        return Embeddings(self.z[rows], self.labels[rows])


def embed_split(network: PrototypeNetwork, split: Split) -> Embeddings:
    """Embed up to `MAX_SAMPLE_COUNT` evenly spaced rows of `split`, and each class's first row."""
    spaced_rows = np.linspace(0, len(split) - 1, min(len(split), MAX_SAMPLE_COUNT)).astype(np.intp)
    rows = np.union1d(spaced_rows, np.unique(split.labels, return_index=True)[1])
    chunks = np.split(rows, range(BATCH_SIZE, len(rows), BATCH_SIZE))
    z = torch.cat([z for chunk in chunks for z in _embed_batches(network, split[chunk])])
    return Embeddings(z, torch.tensor(split.labels[rows], device=z.device))


def find_nearest_rows(network: PrototypeNetwork, split: Split, count: int) -> Tensor:
    """Return the indices [M, count] of each prototype's nearest rows in `split`, nearest first."""
    vectors = network.vectors.detach()
    distances = vectors.new_empty(len(vectors), 0)
    rows = network.owners.new_empty(len(vectors), 0)
    offset = 0
    for z in _embed_batches(network, split):
        batch_rows = torch.arange(offset, offset + len(z), device=z.device)
        offset += len(z)
        distances = torch.cat([distances, compute_squared_distances(z, vectors).T], dim=1)
        rows = torch.cat([rows, batch_rows.expand(len(vectors), -1)], dim=1)
        order = distances.argsort(dim=1, stable=True)[:, :count]
        distances, rows = distances.gather(1, order), rows.gather(1, order)
    return rows


@torch.no_grad()
def _embed_batches(network: PrototypeNetwork, split: Split) -> Iterator[Tensor]:
    for batch in split.iter_batches():
        yield network.encode_inputs(torch.from_numpy(batch).to(network.vectors))
