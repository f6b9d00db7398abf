"""Proposing part concepts from clusters of patches, and fitting the rule head over them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from interp_core.config import RunConfig, TrainingConfig
from interp_core.families.parts.concepts import (
    Parts,
    compute_cosines,
    compute_scores,
    normalise_patches,
)
from interp_core.families.parts.tokens import TokenSplit
from interp_core.nn.kmeans import fit_spherical_kmeans
from interp_core.nn.rule_head import RuleHead
from interp_core.training.gradients import Batch
from interp_core.training.loop import fit
from interp_core.training.rule_pruning import RulePruner

CLUSTERS_PER_CLASS = 8
MIN_CLUSTER_COUNT = 96
IMAGES_PER_CLASS = 32
DUPLICATE_COSINE = 0.85
"""Two directions with at least this cosine are the same concept."""
DRIFT_WEIGHT = 0.5
ANCHOR_WEIGHT = 20
"""The penalties on leaving the cluster at all, and on falling below `layers.0.anchor`."""
HEAD_STEP_COUNT = 300
HEAD_TRAINING = {
    "batch_size": 512,
    "learning_rate": 0.15,
    "optimiser": "adam",
    "weight_decay": 1e-5,
}
HEAD_RATE_FACTOR = 20
"""The head's weights are this much larger than directions, and are tuned this much faster."""


@dataclass(frozen=True)
class ScoredParts:
    parts: Parts
    scores: Tensor  # [training images, concepts]

    def __getitem__(self, indices: Sequence[int]) -> "ScoredParts":
        return ScoredParts(self.parts[indices], self.scores[:, list(indices)])

    def __add__(self, other: "ScoredParts") -> "ScoredParts":
        return ScoredParts(self.parts + other.parts, torch.cat([self.scores, other.scores], dim=1))

    @property
    def activations(self) -> Tensor:
        return self.parts.compute_activations(self.scores)


def cluster_patches(
    train: TokenSplit, token_mean: Tensor, generator: torch.Generator
) -> ScoredParts:
    """Return candidate concepts: the clusters of each class's patches, without duplicates.

    A threshold starts midway between the scores of the cluster's own class and of the others.
    """
    labels = train.labels.unique().tolist()
    cluster_count = max(CLUSTERS_PER_CLASS, math.ceil(MIN_CLUSTER_COUNT / len(labels)))
    image_count = IMAGES_PER_CLASS * cluster_count // CLUSTERS_PER_CLASS
    centroids, owners = [], []
    for label in labels:
        rows = (train.labels == label).nonzero()[:, 0].cpu()
        rows = rows[torch.randperm(len(rows), generator=generator)[:image_count]]
        patches = normalise_patches(train[rows], token_mean).flatten(0, 1)
        centroids.append(fit_spherical_kmeans(patches, cluster_count, generator).centroids)
        owners += [label] * len(centroids[-1])
    directions = torch.cat(centroids)
    scores = train.compute_scores(directions, token_mean)
    is_own = train.labels[:, None] == train.labels.new_tensor(owners)
    own, other = (scores.masked_fill(~mask, torch.nan).nanmean(0) for mask in (is_own, ~is_own))
    candidates = ScoredParts(Parts(directions, (own + other) / 2), scores)
    order = (own - other).argsort(descending=True, stable=True).tolist()
    return candidates[select_distinct(directions, order)]


def select_distinct(
    directions: Tensor, order: Sequence[int], excluded: Tensor | None = None
) -> list[int]:
    """Return the indices in `order` that duplicate no earlier one and none of `excluded` [M, D]."""
    unit = functional.normalize(directions, dim=1)
    is_duplicate = (unit @ unit.T >= DUPLICATE_COSINE).cpu()
    is_blocked = torch.zeros(len(unit), dtype=torch.bool)
    if excluded is not None:
        is_blocked = (
            (unit @ functional.normalize(excluded, dim=1).T >= DUPLICATE_COSINE).any(1).cpu()
        )
    selected = []
    for index in order:
        if not is_blocked[index]:
            selected.append(index)
            is_blocked |= is_duplicate[index]
    return selected


def fit_rule_head(
    activations: Tensor,
    labels: Tensor,
    class_count: int,
    config: RunConfig,
    generator: torch.Generator,
    *,
    protected_count: int = 0,
    limits_concepts: bool = True,
) -> RuleHead:
    """Fit a head to `activations` [N, concepts], and prune it to the budgets of `config`.

    The first `protected_count` concepts stay within the concept budget whatever their use.
    Without `limits_concepts`, only the terms of each rule have a budget.
    """
    head = RuleHead(activations.shape[1], class_count).to(activations.device)
    pruner = RulePruner(
        head,
        max_terms=config.rules.terms,
        max_concepts=config.layers[0].neurons if limits_concepts else activations.shape[1],
        protected_count=protected_count,
    )
    # Centring decouples the weights from the biases, and is folded into the biases afterwards.
    mean = activations.mean(0)
    centred = activations - mean
    training = TrainingConfig.model_validate(dict(config.training) | HEAD_TRAINING)
    fit(
        list(head.parameters()),
        lambda batch: functional.cross_entropy(head(centred[batch.rows]), labels[batch.rows]),
        sample_count=len(labels),
        labels=labels,
        epochs=HEAD_STEP_COUNT / max(1, len(labels) // training.batch_size),
        config=training,
        generator=generator,
        description="Selecting concepts",
        apply_constraints=pruner.step,
    )
    pruner.prune()
    head.requires_grad_(False)
    head.bias.sub_(head.weight @ mean)
    return head


def propose_parts(
    accepted: ScoredParts,
    candidates: ScoredParts,
    train: TokenSplit,
    token_mean: Tensor,
    class_count: int,
    config: RunConfig,
    generator: torch.Generator,
    *,
    epochs: float,
) -> tuple[Parts, list[int]]:
    """Select the `candidates` that best complete `accepted`, and tune them near their clusters.

    Returns:
        The tuned concepts, most useful first, and the index in `candidates` of each. The
        `accepted` concepts do not change, and count towards the budget `layers.0.neurons`.
    """
    frozen_count = len(accepted.parts)
    activations = (accepted + candidates).activations
    head = fit_rule_head(
        activations, train.labels, class_count, config, generator, protected_count=frozen_count
    )
    usefulness = head.weight[:, frozen_count:].sum(0)
    indices = usefulness.argsort(descending=True, stable=True)[
        : int((usefulness > 0).sum())
    ].tolist()
    if not indices:
        return candidates.parts[:0], []
    anchors = candidates.parts[indices]
    parts = Parts(
        nn.Parameter(anchors.directions.clone()), nn.Parameter(anchors.thresholds.clone())
    )
    columns = [*range(frozen_count), *(frozen_count + index for index in indices)]
    term_mask = head.weight[:, columns] > 0
    weights = nn.Parameter(head.weight[:, columns] / HEAD_RATE_FACTOR)
    biases = nn.Parameter(head.bias / HEAD_RATE_FACTOR)
    frozen_activations = activations[:, :frozen_count]

    def compute_loss(batch: Batch) -> Tensor:
        cosines = compute_cosines(
            normalise_patches(train[batch.rows], token_mean), parts.directions
        )
        tuned_activations = parts.compute_activations(compute_scores(cosines))
        logits = HEAD_RATE_FACTOR * functional.linear(
            torch.cat([frozen_activations[batch.rows], tuned_activations], dim=1),
            weights.relu() * term_mask,
            biases,
        )
        similarity = functional.cosine_similarity(parts.directions, anchors.directions)
        violation = (config.layers[0].anchor - similarity).relu()
        penalty = (DRIFT_WEIGHT * (1 - similarity) + ANCHOR_WEIGHT * violation).sum() / len(columns)
        return functional.cross_entropy(logits, train.labels[batch.rows]) + penalty

    fit(
        [
            cast(nn.Parameter, parts.directions),
            cast(nn.Parameter, parts.thresholds),
            weights,
            biases,
        ],
        compute_loss,
        sample_count=len(train),
        labels=train.labels,
        epochs=epochs,
        config=config.training,
        generator=generator,
        description="Tuning concepts",
        extra_state=[],
    )
    tuned = Parts(functional.normalize(parts.directions.detach(), dim=1), parts.thresholds.detach())
    kept = select_distinct(tuned.directions, range(len(tuned)), accepted.parts.directions)
    return tuned[kept], [indices[index] for index in kept]
