"""The release of skipped tasks.

Label Studio queues a skipped task last for the user who skipped it, and hides it from all others
until the skip is deleted.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from datetime import datetime, timedelta
from typing import Any

IDLE_TIMEOUT = timedelta(seconds=30)


def list_blocking_skip_ids(
    annotations_by_key: Mapping[str, Sequence[Mapping[str, Any]]],
    open_keys: Set[str],
    now: datetime,
) -> list[int]:
    """Return the ids of the skips to delete, so that no reviewer runs out of tasks too early.

    A skip is kept only while its author is working through other tasks: deleting it then would
    offer them the same task again at once.

    Args:
        annotations_by_key: All annotations of each task, including skips.
        open_keys: The tasks that still lack an answer.
        now: The current time.
    """
    seen_keys: dict[int | None, set[str]] = defaultdict(set)
    active_user_ids = set()
    for key, annotations in annotations_by_key.items():
        for annotation in annotations:
            seen_keys[annotation["completed_by"]].add(key)
            if now - datetime.fromisoformat(annotation["updated_at"]) < IDLE_TIMEOUT:
                active_user_ids.add(annotation["completed_by"])
    skips = {
        annotation["id"]: (key, annotation["completed_by"])
        for key in open_keys
        for annotation in annotations_by_key[key]
        if annotation["was_cancelled"]
    }
    unskipped_keys = open_keys - {key for key, _ in skips.values()}
    # With one task left, a reviewer already has it on screen, and the skipped ones come next.
    is_anyone_finishing = any(
        len(unskipped_keys - seen_keys[user_id]) <= 1 for user_id in active_user_ids
    )
    return [
        annotation_id
        for annotation_id, (_, user_id) in skips.items()
        if is_anyone_finishing or user_id not in active_user_ids
    ]
