"""An update: a new run on new data that keeps the accepted concepts of a finished run."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from interp_core.config import RunConfig
from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.revision import Revision, revise_dataset
from interp_core.errors import InputError
from interp_core.families.base import get_family
from review.card_example import CardExample
from review.curve_verdicts import find_demanded_direction
from tasks.datasets import aliases
from tasks.datasets.conversion import read_samples_for_run
from tasks.datasets.ingestion import redact_report
from tasks.datasets.sources import resolve_source
from tasks.datasets.storage import SPLIT_NAMES, load_run_data, store_data
from tasks.runs.late_changes import load_late_changes
from tasks.runs.records import DataChange, DataRecord, RoundRecord, RunRecord, VerdictsRecord
from tasks.runs.review_state import load_amendments, load_review_states
from tasks.runs.reviews import check_reviewer, find_withdrawal
from tasks.runs.run import Run, generate_run_id
from tasks.runs.step_specs import require_model
from tasks.runs.superseded import commit_superseded
from tasks.store import keys
from tasks.store.record_store import AnyBody

CHANGEABLE_OPTIONS = ("exclude", "label_pattern", "skip_broken", "sheet", "header")
"""The `data.*` keys that do not affect the schema."""

log = logging.getLogger("interp")


def find_or_create_updated_run(
    parent: Run,
    source: str,
    *,
    append: bool = False,
    overrides: Sequence[str] = (),
    run_id: str | None = None,
) -> Run:
    """Return the child run of `parent` on the data `source`, or `parent` if that is its own data.

    The child copies all reviewed rounds. An existing child on the same data is reused.

    Args:
        parent: A run with a model. It is not modified.
        source: A stored name, a path or an s3:// URL. It is read in the schema of `parent`.
        append: Whether `source` adds to the parent's samples, instead of replacing them.
        overrides: data.KEY=VALUE for `CHANGEABLE_OPTIONS`.
        run_id: The id of a new run; by default a generated one.

    Raises:
        InputError: `parent` has no model or its sign-off is withdrawn, an override is not allowed,
            or `source` is unreadable or does not fit the model.
    """
    require_model(parent)
    check_reviewer(parent.settings, parent.config.review.reviewer)
    if withdrawal := find_withdrawal(parent):
        raise InputError(f"Run {parent.id} cannot be updated. {withdrawal} Use --revoke first.")
    is_stored = aliases.find_data_record(parent.store, source) is not None
    if parent.config.data.group and (append or is_stored):
        raise InputError(
            f"Run {parent.id} keeps groups of {parent.config.data.group!r} in one split, and "
            "stored data has no groups. Pass the files of all the data, without --append."
        )
    report = IngestionReport()
    samples = read_samples_for_run(
        parent, source, _select_data_overrides(parent, overrides), report
    )
    revision = revise_dataset(
        load_run_data(parent), samples, append=append, seed=parent.config.split.seed
    )
    if not (revision.added_count or revision.removed_count):
        return parent
    review_states = load_review_states(parent)
    change = DataChange(
        added=revision.added_count,
        removed=revision.removed_count,
        new_classes=revision.data.classes[len(parent.data.classes) :],
        round_counts=tuple(state.round_count for state in review_states),
    )
    config = _make_room_for_classes(parent, change.new_classes)
    get_family(config.family).check_architecture(config, revision.data)
    if warnings := list(samples.inputs.warnings.values()):
        report.notes.append(f"{len(warnings)} rows do not fit the model's columns: {warnings[0]}")
    report = report if is_stored else redact_report(report, resolve_source(source).parent)
    account_fields = parent.data.account.model_dump(include={"target", "task", "decimal"})
    data = store_data(parent.store, revision.data, report.model_copy(update=account_fields))
    for run in Run.list_runs(parent.settings):
        if run.record.update and (run.record.parent, run.record.source) == (parent.id, data.name):
            return run
    for line in (*data.account.format_lines(), change.describe_change()):
        log.info("%s", line)

    child = Run(parent.settings, parent.store, run_id or generate_run_id())
    _copy_review(parent, child, data, revision)
    record = RunRecord(
        config=config,
        source=data.name,
        parent=parent.id,
        data_label=parent.record.data_label if append else Path(source).stem,
        update=change,
    )
    # The run record is committed last, so that a partially copied run can never be resumed.
    child.commit_record(keys.RUN_RECORD, record)
    return child


def _select_data_overrides(parent: Run, overrides: Sequence[str]) -> list[str]:
    """Return `overrides` without a restatement of the parent's reviewer. Refuse all other keys."""
    restated = f"review.reviewer={parent.config.review.reviewer}"
    selected = [override for override in overrides if override != restated]
    allowed_keys = [f"data.{name}" for name in CHANGEABLE_OPTIONS]
    for override in selected:
        if override.partition("=")[0] not in allowed_keys:
            raise InputError(
                f"{override!r} cannot change in an update, which keeps the config of run "
                f"{parent.id}. Only {', '.join(allowed_keys)} can."
            )
    return selected


def _make_room_for_classes(parent: Run, new_classes: Sequence[str]) -> RunConfig:
    """Return the parent's config, with as many concepts for each new class as an old one has."""
    config, state = parent.config, load_review_states(parent)[-1]
    if new_classes and any(map(find_demanded_direction, state.verdicts)):
        raise InputError(
            f"A reviewer of run {parent.id} demanded a monotone curve, which needs two classes, "
            f"and the data adds {new_classes[0]!r}. Remove its rows, or train a new run."
        )
    if not (new_classes and config.layers) or state.concepts[0].card.of_class is not None:
        return config
    concept_count = len(state.concepts)
    width = concept_count + len(new_classes) * math.ceil(concept_count / len(parent.data.classes))
    layers = (*config.layers[:-1], config.layers[-1].model_copy(update={"neurons": width}))
    return config.model_copy(update={"layers": layers})


def _copy_review(parent: Run, child: Run, data: DataRecord, revision: Revision) -> None:
    """Commit to `child` its data, and the parent's rounds with their examples reindexed."""
    child.commit_record(keys.DATA_RECORD, data)
    review_states = load_review_states(parent)
    for layer_index, state in enumerate(review_states):
        for round_index in range(state.round_count + 1):
            round_name = keys.format_round_name(layer_index, round_index)
            for kind in keys.ROUND_RECORD_KINDS:
                name = keys.format_round_record_name(round_name, kind)
                is_replaced = round_index == state.round_count and kind in ("training", "update")
                if is_replaced or (record := parent.find_record(name, AnyBody)) is None:
                    continue
                body = record.body
                if kind == "training":
                    body = _reindex_examples(body, revision)
                child.commit_record(name, body, record.read_files(*record.checksums))
    late_changes = load_late_changes(parent.store, review_states)
    amendments = load_amendments(parent)
    amendments += [current for verdict, current in late_changes.items() if not verdict.inherited]
    if amendments:
        child.store.append_record(
            child.build_key(keys.AMENDMENTS_PREFIX), VerdictsRecord(verdicts=tuple(amendments))
        )
    commit_superseded(parent, child, copied_layer_count=len(review_states), revoked_cards=())


def _reindex_examples(body: AnyBody, revision: Revision) -> AnyBody:
    """Point a `RoundRecord`'s examples at `revision.data`, and drop those that it lacks."""
    old_indices = dict(zip(SPLIT_NAMES, revision.old_indices, strict=True))

    def reindex_example(example: CardExample) -> list[CardExample]:
        indices = np.flatnonzero(old_indices[example.split] == example.index)
        return [example.model_copy(update={"index": index}) for index in indices.tolist()]

    examples = {
        card_id: [new.model_dump() for old in card_examples for new in reindex_example(old)]
        for card_id, card_examples in RoundRecord.model_validate(dict(body)).examples.items()
    }
    return body.model_copy(update={"examples": examples})
