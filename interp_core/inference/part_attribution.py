"""The contribution and the region of each part concept in one prediction."""

from collections.abc import Sequence

import torch
from torch import Tensor

from interp_core.families.parts.concepts import compute_box, compute_regions, compute_scores
from interp_core.families.parts.network import PartsNetwork
from interp_core.inference.attribution import ConceptAttribution, LayerAttribution


@torch.no_grad()
def compute_part_attributions(
    model: PartsNetwork, x: Tensor, names: Sequence[Sequence[str]]
) -> list[LayerAttribution]:
    """Attribute the predicted class's logit for one image `x` [1, C, H, W] to the concepts.

    `position_contributions` holds a concept's region, as `compute_regions` returns it.
    """
    cosines = model.compute_cosines(x)
    activations = model.parts.compute_activations(compute_scores(cosines))
    label = model.head(activations).argmax(1)
    terms = model.head.compute_terms(activations, label)[0, :, 0]
    regions = compute_regions(cosines)[0].unflatten(1, model.backbone.grid).numpy(force=True)
    height, width = x.shape[2:]
    concepts = []
    for index in terms.argsort(descending=True, stable=True).tolist():
        left, top, right, bottom = compute_box(regions[index])
        concepts.append(
            ConceptAttribution(
                name=names[0][index],
                place=index,
                contribution=terms[index].item(),
                activation=activations[0, index].item(),
                where=(
                    round(left * width),
                    round(top * height),
                    round(right * width),
                    round(bottom * height),
                ),
                fed_by=[],
                position_contributions=regions[index],
            )
        )
    return [LayerAttribution(concepts=concepts, bias=model.head.bias[label].item())]
