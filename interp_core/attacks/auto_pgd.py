"""Auto-PGD (Croce and Hein 2020): PGD with momentum and an adaptive step size."""

import math
from collections.abc import Generator, Iterator

import torch
from torch import Tensor

from interp_core.attacks.base import (
    AdversarialCandidate,
    AttackBatch,
    AttackLoss,
    compute_log_odds_loss,
    compute_margin_loss,
    create_label_loss,
    partition_indices,
)
from interp_core.config import Budget

MOMENTUM = 0.25
MIN_INCREASE_FRACTION = 0.75
"""The step size halves if the loss rose in a smaller fraction of the steps between checkpoints."""


def run_auto_pgd(
    model: torch.nn.Module, batch: AttackBatch, budget: Budget, generator: torch.Generator
) -> Iterator[AdversarialCandidate]:
    """Run Auto-PGD on the cross-entropy, then on the DLR loss for the unbroken samples."""
    for logit_loss in (compute_log_odds_loss, compute_dlr_loss):
        if batch:
            loss_fn = create_label_loss(model, logit_loss)
            batch = yield from _maximise_loss(loss_fn, batch, budget.auto_pgd_steps, generator)


def compute_dlr_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return margin / (largest − third largest logit) [N]; with two classes, the margin itself."""
    if logits.shape[1] < 3:
        return compute_margin_loss(logits, labels)
    top_logits = logits.topk(3).values
    return compute_margin_loss(logits, labels) / (top_logits[:, 0] - top_logits[:, 2] + 1e-12)


def compute_checkpoint_schedule(step_count: int) -> dict[int, int]:
    """Map the steps at which the step size may halve to the steps since the previous checkpoint."""
    schedule: dict[int, int] = {}
    previous_step = 0
    percent = interval_percent = 22
    while percent < 100:
        if (step := math.ceil(percent * step_count / 100)) > previous_step:
            schedule[step] = step - previous_step
            previous_step = step
        interval_percent = max(interval_percent - 3, 6)
        percent += interval_percent
    return schedule


def _maximise_loss(
    loss_fn: AttackLoss, batch: AttackBatch, step_count: int, generator: torch.Generator
) -> Generator[AdversarialCandidate, None, AttackBatch]:
    """Yield candidates as samples are broken, and return the samples that remain unbroken."""
    schedule = compute_checkpoint_schedule(step_count)
    x = previous_x = best_x = batch.sample_random_start(generator)
    best_gradient = torch.zeros_like(x)
    # One value per sample, shaped to broadcast over its features.
    broadcast_shape = (-1, *[1] * (batch.x.ndim - 1))
    best_loss = x.new_full((len(x),), -torch.inf).view(broadcast_shape)
    previous_loss = checkpoint_loss = best_loss
    step_fraction = torch.full_like(best_loss, 2)
    increase_count = torch.full_like(best_loss, -1)
    halved = torch.zeros_like(best_loss, dtype=torch.bool)
    for step in range(step_count + 1):
        result = loss_fn(x, batch)
        gradient = result.gradient
        loss = result.loss.view(broadcast_shape)
        if result.broken.any():
            broken_indices, unbroken_indices = partition_indices(result.broken)
            yield AdversarialCandidate(batch.rows[broken_indices], x[broken_indices])
            batch = batch[unbroken_indices]
            if not batch:
                break
            x, previous_x, best_x, gradient, best_gradient = (
                tensor[unbroken_indices]
                for tensor in (x, previous_x, best_x, gradient, best_gradient)
            )
            loss, previous_loss, best_loss, checkpoint_loss = (
                tensor[unbroken_indices]
                for tensor in (loss, previous_loss, best_loss, checkpoint_loss)
            )
            step_fraction, increase_count, halved = (
                tensor[unbroken_indices] for tensor in (step_fraction, increase_count, halved)
            )
        increase_count = increase_count + (loss > previous_loss)
        previous_loss = loss
        improved = loss > best_loss
        best_x = x.where(improved, best_x)
        best_gradient = gradient.where(improved, best_gradient)
        best_loss = loss.where(improved, best_loss)
        if step in schedule:
            is_oscillating = increase_count < MIN_INCREASE_FRACTION * schedule[step]
            halved = is_oscillating | (~halved & (best_loss <= checkpoint_loss))
            step_fraction = (step_fraction / 2).where(halved, step_fraction)
            increase_count = increase_count * 0
            checkpoint_loss = best_loss
            x = best_x.where(halved, x)
            gradient = best_gradient.where(halved, gradient)
        next_x = batch.box.clip_point(x + step_fraction * batch.radius * gradient.sign())
        if step:
            next_x = batch.box.clip_point(x + (next_x - x).lerp(x - previous_x, MOMENTUM))
        previous_x, x = x, next_x
    return batch
