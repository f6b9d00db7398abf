"""Checkpoints from which interrupted training resumes bit for bit."""

import hashlib
import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import safetensors.torch
import torch
from torch import Tensor

from interp_core.training.checkpoint_store import CheckpointStore


class Checkpoint:
    """Saves and restores `tensors`, which are all that training modifies, and the RNG state.

    Its name is a hash of `description` and the initial state, so only identical training resumes.
    """

    def __init__(
        self,
        store: CheckpointStore,
        tensors: Sequence[Tensor],
        generator: torch.Generator,
        description: str,
    ) -> None:
        self._store = store
        self._tensors = tensors
        self._generator = generator
        digest = hashlib.sha256(description.encode())
        for tensor in (*tensors, generator.get_state()):
            digest.update(tensor.detach().cpu().numpy().tobytes())
        self._name = digest.hexdigest()[:16]
        self._last_save_time = time.monotonic()
        self._pending_signal: int | None = None

    @torch.no_grad()
    def restore_state(self) -> int:
        """Load the latest checkpoint in place and return its step count, or 0 if there is none."""
        if (content := self._store.load_checkpoint(self._name)) is None:
            return 0
        state = safetensors.torch.load(content)
        for index, tensor in enumerate(self._tensors):
            tensor.copy_(state[str(index)])
        self._generator.set_state(state["random"])
        step_count = int(state["steps"])
        logging.getLogger("interp").info("Going on from step %d", step_count)
        return step_count

    @property
    def is_due(self) -> bool:
        return (
            self.is_interrupted
            or time.monotonic() - self._last_save_time >= self._store.interval_seconds
        )

    @property
    def is_interrupted(self) -> bool:
        return self._pending_signal is not None

    def save_state(self, step_count: int) -> None:
        state = {
            str(index): tensor.detach().cpu().contiguous()
            for index, tensor in enumerate(self._tensors)
        }
        state |= {"random": self._generator.get_state(), "steps": torch.tensor(step_count)}
        self._store.save_checkpoint(self._name, step_count, safetensors.torch.save(state))
        self._last_save_time = time.monotonic()

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Defer SIGTERM and SIGINT until the block exits. Meanwhile they set `is_interrupted`."""

        def record_signal(signal_number: int, frame: object) -> None:
            self._pending_signal = signal_number

        is_main_thread = threading.current_thread() is threading.main_thread()
        previous_handlers = {
            signal_number: signal.signal(signal_number, record_signal)
            for signal_number in (signal.SIGTERM, signal.SIGINT)
            if is_main_thread and signal.getsignal(signal_number) != signal.SIG_IGN
        }
        try:
            yield
        finally:
            for signal_number, handler in previous_handlers.items():
                signal.signal(signal_number, handler)
            if self._pending_signal is not None:
                signal.raise_signal(self._pending_signal)
