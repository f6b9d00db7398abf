"""A classifier that a person can read: each class adds up a few concepts, each in a named region.

Its input is what `RegionPool` produces: non-negative activations [N, concepts, rows, columns].
With a single region, [N, concepts] is accepted too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from interp_core.nn.regions import WHOLE_IMAGE


@dataclass(frozen=True)
class RuleTerm:
    """`weight` times the concept's activation in the region is added to the class's logit."""

    class_index: int
    concept_index: int
    region_index: int
    region: str
    weight: float


class RuleHead(nn.Linear):
    """A linear layer with `weight` [classes, concepts · regions], concept-major, as a dense head's.

    `RulePruner` keeps the weights non-negative and sparse during training.
    """

    def __init__(
        self, concept_count: int, class_count: int, region_names: Sequence[str] = (WHOLE_IMAGE,)
    ) -> None:
        super().__init__(concept_count * len(region_names), class_count)
        self.region_names = tuple(region_names)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    @property
    def term_weights(self) -> Tensor:
        """A view of `weight`: [classes, concepts, regions]."""
        return self.weight.view(self.out_features, -1, len(self.region_names))

    def forward(self, activations: Tensor) -> Tensor:
        """Return the logits [N, classes]."""
        return super().forward(activations.flatten(1))

    def compute_terms(self, activations: Tensor, labels: Tensor) -> Tensor:
        """Return each term of the logit of `labels` [N]: [N, concepts, regions].

        Their sum plus the class's bias is the logit. No term falls when an activation rises, so
        the terms of a box's two corners bound them.
        """
        terms = self._select_weights(labels) * activations.flatten(1)
        return torch.unflatten(terms, 1, (-1, len(self.region_names)))

    def compute_margin_bounds(self, lower: Tensor, upper: Tensor, labels: Tensor) -> Tensor:
        """Return the minimum of logit[label] − logit[j] over a box of activations: [N, classes].

        It is exact for the box. Time and memory are proportional to N · classes · features.
        """
        lower, upper = lower.flatten(1), upper.flatten(1)
        differences = self._select_weights(labels)[:, None] - self.weight
        # The minimum has the activations that favour class j at `upper`, and the rest at `lower`.
        logits = super().forward(lower)
        slack = ((-differences).relu() @ (upper - lower)[:, :, None]).squeeze(2)
        return logits.gather(1, labels[:, None]) - logits - slack

    def get_rules(self) -> list[RuleTerm]:
        """Return the terms with a positive weight, by class and then by descending weight."""
        weights = self.term_weights.detach().cpu()
        terms = [
            RuleTerm(label, concept, region, self.region_names[region], weight)
            for (label, concept, region), weight in zip(
                (weights > 0).nonzero().tolist(), weights[weights > 0].tolist(), strict=True
            )
        ]
        return sorted(terms, key=lambda term: (term.class_index, -term.weight))

    def _select_weights(self, labels: Tensor) -> Tensor:
        # A matrix product, because the gradient of indexing is summed in a nondeterministic order.
        classes = torch.arange(self.out_features, device=labels.device)
        return (labels[:, None] == classes).to(self.weight) @ self.weight
