"""The interface of all model families, which attacks, certificates and reports depend on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from interp_core.bounds.interval import Interval
from interp_core.data.schema import PreprocessingSpec
from interp_core.domain import IMAGE_DOMAIN, Domain
from interp_core.errors import InputError
from interp_core.nn.calibration import Calibration


@dataclass(frozen=True)
class ModelOutput:
    logits: Tensor  # [N, classes]
    scores: Tensor  # [N, concepts]
    features: Tensor | None = None
    """[N, channels, ...] for the familiarity test. If None, the feature extractor runs again."""


@dataclass(frozen=True)
class MarginBounds:
    """Lower bounds on margins over a box. A positive bound proves the ordering in the whole box."""

    label: Tensor  # [N, classes]: logit[label] − logit[j]; 0 at j = label
    explanation: Tensor  # [N]: minimum score in the explanation − maximum score outside it
    similarity: Tensor | None = None  # [N]: the same for the k nearest prototypes, if any


class ConceptModel(nn.Module, ABC):
    """A model that maps raw inputs to logits through concept scores."""

    family: ClassVar[str]
    """The name in `interp_core.registry` of the family that rebuilds the model."""
    architecture: BaseModel
    classes: tuple[str, ...]
    input_shape: tuple[int, ...]
    columns: tuple[str, ...] = ()
    preparation: PreprocessingSpec = PreprocessingSpec()
    has_bounds: bool = True
    has_exact_bounds: ClassVar[bool] = False
    """Whether the label's bound is attained, at the inputs that `find_worst_inputs` returns."""
    concept_names: tuple[str, ...] = ()
    """The reviewed names of the columns of `concept_scores`. Set on a final model."""
    calibration: Calibration | None = None
    """The familiarity tests and the temperature. Set on a final model; older ones have none."""

    @property
    def domain(self) -> Domain:
        return IMAGE_DOMAIN

    @abstractmethod
    def forward_with_scores(self, x: Tensor, labels: Tensor | None = None) -> ModelOutput:
        """Return the logits of `x`, and concept scores for `labels` [N] (default: predicted)."""

    @abstractmethod
    def get_feature_extractor(self) -> nn.Module:
        """Return the layers from raw inputs to the features in which the margins are linear."""

    @abstractmethod
    def bound_margins(
        self, features: Interval, labels: Tensor, explanation: Tensor
    ) -> MarginBounds:
        """Bound the margins of `labels` [N] and the top-k mask `explanation` over `features`."""

    def bound_regression(self, features: Interval) -> tuple[Interval, Interval]:
        """Bound a regression output [N, 1] and its concept scores [N, concepts] over `features`."""
        raise InputError(f"family={self.family} has no bound for a numeric target.")

    def find_worst_inputs(self, box: Interval, labels: Tensor) -> Tensor:
        """Return the inputs in `box` at which the margin of `labels` [N] is least."""
        raise InputError(f"family={self.family} has no exact bounds. Use another attack.")

    def list_ignored_columns(self) -> list[int]:
        """Return the indices of the table columns that cannot affect any output."""
        return []

    @abstractmethod
    def compute_all_fingerprints(self) -> list[str]:
        """Return, per concept of every layer, a SHA-256 of all that determines its response."""

    @abstractmethod
    def disable_concept(self, layer: int, index: int) -> None:
        """Make one concept permanently inactive, in place. Call it without gradients."""

    @abstractmethod
    def forward_ablated(self, x: Tensor, ablation_mask: Tensor) -> Tensor:
        """Return the logits of `x` with the concepts in `ablation_mask` [N, concepts] ablated."""

    def build_random_concepts(
        self, x: Tensor, generator: torch.Generator
    ) -> Callable[[Tensor], Tensor]:
        """Return a control: as many random concepts as the model has scores, centred on `x`.

        It maps raw inputs to non-negative activations [N, concepts, ...].
        """
        extractor = self.get_feature_extractor()
        mean = extractor(x).flatten(1).mean(0)
        concept_count = self.concept_scores(x[:1]).shape[1]
        directions = torch.randn(len(mean), concept_count, generator=generator).to(mean)
        return lambda inputs: ((extractor(inputs).flatten(1) - mean) @ directions).relu()

    def concept_scores(self, x: Tensor) -> Tensor:
        """Return scores [N, concepts]. The k largest are the explanation of the prediction."""
        return self.forward_with_scores(x).scores

    def check_shape(self, x: Tensor) -> None:
        """Raise InputError unless `x` has shape [N, *input_shape]."""
        if tuple(x.shape[1:]) != self.input_shape:
            expected = ", ".join(map(str, self.input_shape))
            raise InputError(f"Expected inputs of shape [N, {expected}], not {[*x.shape]}.")


def compute_top_k_mask(scores: Tensor, k: int) -> Tensor:
    """Return a mask [N, concepts] of the min(k, concepts) largest `scores` per row.

    Raises InputError if k < 1.
    """
    if k < 1:
        raise InputError(f"An explanation needs at least one concept, but k is {k}.")
    indices = scores.topk(min(k, scores.shape[1])).indices
    return torch.zeros_like(scores, dtype=torch.bool).scatter(1, indices, True)


def compute_top_k_gap(scores: Interval, explanation: Tensor) -> Tensor:
    """Return [N]: the minimum lower bound in `explanation` − the maximum upper bound outside it."""
    inside = scores.lower.masked_fill(~explanation, torch.inf).amin(1)
    return inside - scores.upper.masked_fill(explanation, -torch.inf).amax(1)
