"""A split's precomputed backbone tokens, which may be larger than memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from interp_core.families.parts.concepts import compute_cosines, compute_scores, normalise_patches
from interp_core.runtime.device import get_default_device

BATCH_SIZE = 32
MEAN_IMAGE_COUNT = 512


class TokenSplit:
    """Tokens [N, 1 + P, D] in memory-mapped shards, with their `labels` [N]."""

    def __init__(self, shards: Sequence[NDArray[Any]], labels: NDArray[np.int64]) -> None:
        self._rows = [row for shard in shards for row in shard]
        self.device = get_default_device()
        self.labels = torch.tensor(labels, device=self.device)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, indices: Tensor) -> Tensor:
        tokens = np.stack([self._rows[index] for index in indices.tolist()])
        return torch.from_numpy(tokens).to(self.device).float()

    def select_rows(self, rows: NDArray[np.intp]) -> "TokenSplit":
        """Return the images at `rows`, which may repeat. No tokens are copied."""
        shards = [self._rows[row][None] for row in rows]
        return TokenSplit(shards, self.labels.numpy(force=True)[rows])

    def stack_pooled_tokens(self) -> Tensor:
        """Return the token that describes each whole image: [N, D]."""
        return torch.from_numpy(np.stack([row[0] for row in self._rows])).to(self.device).float()

    def compute_patch_mean(self) -> Tensor:
        """Return the mean patch token [D] of evenly spaced images."""
        indices = torch.arange(len(self))[:: max(1, len(self) // MEAN_IMAGE_COUNT)]
        means = [self[batch][:, 1:].mean(1) for batch in indices.split(BATCH_SIZE)]
        return torch.cat(means).mean(0)

    @torch.no_grad()
    def compute_scores(self, directions: Tensor, token_mean: Tensor) -> Tensor:
        """Return the score [N, concepts] of each of `directions` [concepts, D] in each image."""
        return torch.cat(
            [
                compute_scores(
                    compute_cosines(normalise_patches(self[batch], token_mean), directions)
                )
                for batch in torch.arange(len(self)).split(BATCH_SIZE)
            ]
        )
