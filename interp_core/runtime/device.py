"""Device selection, floating-point precision and batched inference."""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from interp_core.errors import InputError

MAX_BATCH_HALVINGS = 12
MIN_PADDED_BATCH_SIZE = 32
_batch_halvings = ContextVar("batch_halvings", default=0)
_cudnn_lock = threading.Lock()
_tf32_requests = list[bool]()
_saved_cudnn_flags = list[Any]()


def get_default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def use_mixed_precision(device: torch.device, *, enabled: bool) -> torch.autocast:
    """Return a bfloat16 autocast context, active if `enabled` and natively supported by `device`.

    Use it only for training, never to compute a certificate.
    """
    is_supported = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if device.type == "cuda"
        else bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    )
    return torch.autocast(
        device.type, torch.bfloat16, enabled=enabled and is_supported, cache_enabled=False
    )


@contextmanager
def use_cudnn_precision(*, tf32: bool) -> Iterator[None]:
    """Make cuDNN convolutions deterministic, in TF32 or float32, and restore the flags on exit.

    TF32 changes the logits, so set `tf32` only for training. The flags are process-wide: while
    blocks nest or threads overlap, float32 takes precedence. `torch.backends.cudnn.flags` is not
    used because it fails in a program that has set a convolution precision.
    """
    cudnn: Any = torch.backends.cudnn

    def apply_flags() -> None:
        precision = "tf32" if all(_tf32_requests) else "ieee"
        flags = (precision, True, False) if _tf32_requests else _saved_cudnn_flags
        cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark = flags

    with _cudnn_lock:
        if not _tf32_requests:
            _saved_cudnn_flags[:] = cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark
        _tf32_requests.append(tf32)
        apply_flags()
    try:
        yield
    finally:
        with _cudnn_lock:
            _tf32_requests.remove(tf32)
            apply_flags()


def choose_batch_size(inputs: Tensor) -> int:
    """Return the inference batch size for `inputs` [N, ...], from their shape and device.

    On a CPU a batch should fit the cache. On a GPU larger batches amortise kernel launches.
    """
    elements_per_sample = max(1, math.prod(inputs.shape[1:]))
    max_size = 1024 if inputs.ndim == 2 else 256  # on table rows, the cost per call dominates
    size = min(max_size, max(8, 2**19 // elements_per_sample)) * (16 if inputs.is_cuda else 1)
    return max(1, size >> _batch_halvings.get())


def retry_on_out_of_memory[T](operation: Callable[[], T]) -> T:
    """Call `operation`, and retry with half the batch size after every GPU out-of-memory error.

    Raises InputError if it still fails after MAX_BATCH_HALVINGS halvings.
    """
    for halving_count in range(MAX_BATCH_HALVINGS + 1):
        token = _batch_halvings.set(halving_count)
        try:
            return operation()
        except torch.OutOfMemoryError:
            logging.getLogger("interp").warning("Out of GPU memory; halving the batch size.")
        finally:
            _batch_halvings.reset(token)
        torch.cuda.empty_cache()
    raise InputError("Out of GPU memory at a batch size of 1. Lower evaluation.shard_size.")


def apply_in_batches(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Apply `function` to aligned batches of `tensors` [N, ...], and concatenate the results.

    On a GPU, `function` may receive further copies of the last sample, whose results are dropped.
    """
    sample_count, batch_size = len(tensors[0]), choose_batch_size(tensors[0])
    batches = list(zip(*(tensor.split(batch_size) for tensor in tensors), strict=True))
    if not tensors[0].is_cuda:
        return torch.cat([function(*arguments) for arguments in batches])
    batches[-1] = _pad_batch(batches[-1], batch_size)
    with use_cudnn_precision(tf32=False):
        return torch.cat([function(*arguments) for arguments in batches])[:sample_count]


def _pad_batch(tensors: tuple[Tensor, ...], batch_size: int) -> tuple[Tensor, ...]:
    """Repeat the last sample until the size is `batch_size` divided by a power of 4.

    cuDNN plans each convolution anew for every batch size, which takes longer than running it,
    and an attack's batch shrinks at almost every step.
    """
    sample_count = len(tensors[0])
    while batch_size // 4 >= max(sample_count, MIN_PADDED_BATCH_SIZE):
        batch_size //= 4
    if sample_count in (0, batch_size):
        return tensors
    return tuple(
        torch.cat([tensor, tensor[-1:].expand(batch_size - sample_count, *tensor.shape[1:])])
        for tensor in tensors
    )
