"""Garbage collection of the store, the download cache and Label Studio projects."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from interp_core.errors import InputError
from review.label_studio.project_key import ProjectKey
from tasks.operations import data_removal
from tasks.runs.concept_pool import Pool, load_pinned_concepts
from tasks.runs.review_state import load_review_states
from tasks.runs.reviews import get_label_studio_credentials, record_late_changes
from tasks.runs.run import Run, open_store
from tasks.runs.step_specs import FinishModel
from tasks.settings import Settings
from tasks.store import keys
from tasks.store.object_info import ObjectInfo
from tasks.store.record_store import AnyBody, Store, StoreError, parse_attempt_file_key

GRACE_PERIOD = timedelta(days=1)
"""An unreferenced file younger than this may belong to a step that is still writing."""


class CleanupResult(BaseModel):
    runs: list[str]
    data: list[str]
    projects: list[str]
    kept: dict[str, str]
    """The reason by run id or dataset name, for each that was a candidate but was retained."""
    files: int
    bytes: int


def collect_garbage(
    settings: Settings,
    *,
    active_run_ids: Collection[str],
    max_age_days: float | None = None,
    requested_run_ids: Sequence[str] = (),
    requested_data_names: Sequence[str] = (),
    with_concepts: bool = False,
    dry_run: bool = False,
) -> CleanupResult:
    """Delete orphaned objects and stale cache files, and optionally runs and unused datasets.

    A damaged run is deleted only on request. Until then, all that it may reference is retained.

    Args:
        settings: Locates the store and Label Studio.
        active_run_ids: Runs in progress, which are never deleted.
        max_age_days: If given, also delete older runs that have no model, older unused datasets,
            and the Label Studio projects of older runs.
        requested_run_ids: Runs to delete regardless of age. A run with a model is deleted only
            if it is listed here. Their datasets are deleted too, unless they are still in use.
        requested_data_names: Datasets to delete. An alias selects all its versions.
        with_concepts: Also delete the runs' pooled concepts that are not retired.
        dry_run: Compute the result without deleting anything.

    Raises:
        InputError: A requested run or dataset does not exist, is active, or is still referenced.
    """
    store = open_store(settings)
    now = datetime.now(UTC)
    runs = list(Run.iterate_runs(settings))
    object_infos = store.list_objects("")
    cutoff = None if max_age_days is None else now - timedelta(max_age_days)
    expired_ids = {run.id for run in runs if cutoff and _is_expired(run, cutoff)}
    ids_with_model = {run.id for run in runs if run.has_record(FinishModel().record_name)}
    ids_to_delete = {Run.from_id(settings, run_id).id for run_id in requested_run_ids}
    ids_to_delete |= expired_ids - ids_with_model

    retention_reasons = _find_retention_reasons(
        store, runs, ids_to_delete, active_run_ids, with_concepts=with_concepts
    )
    if blocked_ids := [run_id for run_id in requested_run_ids if run_id in retention_reasons]:
        raise InputError(
            f"Cannot delete run {blocked_ids[0]}: {retention_reasons[blocked_ids[0]]}. "
            "Nothing was deleted."
        )
    ids_to_delete -= retention_reasons.keys()

    unused_data_names, data_retention_reasons = data_removal.select_unused_data(
        store,
        remaining_runs=[run for run in runs if run.id not in ids_to_delete],
        removed_runs=[run for run in runs if run.id in requested_run_ids],
        requested_names=requested_data_names,
        expired_names=_list_expired_data(object_infos, cutoff),
    )
    record_prefixes = [
        *map(keys.build_run_prefix, ids_to_delete),
        *map(keys.build_data_key, unused_data_names),
        *data_removal.find_derived_record_keys(store, ids_to_delete, unused_data_names),
    ]
    prefixes = tuple(f"{prefix}/" for prefix in record_prefixes)
    objects_to_delete = {info for info in object_infos if info.key.startswith(prefixes)}
    objects_to_delete |= _find_orphaned_objects(store, object_infos, now - GRACE_PERIOD)
    finished_ids = (expired_ids & ids_with_model) - ids_to_delete
    finished_runs = [run for run in runs if run.id in finished_ids]
    project_keys = _delete_projects(settings, ids_to_delete, finished_runs, dry_run=dry_run)
    if not dry_run:
        data_removal.delete_local_copies(settings, store, record_prefixes)
        store.delete_objects(
            keys.build_manifest_key(keys.build_run_key(run_id, keys.RUN_RECORD))
            for run_id in ids_to_delete
        )
        store.delete_objects(info.key for info in objects_to_delete)
        for cache_path in store.cache_directory.glob("*"):
            if datetime.fromtimestamp(cache_path.stat().st_mtime, UTC) < now - GRACE_PERIOD:
                cache_path.unlink()
    return CleanupResult(
        runs=sorted(ids_to_delete),
        data=unused_data_names,
        projects=project_keys,
        kept=retention_reasons | data_retention_reasons,
        files=len(objects_to_delete),
        bytes=sum(info.size for info in objects_to_delete),
    )


def _is_expired(run: Run, cutoff: datetime) -> bool:
    try:
        return max(run.record.at, (run.find_last_event() or run.record).at) < cutoff
    except StoreError:
        return False


def _find_retention_reasons(
    store: Store,
    runs: list[Run],
    candidate_ids: set[str],
    active_run_ids: Collection[str],
    *,
    with_concepts: bool,
) -> dict[str, str]:
    """Return the runs among `candidate_ids` that must be retained, with the reason.

    The run that a verdict originates from is retained while a pool or run depends on that verdict.
    """
    if not candidate_ids:
        return {}
    reasons = dict.fromkeys(candidate_ids & set(active_run_ids), "it is under way")
    for pool_name in store.list_children(keys.POOLS_PREFIX):
        for concept in Pool(store, pool_name).list_concepts():
            if concept.run_id in candidate_ids and not (with_concepts or concept.retired):
                reasons.setdefault(
                    concept.run_id,
                    f"pool {pool_name} has its concept {concept.id}, "
                    "which --with-concepts would remove too",
                )
    runs_by_id = {run.id: run for run in runs}
    unvisited_runs = [run for run in runs if run.id not in candidate_ids or run.id in reasons]
    while unvisited_runs:
        run = unvisited_runs.pop()
        try:
            dependency_ids = _list_dependency_ids(run)
            reason = f"run {run.id} depends on it"
        except StoreError:
            dependency_ids = {older.id for older in runs[runs.index(run) + 1 :]}
            reason = f"run {run.id} is damaged and may depend on it; restore or remove that run"
        for run_id in (candidate_ids & dependency_ids) - reasons.keys():
            reasons[run_id] = reason
            unvisited_runs.append(runs_by_id[run_id])
    return reasons


def _list_dependency_ids(run: Run) -> set[str]:
    """Return the ids of the run's parent, and of the runs whose verdicts it may inherit."""
    run_ids = {
        verdict.inherited.run_id
        for review_state in load_review_states(run)
        for verdict in review_state.verdicts
        if verdict.inherited
    }
    run_ids |= {concept.run_id for concept in load_pinned_concepts(run)}
    return run_ids | {run.record.parent} if run.record.parent else run_ids


def _list_expired_data(object_infos: list[ObjectInfo], cutoff: datetime | None) -> set[str]:
    """Return the names of the datasets older than both `cutoff` and the grace period."""
    if cutoff is None:
        return set()
    cutoff = min(cutoff, datetime.now(UTC) - GRACE_PERIOD)
    expired_keys = (info.key for info in object_infos if info.modified_at < cutoff)
    return set(filter(None, map(keys.parse_data_manifest_key, expired_keys)))


def _find_orphaned_objects(
    store: Store, object_infos: list[ObjectInfo], cutoff: datetime
) -> set[ObjectInfo]:
    """Return the objects older than `cutoff` that no record references.

    These are checkpoints of completed steps, and files of attempts that crashed or lost a race.
    """
    committed_prefixes: dict[str, str | None] = {}
    orphans = set()
    for info in object_infos:
        if info.modified_at >= cutoff:
            continue
        step_key = keys.parse_checkpoint_object_key(info.key)
        if step_key and store.has_record(step_key):
            orphans.add(info)
        elif record_key := parse_attempt_file_key(info.key):
            if record_key not in committed_prefixes:
                try:
                    record = store.find_record(record_key, AnyBody)
                    committed_prefixes[record_key] = record.attempt_prefix if record else None
                except StoreError:  # A restored manifest may reference any of the attempts.
                    committed_prefixes[record_key] = record_key
            committed_prefix = committed_prefixes[record_key]
            if committed_prefix is None or not info.key.startswith(f"{committed_prefix}/"):
                orphans.add(info)
    return orphans


def _delete_projects(
    settings: Settings, deleted_run_ids: set[str], finished_runs: list[Run], *, dry_run: bool
) -> list[str]:
    """Delete all projects of `deleted_run_ids`, and the review projects of `finished_runs`.

    Cards slow Label Studio down, and the verdicts are in the store. Returns the projects' keys.
    """
    if not ((deleted_run_ids or finished_runs) and settings.label_studio_url):
        return []
    from review.label_studio.project import connect_to_label_studio, list_projects

    runs_by_key = {ProjectKey("Review", run.id): run for run in finished_runs}
    with connect_to_label_studio(*get_label_studio_credentials(settings)) as client:
        projects = [
            project
            for project in list_projects(client)
            if project.key.run_id in deleted_run_ids or project.key in runs_by_key
        ]
        for project in [] if dry_run else projects:
            if run := runs_by_key.get(project.key):
                record_late_changes(run)
            client.projects.delete(id=project.id)
    return sorted(str(project.key) for project in projects)
