"""The curve model: a bias plus one table lookup per term."""

import hashlib
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from interp_core.bounds.interval import Interval
from interp_core.domain import Domain
from interp_core.families.curves.architecture import CurveArchitecture, count_outputs
from interp_core.families.curves.encoding import TermEncoder
from interp_core.families.curves.extremes import Minimum, TermMinimiser, group_terms
from interp_core.model import ConceptModel, MarginBounds, ModelOutput, compute_top_k_gap


@dataclass(frozen=True, kw_only=True)
class CurveDomain(Domain):
    """A sentinel is a code, so it is not perturbed, and no number is perturbed into one."""

    limits: Tensor
    """[4, columns]: the last sentinel below the knots, the end knots, and the first one above."""

    def get_perturbation_radius(self, x: Tensor, eps: Tensor | float) -> Tensor:
        low_sentinel, _, _, high_sentinel = self.limits.to(x)
        is_number = (x > low_sentinel) & (x < high_sentinel)
        return super().get_perturbation_radius(x, eps).where(is_number, 0)

    def get_perturbation_box(self, x: Tensor, eps: Tensor | float) -> Interval:
        """Curves are constant beyond the end knots, so clipping there removes no output."""
        _, first_knot, last_knot, _ = self.limits.to(x)
        radius = self.get_perturbation_radius(x, eps)
        return Interval(
            (x - radius).maximum(x.minimum(first_knot)), (x + radius).minimum(x.maximum(last_knot))
        )


class CurveNetwork(ConceptModel):
    """A concept is a term. Its score is what it adds to the predicted class, less the mean of what
    it adds to the others. For regression it is the magnitude of what it adds to the output.
    """

    family = "curves"
    has_exact_bounds = True
    architecture: CurveArchitecture
    expansion: Tensor  # [outputs, classes]: maps the log-odds of two classes to two logits
    limits: Tensor
    spans: Tensor
    target_scale: Tensor

    def __init__(self, architecture: CurveArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.classes = architecture.classes
        self.columns = architecture.columns
        self.preparation = architecture.preparation
        self.input_shape = (len(self.columns),)
        self.encoder = TermEncoder(architecture.terms)
        output_count = count_outputs(self.classes)
        self.values = nn.Parameter(torch.zeros(self.encoder.slot_count, output_count))
        self.bias = nn.Parameter(torch.zeros(output_count))
        class_count = len(self.classes)
        expansion = torch.tensor([[-0.5, 0.5]]) if class_count == 2 else torch.eye(class_count)
        self.register_buffer("expansion", expansion, persistent=False)
        self.register_buffer("limits", _compute_limits(architecture), persistent=False)
        self.register_buffer("spans", torch.tensor(architecture.spans), persistent=False)
        self.register_buffer("target_scale", torch.ones(()))

    @property
    def domain(self) -> Domain:
        return CurveDomain(self.spans, -math.inf, math.inf, limits=self.limits)

    def list_ignored_columns(self) -> list[int]:
        used_columns = {axis.column for axes in self.architecture.terms for axis in axes}
        return [column for column in range(len(self.columns)) if column not in used_columns]

    def get_table(self, index: int) -> Tensor:
        """Return a view [slots of the first axis, slots of the second, outputs] of one term."""
        table: Tensor = self.values[self.encoder.slices[index]]
        return table.view(*self.encoder.shapes[index], -1)

    def compute_contributions(self, x: Tensor) -> Tensor:
        """Return [N, terms, outputs] for rows `x` [N, columns]."""
        slots, weights = self.encoder(x)
        contributions: Tensor = (self.values[slots] * weights[..., None]).sum(2)
        return contributions

    def compute_score_directions(self, labels: Tensor) -> Tensor:
        """Return [N, outputs], which projects outputs to logit[label] − the mean other logit."""
        class_count = len(self.classes)
        is_label = labels[:, None] == torch.arange(class_count, device=labels.device)
        weights = (class_count * is_label.to(self.bias) - 1) / (class_count - 1)
        return weights @ self.expansion.T

    def forward(self, x: Tensor) -> Tensor:
        return self._compute_logits(self.compute_contributions(x))

    def forward_with_scores(self, x: Tensor, labels: Tensor | None = None) -> ModelOutput:
        contributions = self.compute_contributions(x)
        logits = self._compute_logits(contributions)
        if self.preparation.is_numeric:
            scores = contributions[..., 0].abs()
        else:
            labels = logits.argmax(1) if labels is None else labels
            scores = (contributions * self.compute_score_directions(labels)[:, None]).sum(2)
        return ModelOutput(logits, scores, contributions.flatten(1))

    def forward_ablated(self, x: Tensor, ablation_mask: Tensor) -> Tensor:
        contributions = self.compute_contributions(x)
        return self._compute_logits(contributions.masked_fill(ablation_mask[..., None], 0))

    def disable_concept(self, layer: int, index: int) -> None:
        self.get_table(index).zero_()

    def get_feature_extractor(self) -> nn.Module:
        """The bounds are computed from the input box itself."""
        return nn.Identity()

    def bound_margins(
        self, features: Interval, labels: Tensor, explanation: Tensor
    ) -> MarginBounds:
        rivals, minimum = self._minimise_margins(features, labels)
        margins = minimum.values.new_zeros(len(labels), len(self.classes))
        scores = self._bound_terms(features, self.compute_score_directions(labels))
        return MarginBounds(
            margins.scatter(1, rivals, minimum.values), compute_top_k_gap(scores, explanation)
        )

    def bound_regression(self, features: Interval) -> tuple[Interval, Interval]:
        direction = torch.ones_like(features.lower[:, :1])
        minima = self._minimise_output(features, torch.stack([direction, -direction], 1)).values
        terms = self._bound_terms(features, direction)
        magnitudes = Interval(
            terms.lower.maximum(-terms.upper).relu(), terms.upper.maximum(-terms.lower)
        )
        return Interval(minima[:, :1], -minima[:, 1:]), magnitudes

    def find_worst_inputs(self, box: Interval, labels: Tensor) -> Tensor:
        _, minimum = self._minimise_margins(box, labels)
        closest_rival = minimum.values.argmin(1, keepdim=True)
        inputs = box.lower.clone()
        for column, cells in minimum.cells.items():
            inputs[:, column] = cells.gather(1, closest_rival)[:, 0]
        return inputs

    def compute_all_fingerprints(self) -> list[str]:
        fingerprints = []
        for index, axes in enumerate(self.architecture.terms):
            digest = hashlib.sha256(self.get_table(index).numpy(force=True).astype("<f4").tobytes())
            for axis in axes:
                name = self.columns[axis.column]
                categories = self.preparation.categories.get(name)
                digest.update(ascii((name, categories, axis.levels, axis.knots)).encode())
            fingerprints.append(digest.hexdigest())
        return fingerprints

    def _compute_logits(self, contributions: Tensor) -> Tensor:
        return (contributions.sum(1) + self.bias) @ self.expansion

    def _create_minimiser(self) -> TermMinimiser:
        return TermMinimiser(self.architecture.terms, self.encoder, self.values)

    def _minimise_margins(self, box: Interval, labels: Tensor) -> tuple[Tensor, Minimum]:
        """Return the other classes [N, classes − 1], and the minimum margin over each."""
        class_count = len(self.classes)
        shifts = torch.arange(1, class_count, device=labels.device)
        rivals = (labels[:, None] + shifts) % class_count
        differences = one_hot(labels, class_count)[:, None] - one_hot(rivals, class_count)
        return rivals, self._minimise_output(box, differences.to(self.bias) @ self.expansion.T)

    def _minimise_output(self, box: Interval, directions: Tensor) -> Minimum:
        values = directions @ self.bias
        cells: dict[int, Tensor] = {}
        for indices in group_terms(self.architecture.terms):
            minimum = self._create_minimiser().minimise_terms(indices, box, directions)
            values = values + minimum.values
            cells |= minimum.cells
        return Minimum(values, cells)

    def _bound_terms(self, box: Interval, direction: Tensor) -> Interval:
        """Return the range [N, terms] of each term's projection on `direction` [N, outputs]."""
        directions = torch.stack([direction, -direction], dim=1)
        minima = torch.stack(
            [
                self._create_minimiser().minimise_terms([index], box, directions).values
                for index in range(len(self.architecture.terms))
            ],
            dim=1,
        )
        return Interval(minima[..., 0], -minima[..., 1])


def _compute_limits(architecture: CurveArchitecture) -> Tensor:
    """Return `CurveDomain.limits`. All axes of a column have the same end knots and sentinels."""
    limits = torch.tensor([-math.inf, -math.inf, math.inf, math.inf])[:, None]
    limits = limits.repeat(1, len(architecture.columns))
    for axis in (axis for axes in architecture.terms for axis in axes if axis.knots):
        first, last = axis.knots[0], axis.knots[-1]
        below = max((level for level in axis.levels if level < first), default=-math.inf)
        above = min((level for level in axis.levels if level > last), default=math.inf)
        limits[:, axis.column] = torch.tensor([below, first, last, above])
    return limits
