"""The optional checkpoint store, which the caller of training provides through a context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class CheckpointStore(Protocol):
    interval_seconds: float
    """The interval between checkpoints."""

    def load_checkpoint(self, name: str) -> bytes | None:
        """Return the latest checkpoint saved under `name`, or None."""

    def save_checkpoint(self, name: str, step: int, content: bytes) -> None:
        """Store `content` as the checkpoint of `name` after `step` steps."""


active_checkpoint_store = ContextVar[CheckpointStore | None]("checkpoint_store", default=None)


@contextmanager
def use_checkpoint_store(store: CheckpointStore) -> Iterator[None]:
    """Make training inside the block save checkpoints to `store` and resume from them."""
    token = active_checkpoint_store.set(store)
    try:
        yield
    finally:
        active_checkpoint_store.reset(token)
