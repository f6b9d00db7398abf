"""The similarity of an input to each prototype, as in Figure 4 of Huai et al. (2022)."""

from collections.abc import Sequence

import torch
from pydantic import BaseModel
from torch import Tensor

from interp_core.families.prototypes.network import PrototypeNetwork


class PrototypeSimilarity(BaseModel):
    name: str
    place: int
    """The prototype's index."""
    of_class: str
    distance: float
    importance: float
    """The importances of a class's prototypes sum to its probability."""


@torch.no_grad()
def compute_prototype_similarities(
    model: PrototypeNetwork, x: Tensor, names_by_layer: Sequence[Sequence[str]]
) -> list[PrototypeSimilarity]:
    """Return all prototypes for one input `x` [1, ...], in descending order of importance."""
    scores = model.concept_scores(x)[0]
    distances = model.distances(x)[0].clamp(min=0).sqrt()
    return [
        PrototypeSimilarity(
            name=names_by_layer[0][index],
            place=index,
            of_class=model.classes[model.architecture.owners[index]],
            distance=distances[index].item(),
            importance=scores.softmax(0)[index].item(),
        )
        for index in scores.argsort(descending=True, stable=True).tolist()
    ]
