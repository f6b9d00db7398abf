"""The types, losses and gradient computation that the attacks have in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from interp_core.bounds.interval import Interval
from interp_core.config import Budget
from interp_core.runtime.device import apply_in_batches

LogitLoss = Callable[[Tensor, Tensor], Tensor]
"""Maps logits [N, K] and labels [N] to the loss [N] that an attack maximises."""


@dataclass(frozen=True)
class AttackBatch:
    """The samples that an attack has not broken yet, with their perturbation sets."""

    rows: Tensor  # [N]: indices into the caller's batch
    x: Tensor  # [N, ...]: clean inputs
    labels: Tensor
    box: Interval
    radius: Tensor  # the perturbation radius per feature, before clipping

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor) -> "AttackBatch":
        box = Interval(self.box.lower[index], self.box.upper[index])
        return AttackBatch(
            self.rows[index], self.x[index], self.labels[index], box, self.radius[index]
        )

    def sample_random_start(self, generator: torch.Generator) -> Tensor:
        """Return `x` plus uniform noise within the radius, clipped to the box."""
        if self.x.is_cuda:  # sampling on the CPU would take longer than many attack steps
            seed = int(torch.randint(2**62, (), generator=generator))
            generator = torch.Generator(self.x.device).manual_seed(seed)
        noise = torch.rand(self.x.shape, generator=generator, device=self.x.device).to(self.x)
        return self.box.clip_point(self.x + (2 * noise - 1) * self.radius)


def partition_indices(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices where `mask` [N] is true, and those where it is false.

    Indexing with the mask itself would synchronise the GPU at every use.
    """
    return mask.nonzero().squeeze(1), (~mask).nonzero().squeeze(1)


@dataclass(frozen=True)
class AdversarialCandidate:
    """Candidate adversarial `inputs` for the samples at `rows`. `attack` verifies them."""

    rows: Tensor
    inputs: Tensor


@dataclass(frozen=True)
class LossAndGradient:
    loss: Tensor  # [N]
    gradient: Tensor  # [N, ...]: with respect to the inputs
    broken: Tensor  # [N]: a success flag or, for some attacks, a count


AttackLoss = Callable[[Tensor, AttackBatch], LossAndGradient]
"""Evaluates an attack's loss and its gradient at the given points, one per sample."""
AttackFunction = Callable[
    [torch.nn.Module, AttackBatch, Budget, torch.Generator], Iterator[AdversarialCandidate]
]


def compute_loss_and_gradient(
    evaluate_fn: Callable[..., tuple[Tensor, Tensor]], x: Tensor, *arguments: Tensor
) -> LossAndGradient:
    """Differentiate a per-sample loss with respect to `x` [N, ...], in batches.

    `evaluate_fn(inputs, *arguments)` returns the loss [N] and `broken` [N]. The `arguments` are
    batched along with `x`. NaN in the gradient becomes 0.
    """
    batch_results: list[tuple[Tensor, Tensor]] = []

    @torch.enable_grad()
    def compute_gradient(inputs: Tensor, *batch_arguments: Tensor) -> Tensor:
        inputs = inputs.detach().requires_grad_()
        loss, broken = evaluate_fn(inputs, *batch_arguments)
        batch_results.append((loss.detach(), broken))
        return torch.autograd.grad(loss.sum(), inputs)[0]

    gradients = apply_in_batches(compute_gradient, x, *arguments).nan_to_num()
    losses, broken = zip(*batch_results, strict=True)
    return LossAndGradient(torch.cat(losses)[: len(x)], gradients, torch.cat(broken)[: len(x)])


def create_label_loss(model: torch.nn.Module, logit_loss: LogitLoss) -> AttackLoss:
    """Return the attack loss for `logit_loss`, under which a misclassified point is broken."""

    def evaluate_inputs(inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = model(inputs)
        return logit_loss(logits, labels), logits.argmax(1) != labels

    return lambda x, batch: compute_loss_and_gradient(evaluate_inputs, x, batch.labels)


def compute_cross_entropy_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy [N], in float64 since a confident model's gradient underflows."""
    return cross_entropy(logits.double(), labels, reduction="none").to(logits.dtype)


def compute_log_odds_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return log((1 − p) / p) [N], for the label's probability p.

    The cross-entropy is the softplus of this, so their gradients have the same direction. This
    one does not underflow for large logits.
    """
    incorrect = logits.scatter(1, labels[:, None], -torch.inf).logsumexp(1)
    return incorrect - logits.gather(1, labels[:, None]).squeeze(1)


def compute_margin_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return [N]: the largest incorrect logit minus the label's logit."""
    max_incorrect = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return max_incorrect - logits.gather(1, labels[:, None]).squeeze(1)
