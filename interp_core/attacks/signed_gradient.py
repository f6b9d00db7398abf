"""Projected signed-gradient ascent: the loop of the PGD attacks and of adversarial training."""

from collections.abc import Callable

from torch import Tensor

from interp_core.attacks.base import AttackBatch, AttackLoss, LossAndGradient


def ascend_signed_gradient(
    loss_fn: AttackLoss,
    batch: AttackBatch,
    start: Tensor,
    *,
    iterations: int,
    step_size: Tensor,
    step_scale: float = 1,
    on_evaluation: Callable[[Tensor, AttackBatch, LossAndGradient], Tensor | None] = lambda *_: (
        None
    ),
) -> tuple[Tensor, AttackBatch]:
    """Repeat x ← clip(x + step_scale · step_size · sign(∇loss)) within `batch.box`.

    The loop itself draws no random numbers and never synchronises with the host, so it can be
    captured in a CUDA graph.

    Args:
        loss_fn: Maps the current points and the active samples to the loss and its gradient.
        batch: The N samples to perturb.
        start: The initial points [N, ...], inside `batch.box`.
        iterations: The maximum number of evaluations of `loss_fn`. A step follows every one, so
            pass `steps + 1` to evaluate the points after `steps` steps as well.
        step_size: The step per feature [N, ...].
        step_scale: A multiplier of `step_size`. A negative value descends.
        on_evaluation: Receives the points, the active samples and the result of `loss_fn`.
            Returns the indices or the mask of the samples that stay active, or None for all.

    Returns:
        The points after the last step, and the samples they belong to: those still active.
    """
    x = start
    for _ in range(iterations):
        if not batch:
            break
        result = loss_fn(x, batch)
        active = on_evaluation(x, batch, result)
        x = batch.box.clip_point(x.addcmul(step_size, result.gradient.sign(), value=step_scale))
        if active is not None:
            x, batch, step_size = x[active], batch[active], step_size[active]
    return x, batch
