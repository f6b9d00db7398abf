"""Firefly growth (Wu et al. 2020): propose candidate prototypes, train them, and keep the best.

The encoder is frozen meanwhile. A step therefore needs no encoder pass, and any decrease in the
loss is due to the new prototypes and not to longer training.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from interp_core.config import RunConfig, TrainingConfig
from interp_core.families.prototypes import losses
from interp_core.families.prototypes.embeddings import Embeddings
from interp_core.families.prototypes.history import GrowthStep
from interp_core.families.prototypes.prototypes import (
    MASKED_SCORE,
    Prototypes,
    compute_squared_distances,
)
from interp_core.training.loop import fit

GROWTH_TRAINING = TrainingConfig(batch_size=256, learning_rate=0.05)
OPTIMISER_STEP_COUNT = 60
MAX_STEPS_WITHOUT_IMPROVEMENT = 3
TOP_K_MARGIN = 1.0
"""The required top-k score margin. It substitutes for IBP bounds, which are still too loose."""
EVALUATION_SAMPLE_COUNT = 4096
"""The number of training samples on which candidates are compared."""


def grow_prototypes(
    prototypes: Prototypes,
    train: Embeddings,
    validation: Embeddings,
    config: RunConfig,
    generator: torch.Generator,
) -> tuple[Prototypes, list[GrowthStep]]:
    """Add to `prototypes`, fitting them on `train`, until the loss on `validation` stops improving.

    Growth stops after `MAX_STEPS_WITHOUT_IMPROVEMENT` consecutive steps that improve by less than
    `prototypes.gain`, or at `prototypes.most`. With `prototypes.per_class`, every step is kept, up
    to that count.

    Returns:
        The best set, and the losses of every step. The set has at least 2k prototypes where the
        limits allow, because otherwise the top k would be the majority of it.
    """
    prototype_config = config.prototypes
    class_count = int(prototypes.class_indices.max()) + 1
    max_count = prototype_config.per_class * class_count or prototype_config.most
    min_count = max_count if prototype_config.per_class else 2 * config.evaluation.k
    steps: list[GrowthStep] = []
    best = prototypes
    best_loss = math.inf
    steps_without_improvement = 0
    while True:
        prototypes = _fit_prototypes(prototypes, train, config, generator)
        train_loss, validation_loss = (
            float(_compute_loss(prototypes, samples, config)) for samples in (train, validation)
        )
        required_gain = prototype_config.gain * (len(prototypes) - len(best)) / class_count
        if not steps or len(best) < min_count or validation_loss < best_loss * (1 - required_gain):
            best = prototypes
            best_loss = validation_loss
            steps_without_improvement = 0
        else:
            steps_without_improvement += 1
        steps.append(
            GrowthStep(
                prototypes=len(prototypes), train_loss=train_loss, validation_loss=validation_loss
            )
        )
        has_converged = steps_without_improvement == MAX_STEPS_WITHOUT_IMPROVEMENT
        if has_converged or len(prototypes) >= max_count:
            return best, steps
        can_grow = prototypes.class_indices.bincount() < (prototype_config.per_class or max_count)
        max_added = min(
            class_count if prototype_config.per_class else prototype_config.step,
            max_count - len(prototypes),
        )
        prototypes = _add_best_candidates(
            prototypes, train, config, generator, can_grow=can_grow, max_added=max_added
        )


def _compute_loss(prototypes: Prototypes, samples: Embeddings, config: RunConfig) -> Tensor:
    """Return the loss terms that depend on the prototype count, for each set in a batch: [...]."""
    distances = compute_squared_distances(samples.z, prototypes.vectors)
    log_weights = prototypes.log_weights[..., None, :]
    is_label_match = prototypes.class_indices[..., None, :] == samples.labels[:, None]
    same_class = is_label_match & (log_weights > MASKED_SCORE)
    scores = log_weights - distances
    k = config.evaluation.k
    loss = losses.compute_classification_loss(scores, same_class)
    loss = loss + config.prototypes.clustering * losses.compute_clustering_loss(
        distances, same_class
    )
    if config.robustness.explanation and len(prototypes) > k:
        top_scores = scores.topk(k + 1).values
        hinge = (TOP_K_MARGIN - top_scores[..., -2] + top_scores[..., -1]).relu()
        loss = loss + config.robustness.explanation * hinge
    return loss.mean(-1)


def _add_best_candidates(
    prototypes: Prototypes,
    train: Embeddings,
    config: RunConfig,
    generator: torch.Generator,
    *,
    can_grow: Tensor,
    max_added: int,
) -> Prototypes:
    """Add up to `max_added` candidates, at most one per class that `can_grow` [classes] marks.

    Candidates are ranked by the loss when each is added alone. A candidate is a pair, centre ±
    offset, with one log-weight per member. A split candidate replaces its parent. A new candidate
    has no parent and no offset, and starts at a sample that is far from its class's prototypes.
    """
    candidates = prototypes + _sample_new_prototypes(prototypes, train, generator)
    candidate_count = len(candidates)
    replaces = torch.eye(candidate_count, len(prototypes), dtype=torch.bool, device=train.z.device)
    is_split = replaces.any(1)
    noise = torch.randn(candidates.vectors.shape, generator=generator).to(train.z) / 20
    centres = nn.Parameter(candidates.vectors)
    offsets = nn.Parameter(noise)
    pair_log_weights = nn.Parameter(candidates.log_weights[:, None].repeat(1, 2) - math.log(2))

    def build_pairs() -> Prototypes:
        split_offsets = offsets * is_split[:, None]
        vectors = torch.stack([centres + split_offsets, centres - split_offsets], dim=1)
        return Prototypes(
            vectors, pair_log_weights, candidates.class_indices[:, None].expand(-1, 2)
        )

    def compute_candidate_losses(samples: Embeddings) -> Tensor:
        pairs = build_pairs()
        extended_sets = Prototypes(
            torch.cat([prototypes.vectors.expand(candidate_count, -1, -1), pairs.vectors], dim=1),
            torch.cat(
                [prototypes.log_weights.masked_fill(replaces, MASKED_SCORE), pair_log_weights],
                dim=1,
            ),
            torch.cat(
                [prototypes.class_indices.expand(candidate_count, -1), pairs.class_indices], dim=1
            ),
        )
        return _compute_loss(extended_sets, samples, config)

    _minimise_loss(
        [centres, offsets, pair_log_weights],
        lambda batch: compute_candidate_losses(batch).sum(),
        train,
        generator,
    )
    with torch.no_grad():
        evaluation_rows = torch.randperm(len(train), generator=generator)[:EVALUATION_SAMPLE_COUNT]
        batches = evaluation_rows.split(GROWTH_TRAINING.batch_size)
        total_losses = torch.stack(
            [len(rows) * compute_candidate_losses(train[rows]) for rows in batches]
        ).sum(0)
        best_by_class: dict[int, int] = {}
        for index in total_losses.argsort(stable=True).tolist():
            class_index = int(candidates.class_indices[index])
            if can_grow[class_index] and len(best_by_class) < max_added:
                best_by_class.setdefault(class_index, index)
        selected = list(best_by_class.values())
        pairs = build_pairs()
        grown = prototypes[~replaces[selected].any(0)]
        for index in selected:
            pair = pairs[[index]]
            members = slice(2 if is_split[index] else 1)
            log_weights = pair.log_weights[0] if is_split[index] else pair.log_weights.logsumexp(1)
            grown += Prototypes(
                pair.vectors[0, members], log_weights, pair.class_indices[0, members]
            )
        return grown[grown.class_indices.argsort(stable=True)]


def _sample_new_prototypes(
    prototypes: Prototypes, train: Embeddings, generator: torch.Generator
) -> Prototypes:
    """Sample one embedding per class, weighted by squared distance to the class's prototypes."""
    same_class = prototypes.class_indices == train.labels[:, None]
    distances = compute_squared_distances(train.z, prototypes.vectors)
    nearest_distances = losses.compute_clustering_loss(distances, same_class).clamp(min=1e-9)
    classes = prototypes.class_indices.unique()
    sampling_weights = (nearest_distances * (train.labels == classes[:, None])).cpu()
    rows = sampling_weights.multinomial(1, generator=generator).squeeze(1)
    return Prototypes(train.z[rows], prototypes.log_weights.min().repeat(len(classes)), classes)


def _fit_prototypes(
    prototypes: Prototypes, train: Embeddings, config: RunConfig, generator: torch.Generator
) -> Prototypes:
    parameters = [
        nn.Parameter(tensor.detach().clone())
        for tensor in (prototypes.vectors, prototypes.log_weights)
    ]
    trainable = Prototypes(parameters[0], parameters[1], prototypes.class_indices)
    _minimise_loss(
        parameters, lambda batch: _compute_loss(trainable, batch, config), train, generator
    )
    return trainable.detach_tensors()


def _minimise_loss(
    parameters: list[nn.Parameter],
    loss_fn: Callable[[Embeddings], Tensor],
    train: Embeddings,
    generator: torch.Generator,
) -> None:
    fit(
        parameters,
        lambda batch: loss_fn(train[batch.rows]),
        sample_count=len(train),
        epochs=OPTIMISER_STEP_COUNT / max(1, len(train) // GROWTH_TRAINING.batch_size),
        config=GROWTH_TRAINING,
        generator=generator,
        description="Growing prototypes",
    )
