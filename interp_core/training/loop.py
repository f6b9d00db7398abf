"""The training loop."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from interp_core.config import TrainingConfig
from interp_core.errors import InputError
from interp_core.runtime.device import use_cudnn_precision
from interp_core.runtime.progress import track_progress
from interp_core.training import checkpoint_store
from interp_core.training.adam import Adam
from interp_core.training.checkpoint import Checkpoint
from interp_core.training.cuda_graph import CudaGraphStep, supports_cuda_graphs
from interp_core.training.gradients import Batch, StepScalar, compute_clipped_gradients
from interp_core.training.sampling import compute_class_weights, sample_epoch_indices
from interp_core.training.soap import Soap

DECAY_FRACTION = 0.4
"""The learning rate decays linearly to 0 over this final fraction of the steps."""
DIVERGENCE_CHECK_INTERVAL = 100
"""In steps, since a check synchronises the GPU. NaN persists in the weights, so none is missed."""
EXPLANATION_MARGIN = 0.2
"""The margin that the hinge loss requires between the top k scores and the others."""


def compute_per_sample_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    """Return the loss [N] of `outputs` [N, K]: cross-entropy, or squared error for float labels."""
    if labels.is_floating_point():
        return (outputs[:, 0] - labels).square()
    return nn.functional.cross_entropy(outputs, labels, reduction="none")


def compute_generalised_cross_entropy(sample_losses: Tensor, q: StepScalar) -> Tensor:
    """Return the mean of (1 − exp(−q · loss)) / q over `sample_losses` [N]; at q = 0, their mean.

    This down-weights samples with a high loss, so that a small network uses its capacity on those
    that it can fit. On cross-entropy it is the loss of Zhang and Sabuncu (2018).
    """
    if isinstance(q, Tensor):
        q = q.clamp(min=1e-6)
    elif not q:
        return sample_losses.mean()
    return (-(-q * sample_losses).expm1() / q).mean()


def fit(
    parameters: Sequence[nn.Parameter],
    loss_fn: Callable[[Batch], Tensor],
    *,
    sample_count: int,
    epochs: float,
    config: TrainingConfig,
    generator: torch.Generator,
    description: str,
    labels: Tensor | None = None,
    sample_augmentation: Callable[[int], Tensor] = lambda _: torch.empty(0),
    apply_constraints: Callable[[StepScalar], None] = lambda _: None,
    on_step_end: Callable[[float], None] = lambda _: None,
    progress_range: tuple[float, float] = (0, 1),
    extra_state: Sequence[Tensor] | None = None,
    sparse_parameters: Sequence[Tensor] = (),
) -> None:
    """Minimise `loss_fn` over shuffled mini-batches, updating `parameters` in place.

    On a GPU, `loss_fn` and `apply_constraints` are captured in a CUDA graph: sample random values
    in `sample_augmentation`, and do host work in `on_step_end`.

    Args:
        parameters: The tensors to optimise.
        loss_fn: Maps a batch to a scalar loss.
        sample_count: The size of the training set.
        epochs: The length of the full schedule, which may be fractional.
        config: The optimiser, learning rate and batch size.
        generator: Shuffles the samples. Its state is checkpointed.
        description: The progress bar's label. It also enters the checkpoint's name.
        labels: The training labels [sample_count], by which `config.balance` samples the classes.
        sample_augmentation: Maps the batch size to `Batch.augmentation_parameters`.
        apply_constraints: Called after every update with the progress, from 0 to 1.
        on_step_end: Called after `apply_constraints` with the progress.
        progress_range: The part of the epochs and of the learning rate schedule to run.
        extra_state: All other tensors that a step modifies. Checkpoints are saved only if this
            is not None and a checkpoint store is active.
        sparse_parameters: The `parameters` whose elements `apply_constraints` holds at 0.

    Raises:
        InputError: Training diverged.
        InterruptedError: A signal stopped training, and its handler did not end the process.
    """
    batch_size = min(config.batch_size, sample_count)
    steps_per_epoch = sample_count // batch_size
    sample_weights = None
    if labels is not None and (class_weights := compute_class_weights(labels, config)) is not None:
        sample_weights = class_weights[labels.cpu()]
    start_progress, end_progress = progress_range
    step_count = math.ceil((end_progress - start_progress) * epochs * steps_per_epoch)
    optimiser = (
        Soap(
            parameters,
            weight_decay=config.weight_decay,
            max_preconditioner_size=config.soap_side,
            sparse_parameters=sparse_parameters,
        )
        if config.optimiser == "soap"
        else Adam(parameters, weight_decay=config.weight_decay)
    )

    def run_step(
        indices: Tensor,
        augmentation_parameters: Tensor,
        scalars: list[float] | Tensor,
        *,
        refresh: bool = False,
    ) -> Tensor:
        progress, *optimiser_scalars = scalars
        batch = Batch(indices, augmentation_parameters, progress)
        gradients, gradient_norm = compute_clipped_gradients(loss_fn(batch), parameters)
        if refresh:  # SOAP's eigendecomposition must not receive NaN
            _raise_if_diverged(gradient_norm)
        optimiser.step(gradients, optimiser_scalars, refresh=refresh)
        apply_constraints(progress)
        return gradient_norm

    permutation = torch.arange(sample_count, device=parameters[0].device)
    state = [*parameters, *(extra_state or ()), *optimiser.get_state_tensors(), permutation]
    graph_step = CudaGraphStep(run_step, parameters, state)
    checkpoint = None
    if extra_state is not None and (store := checkpoint_store.active_checkpoint_store.get()):
        checkpoint = Checkpoint(store, state, generator, f"{description} {step_count}")
    with (
        checkpoint.defer_signals() if checkpoint else nullcontext(),
        use_cudnn_precision(tf32=True),
    ):
        first_step = checkpoint.restore_state() if checkpoint else 0
        for step in track_progress(range(first_step, step_count), description):
            if step % steps_per_epoch == 0:
                permutation.copy_(sample_epoch_indices(sample_count, sample_weights, generator))
            offset = step % steps_per_epoch * batch_size
            indices = permutation[offset : offset + batch_size]
            augmentation_parameters = sample_augmentation(batch_size)
            progress = start_progress + (end_progress - start_progress) * step / step_count
            learning_rate = config.learning_rate * min(1, (1 - progress) / DECAY_FRACTION)
            scalars = [progress, *optimiser.compute_step_scalars(learning_rate, step + 1)]
            refresh = optimiser.needs_refresh(step + 1)
            if not supports_cuda_graphs(indices.device):
                gradient_norm = run_step(indices, augmentation_parameters, scalars, refresh=refresh)
            elif refresh:
                device_scalars = torch.tensor(scalars).to(indices.device)
                gradient_norm = run_step(
                    indices, augmentation_parameters, device_scalars, refresh=True
                )
            else:
                gradient_norm = graph_step(indices, augmentation_parameters, torch.tensor(scalars))
            is_last_step = step + 1 == step_count
            if is_last_step or step % DIVERGENCE_CHECK_INTERVAL == 0:
                _raise_if_diverged(gradient_norm)
            on_step_end(progress)
            if checkpoint and (checkpoint.is_due or (is_last_step and end_progress < 1)):
                checkpoint.save_state(step + 1)
                if checkpoint.is_interrupted:
                    break
    if checkpoint and checkpoint.is_interrupted:  # the original signal handler returned
        raise InterruptedError(f"{description} was interrupted by a signal.")


def _raise_if_diverged(gradient_norm: Tensor) -> None:
    if not gradient_norm.isfinite():
        raise InputError(
            f"Training diverged: the gradient norm is {float(gradient_norm)}. "
            "Lower training.learning_rate or the loss weights."
        )
