"""Training checkpoints in the store. They are deleted when their step commits its record."""

import logging
from dataclasses import dataclass

from interp_core.errors import ServiceError
from tasks.runs.records import TimestampedRecord
from tasks.store import keys
from tasks.store.record_store import Store, StoreError

STATE_FILE = "state.safetensors"

logger = logging.getLogger("interp")


@dataclass
class StoredCheckpoints:
    """A `CheckpointStore` that keeps the latest checkpoint of every training below `prefix`."""

    store: Store
    prefix: str
    interval_seconds: float
    """The interval between checkpoints."""

    def load_checkpoint(self, name: str) -> bytes | None:
        """Return the latest readable checkpoint of the training `name`, or None.

        A corrupt checkpoint is logged and skipped, because losing it only costs training time.
        """
        training_prefix = keys.join_key(self.prefix, name)
        for step in reversed(self.store.list_children(training_prefix)):
            try:
                if record := self.store.find_record(
                    keys.join_key(training_prefix, step), TimestampedRecord
                ):
                    return record.read_file(STATE_FILE)
            except StoreError as error:
                logger.warning("Skipping an unreadable checkpoint: %s", error)
        return None

    def save_checkpoint(self, name: str, step: int, content: bytes) -> None:
        """Commit a checkpoint and delete the earlier ones.

        If the store is unavailable or full, the error is logged so that training continues.
        """
        training_prefix = keys.join_key(self.prefix, name)
        key = keys.build_checkpoint_key(training_prefix, step)
        try:
            self.store.commit_record(key, TimestampedRecord(), {STATE_FILE: content})
            self.store.delete_objects(
                info.key for info in self.store.list_objects(training_prefix) if info.key < key
            )
        except (ServiceError, OSError) as error:
            logger.warning("Could not save the checkpoint of step %d: %s", step, error)

    def delete_checkpoints(self) -> None:
        self.store.delete_objects(info.key for info in self.store.list_objects(self.prefix))
