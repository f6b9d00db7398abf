"""Ablation of concepts."""

from collections.abc import Iterable
from copy import deepcopy

import torch

from interp_core.model import ConceptModel


@torch.no_grad()
def ablate_concepts(model: ConceptModel, concepts: Iterable[tuple[int, int]]) -> ConceptModel:
    """Return a copy of `model` in which each (layer, index) is inactive. Nothing is refitted."""
    model = deepcopy(model)
    for layer, index in concepts:
        model.disable_concept(layer, index)
    return model
