"""Each family's `Responses` to a run's training samples, for the drift test."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from interp_core.concepts.drift import Box, Responses
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.parts import concepts as part_concepts
from interp_core.families.parts.network import PartsNetwork
from interp_core.families.parts.tokens import TokenSplit
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.model import ConceptModel
from interp_core.runtime.device import apply_in_batches
from review.drawing import compute_field_box
from tasks.datasets.storage import load_split
from tasks.runs.run import Run
from tasks.steps.extract_features import load_token_split


class NeuronResponses(Responses):
    """A neuron reads a patch of the previous layer, or a standardised row."""

    firing_fraction = 0.2

    def __init__(self, network: LayerwiseNetwork, layer_index: int, x: Tensor) -> None:
        self._network, self._conv = network, network.get_conv(layer_index)
        self._field = network.architecture.compute_geometry()[layer_index].field
        self._inputs = apply_in_batches(network.get_prefix(layer_index), x)
        responses = apply_in_batches(self._conv, self._inputs)
        peaks, self._positions = responses.flatten(2).max(2)
        self._width = responses.shape[3]
        self.strengths = peaks.where(peaks > 0, torch.nan)

    def describe_inputs(self, concept: int, rows: Tensor) -> Tensor:
        size, stride, padding = (
            self._conv.kernel_size[0],
            self._conv.stride[0],
            self._conv.padding[0],
        )
        padded = functional.pad(self._inputs[rows], [int(padding)] * 4)
        patches = padded.unfold(2, size, stride).unfold(3, size, stride)
        positions = self._positions[rows, concept]
        selected = patches[
            torch.arange(len(rows)), :, positions // self._width, positions % self._width
        ]
        return selected.flatten(1)

    def locate_peak(self, concept: int, row: int) -> Box | None:
        if self._network.columns:
            return None
        y, x = divmod(int(self._positions[row, concept]), self._width)
        return compute_field_box(self._field, self._network.input_shape[1:], y, x)


class PrototypeResponses(Responses):
    """A prototype is present in the samples that it is nearest to, and reads all of each."""

    firing_fraction = 0.8

    def __init__(self, network: PrototypeNetwork, x: Tensor) -> None:
        self._network, self._x = network, x
        distances = apply_in_batches(network.distances, x)
        self.strengths = -distances.where(distances == distances.amin(1, keepdim=True), torch.nan)

    def describe_inputs(self, concept: int, rows: Tensor) -> Tensor:
        standardised: Tensor = self._network.standardise(self._x[rows])
        return standardised.flatten(1)

    def locate_peak(self, concept: int, row: int) -> Box | None:
        return None if self._network.columns else (0, 0, 1, 1)


class PartResponses(Responses):
    """A part is present above its threshold, and reads the patch token that it is most like."""

    firing_fraction = 1

    def __init__(self, network: PartsNetwork, tokens: TokenSplit, rows: Tensor) -> None:
        self._network, self._tokens, self._rows = network, tokens, rows
        scores = torch.cat(
            [
                part_concepts.compute_scores(self._compute_cosines(batch, slice(None))[1])
                for batch in torch.arange(len(rows)).split(32)
            ]
        )
        self.strengths = scores.where(scores >= network.thresholds, torch.nan)

    def describe_inputs(self, concept: int, rows: Tensor) -> Tensor:
        selected = []
        for batch in rows.split(32):
            patches, cosines = self._compute_cosines(batch, slice(concept, concept + 1))
            selected.append(patches[torch.arange(len(batch)), cosines[:, 0].argmax(1)])
        return torch.cat(selected)

    def locate_peak(self, concept: int, row: int) -> Box | None:
        _, cosines = self._compute_cosines(torch.tensor([row]), slice(concept, concept + 1))
        region = part_concepts.compute_regions(cosines).view(self._network.backbone.grid)
        return part_concepts.compute_box(region.numpy(force=True))

    def _compute_cosines(self, rows: Tensor, concepts: slice) -> tuple[Tensor, Tensor]:
        """Return the normalised patches [rows, P, D], and their cosines [rows, concepts, P]."""
        tokens = self._tokens[self._rows[rows]]
        patches = part_concepts.normalise_patches(tokens, self._network.token_mean)
        return patches, part_concepts.compute_cosines(patches, self._network.directions[concepts])


@torch.no_grad()
def compute_responses(
    model: ConceptModel, layer_index: int, run: Run, rows: NDArray[np.intp]
) -> Responses | None:
    """Return the responses of `model`, on the CPU, to `rows` of the training split of `run`.

    The result is None for a family that has no drift test.
    """
    if isinstance(model, PartsNetwork):
        return PartResponses(model, load_token_split(run, "train"), torch.from_numpy(rows))
    x = torch.from_numpy(load_split(run.store, run.data.name, "train")[rows].to_inputs())
    if isinstance(model, LayerwiseNetwork):
        return NeuronResponses(model, layer_index, x)
    return PrototypeResponses(model, x) if isinstance(model, PrototypeNetwork) else None
