"""Attribution of a layer-wise network's output to the concepts of each layer.

The network is locally affine. So a layer's activations times the gradient of the logit, plus the
contribution of the later biases, sum to the logit exactly. Figures 3 and 5 of Pan and Zhang (2021)
show this for the last layer.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.inference.effects import compute_position_contributions
from interp_core.nn.receptive_field import ReceptiveField
from interp_core.nn.rule_head import RuleHead

MAX_SOURCE_COUNT = 3


class SourceAttribution(BaseModel):
    """The contribution of one input of a concept: a concept of the previous layer, or a feature."""

    name: str
    place: int
    """Its index in the previous layer, or among the features."""
    contribution: float
    value: str | None = None


class ConceptAttribution(BaseModel):
    """One concept's contribution to the logit."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    name: str
    place: int
    """The concept's index in its layer."""
    contribution: float
    activation: float
    where: tuple[int, int, int, int] | None
    """The receptive field of its peak response: (left, top, right, bottom) in input pixels.

    Under a rule head it is the field that contributes most, since a rule covers only some regions.
    """
    fed_by: list[SourceAttribution]
    position_contributions: NDArray[np.float32] = Field(exclude=True)
    """[h, w]. They sum to `contribution`."""


class LayerAttribution(BaseModel):
    concepts: list[ConceptAttribution]
    """All concepts of the layer, in descending order of contribution."""
    bias: float
    """The contribution of the later layers' biases. With the concepts' it sums to the logit."""


def compute_attributions(
    model: LayerwiseNetwork, x: Tensor, names: Sequence[Sequence[str]]
) -> list[LayerAttribution]:
    """Attribute the predicted class's logit for one input `x` [1, ...], layer by layer.

    `names` holds the concept names of each layer. For regression, the output takes the role of the
    logit, and concepts are sorted by absolute contribution.
    """
    with torch.no_grad():
        activations = [model.stem(x)]
    activations[0] = activations[0].clone().requires_grad_()
    for block in model.layers:
        activations.append(block(activations[-1]))
    logit = model.apply_head(activations[-1]).max()
    gradients = torch.autograd.grad(logit, activations, retain_graph=True)
    feature_names = model.preparation.list_feature_names(model.columns)
    attributions = []
    for layer, geometry in enumerate(model.architecture.compute_geometry()):
        layer_input, layer_output = activations[layer : layer + 2]
        terms = (layer_output * gradients[layer + 1]).sum((0, 2, 3))
        responses = model.get_conv(layer)(layer_input)[0].relu().numpy(force=True)
        by_position = compute_position_contributions(model, layer, x)[0].numpy()
        source_names = names[layer - 1] if layer else feature_names
        concepts = []
        for index, (name, term) in enumerate(zip(names[layer], terms, strict=True)):
            sources = (
                _find_top_sources(term, layer_input, source_names) if source_names and term else []
            )
            for source in () if layer else sources:
                column = model.preparation.list_features(model.columns)[source.place][0]
                source.value = model.preparation.format_cell(
                    model.columns[column], float(x[0, column])
                )
            response = responses[index]
            weights = (
                abs(by_position[index]) if term and isinstance(model.head, RuleHead) else response
            )
            box = None if model.columns else _locate_peak(weights, geometry.field, x.shape[2:])
            concepts.append(
                ConceptAttribution(
                    name=name,
                    place=index,
                    contribution=term.item(),
                    activation=response.max(),
                    where=box,
                    fed_by=sources,
                    position_contributions=by_position[index],
                )
            )
        if model.preparation.is_numeric:
            concepts.sort(key=lambda concept: -abs(concept.contribution))
        else:
            concepts.sort(key=lambda concept: -concept.contribution)
        attributions.append(LayerAttribution(concepts=concepts, bias=(logit - terms.sum()).item()))
    return attributions


def _find_top_sources(
    term: Tensor, layer_input: Tensor, names: Sequence[str]
) -> list[SourceAttribution]:
    (gradient,) = torch.autograd.grad(term, layer_input, retain_graph=True)
    contributions = (layer_input * gradient).sum((0, 2, 3)).tolist()
    ranked = sorted(range(len(contributions)), key=lambda index: -abs(contributions[index]))
    return [
        SourceAttribution(name=names[index], place=index, contribution=contributions[index])
        for index in ranked[:MAX_SOURCE_COUNT]
        if contributions[index]
    ]


def _locate_peak(
    response: NDArray[np.float32], field: ReceptiveField, shape: Sequence[int]
) -> tuple[int, int, int, int] | None:
    if not response.any():
        return None
    row, column = divmod(int(response.argmax()), response.shape[1])
    top = field.start + row * field.stride
    left = field.start + column * field.stride
    return (
        max(0, left),
        max(0, top),
        min(shape[1], left + field.size),
        min(shape[0], top + field.size),
    )
