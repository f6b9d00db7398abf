"""Reproducible random number generators."""

import numpy as np
import torch


def create_generator(*seed_parts: int) -> torch.Generator:
    """Return a CPU generator that depends only on `seed_parts`, not on any global RNG state."""
    seed = np.random.SeedSequence([len(seed_parts), *seed_parts]).generate_state(1)
    return torch.Generator().manual_seed(int(seed[0]))
