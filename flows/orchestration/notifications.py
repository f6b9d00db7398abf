"""Notifications, sent through Prefect, that cards are ready for review or overdue."""

from datetime import UTC, datetime, timedelta
from typing import Any

from interp_core.config import ReviewConfig
from interp_core.errors import InputError
from review.reviewer import PendingReview
from tasks.runs.records import TimestampedRecord
from tasks.runs.reviews import find_pending_round
from tasks.runs.run import Run
from tasks.settings import Settings
from tasks.store import keys

CLAIM_TIMEOUT = timedelta(seconds=45)
"""The age at which an unfinished attempt to send a notification is presumed dead."""


def send_due_notification(run: Run, pending: PendingReview) -> None:
    """Send a notification when a round opens, and a reminder every `review.remind_hours`.

    A watcher commits a claim before it sends, so concurrent watchers send only once. It commits
    the notification's record afterwards, so a crash or an outage in between only delays it.
    """
    from prefect.events import emit_event

    if (open_round_name := find_pending_round(run)) is None:
        return
    review = run.config.review
    first_notification = run.find_record(
        keys.format_notification_record_name(open_round_name, 0), TimestampedRecord
    )
    elapsed = datetime.now(UTC) - first_notification.body.at if first_notification else timedelta(0)
    reminder_number = elapsed // timedelta(hours=review.remind_hours)
    record_name = keys.format_notification_record_name(open_round_name, reminder_number)
    if run.has_record(record_name) or not _claim_notification(run, record_name):
        return
    event_type = "overdue" if reminder_number else "arrived"
    subject = "Cards still wait for review" if reminder_number else "Cards to review"
    emit_event(
        f"interp.cards.{event_type}",
        {"prefect.resource.id": f"interp.run.{run.id}"},
        payload={"url": pending.url},
    )
    try:
        if review.notify:
            location = pending.url or f"interp cards {run.id}"
            _load_notification_block(review.notify).notify(f"Run {run.id}: {location}", subject)
    finally:  # A broken block is retried at the next reminder, not at every poll.
        run.commit_record(record_name, TimestampedRecord())


def _claim_notification(run: Run, record_name: str) -> bool:
    """Return whether this process has acquired the right to send the notification."""
    prefix = run.build_key(keys.format_claims_prefix(record_name))
    number, claim = run.store.find_latest_record(prefix, TimestampedRecord)
    if claim and datetime.now(UTC) - claim.at < CLAIM_TIMEOUT:
        return False
    return run.store.commit_record(keys.build_sequence_key(prefix, number + 1), TimestampedRecord())


def check_notification_config(settings: Settings, review: ReviewConfig) -> None:
    """Raise InputError, before training starts, if `review.notify` is set but cannot be used."""
    if review.notify and not settings.prefect_url:
        raise InputError(
            f"review.notify={review.notify} needs a Prefect server. "
            "Run `interp up`, or unset review.notify."
        )
    if review.notify:
        _load_notification_block(review.notify)


def _load_notification_block(name: str) -> Any:
    from prefect.blocks.abstract import NotificationBlock
    from prefect.blocks.core import Block

    try:
        block = Block.load(name, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        block = None
    if not isinstance(block, NotificationBlock):
        raise InputError(f"Prefect has no notification block {name}. Add it under Blocks.")
    return block
