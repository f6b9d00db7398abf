"""A handle to one run and its records in the store."""

import logging
import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel

from interp_core.config import RunConfig
from interp_core.errors import InputError
from tasks.runs.records import DataRecord, Event, RunRecord
from tasks.settings import Settings
from tasks.store import keys
from tasks.store.object_store import open_object_store
from tasks.store.record_store import Record, Store, StoreError

_RUN_ID_PATTERN = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")

log = logging.getLogger("interp")


def generate_run_id(created_at: datetime | None = None, suffix: str | None = None) -> str:
    """Return an id that sorts by `created_at` (default: now).

    `suffix` is six hexadecimal digits, random by default.
    """
    created_at = (created_at or datetime.now(UTC)).astimezone(UTC)
    return f"{created_at:%Y%m%d-%H%M%S}-{suffix or secrets.token_hex(3)}"


def open_store(settings: Settings, location: str = "") -> Store:
    """Open the store at `location` (see `open_object_store`), by default `settings.store`."""
    return Store(open_object_store(settings, location or settings.store), settings.home / "cache")


@dataclass(frozen=True)
class Run:
    """The record methods take names relative to the run, and otherwise behave as in `Store`."""

    settings: Settings
    store: Store
    id: str

    @classmethod
    def create_in_store(
        cls,
        settings: Settings,
        run_id: str,
        config: RunConfig,
        data: DataRecord,
        data_label: str = "",
    ) -> Run:
        """Commit a new run. Its run record is committed last, and makes it visible."""
        run = cls(settings, open_store(settings), run_id)
        run.commit_record(keys.DATA_RECORD, data)
        run.commit_record(
            keys.RUN_RECORD, RunRecord(config=config, source=data.name, data_label=data_label)
        )
        return run

    @classmethod
    def from_id(cls, settings: Settings, run_id: str) -> Run:
        """Open an existing run. Raise `InputError` if `run_id` is not in the store."""
        run = cls(settings, open_store(settings), run_id)
        if not run._is_committed():
            raise InputError(
                f"There is no run {run_id!r} in this store. List the runs with `interp runs`."
            )
        return run

    @classmethod
    def iterate_runs(cls, settings: Settings) -> Iterator[Run]:
        """Yield all runs, newest first and lazily, including those with a damaged run record.

        Runs are ordered by the timestamp in their id, and within one second by their run record.
        """
        store = open_store(settings)
        run_ids = filter(_RUN_ID_PATTERN.fullmatch, reversed(store.list_children(keys.RUNS_PREFIX)))
        for _, same_second_ids in groupby(run_ids, key=lambda run_id: run_id.rpartition("-")[0]):
            runs = [cls(settings, store, run_id) for run_id in same_second_ids]
            created_at: dict[str, float] = {}
            for run in runs:
                try:
                    created_at[run.id] = run.record.at.timestamp()
                except StoreError:
                    if run._is_committed():
                        created_at[run.id] = 0
            committed_runs = (run for run in runs if run.id in created_at)
            yield from sorted(committed_runs, key=lambda run: created_at[run.id], reverse=True)

    @classmethod
    def list_runs(cls, settings: Settings) -> list[Run]:
        """List the runs, newest first. One with a damaged run record is logged and omitted."""
        runs = []
        for run in cls.iterate_runs(settings):
            try:
                _ = run.record
                runs.append(run)
            except StoreError as error:
                log.warning("Skipping run %s: %s", run.id, error)
        return runs

    def build_key(self, name: str) -> str:
        return keys.build_run_key(self.id, name)

    def has_record(self, name: str) -> bool:
        return self.store.has_record(self.build_key(name))

    def find_record[Body: BaseModel](self, name: str, body_type: type[Body]) -> Record[Body] | None:
        return self.store.find_record(self.build_key(name), body_type)

    def read_record[Body: BaseModel](self, name: str, body_type: type[Body]) -> Record[Body]:
        return self.store.read_record(self.build_key(name), body_type)

    def commit_record(
        self, name: str, body: BaseModel, files: Mapping[str, bytes | Path] | None = None
    ) -> bool:
        return self.store.commit_record(self.build_key(name), body, files)

    def list_children(self, prefix: str) -> list[str]:
        return self.store.list_children(self.build_key(prefix))

    @cached_property
    def record(self) -> RunRecord:
        return self.read_record(keys.RUN_RECORD, RunRecord).body

    @property
    def config(self) -> RunConfig:
        return self.record.config

    @cached_property
    def data(self) -> DataRecord:
        return self.read_record(keys.DATA_RECORD, DataRecord).body

    def find_last_event(self) -> Event | None:
        return self._find_last_numbered_event()[1]

    def append_event(self, event: Event, *, reopen: bool = False) -> bool:
        """Append `event` to the run's event log, and return whether it was appended.

        A cancelled run accepts an event only with `reopen=True`. With `reopen=True`, the event is
        dropped if the last event has the same `flow_run_id`.
        """
        while True:
            number, last_event = self._find_last_numbered_event()
            if last_event and last_event.state == "cancelled" and not reopen:
                return False
            if (
                reopen
                and last_event
                and event.flow_run_id
                and event.flow_run_id == last_event.flow_run_id
            ):
                return False  # the flow run logged an event before the command that started it
            if self.commit_record(keys.build_sequence_key(keys.EVENTS_PREFIX, number + 1), event):
                return True

    def _is_committed(self) -> bool:
        return bool(_RUN_ID_PATTERN.fullmatch(self.id)) and self.has_record(keys.RUN_RECORD)

    def _find_last_numbered_event(self) -> tuple[int, Event | None]:
        return self.store.find_latest_record(self.build_key(keys.EVENTS_PREFIX), Event)
