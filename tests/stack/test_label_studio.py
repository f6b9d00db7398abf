import secrets
from dataclasses import replace

import httpx
import pytest

from interp_core.errors import ServiceError
from review.label_studio.reviewer import LabelStudioReviewer
from review.reviewer import PendingReview
from tests.stack.annotation_helpers import (
    build_annotation_result,
    build_batch,
    list_open_tasks,
    submit_answer,
)


def test_each_card_is_imported_once_across_pages(reviewer, label_studio):
    pending = reviewer.review_batch(build_batch(130))
    assert reviewer.review_batch(build_batch(130)) == pending
    assert len(list_open_tasks(label_studio, pending.project_id)) == 130


def test_invalid_annotation_reopens_the_task_with_a_note(reviewer, label_studio):
    project_id = reviewer.review_batch(build_batch()).project_id
    first, second = list_open_tasks(label_studio, project_id)
    submit_answer(label_studio, first, "accept", "   ")
    submit_answer(label_studio, second, "reject")
    assert isinstance(reviewer.review_batch(build_batch()), PendingReview)
    (reopened,) = list_open_tasks(label_studio, project_id)
    assert "give a name" in reopened.data["note"]
    assert reopened.data["card"] == first.data["card"]

    submit_answer(label_studio, reopened, "accept", "line")
    assert [verdict.name for verdict in reviewer.review_batch(build_batch())] == ["line", ""]


def test_only_the_latest_annotation_of_a_user_counts(reviewer, label_studio):
    (task,) = list_open_tasks(label_studio, reviewer.review_batch(build_batch(1)).project_id)
    for choice in ("accept", "accept", "reject"):
        submit_answer(label_studio, task, choice, "line")
    (verdict,) = reviewer.review_batch(build_batch(1))
    assert [vote.choice for vote in verdict.votes] == ["reject"]


def test_verdict_does_not_apply_to_a_different_fingerprint(reviewer, label_studio):
    (task,) = list_open_tasks(label_studio, reviewer.review_batch(build_batch(1)).project_id)
    submit_answer(label_studio, task, "accept", "line")
    assert isinstance(reviewer.review_batch(build_batch(1, fingerprint="b")), PendingReview)


def test_deleted_project_is_recreated(reviewer, label_studio):
    label_studio.projects.delete(id=reviewer.review_batch(build_batch()).project_id)
    assert len(list_open_tasks(label_studio, reviewer.review_batch(build_batch()).project_id)) == 2


def test_invalid_token_error_names_the_variable(settings):
    with pytest.raises(ServiceError, match="INTERP_LABEL_STUDIO_TOKEN"):
        LabelStudioReviewer(settings.label_studio_url, "wrong", "run").review_batch(build_batch())


def test_skipped_and_draft_annotations_do_not_count(reviewer, label_studio, settings):
    skipped, drafted = list_open_tasks(
        label_studio, reviewer.review_batch(build_batch()).project_id
    )
    label_studio.annotations.create(
        id=skipped.id, result=build_annotation_result("reject"), was_cancelled=True
    )
    httpx.post(
        f"{settings.label_studio_url}/api/tasks/{drafted.id}/drafts",
        json={"result": build_annotation_result("accept", "line")},
        headers={"Authorization": f"Token {settings.label_studio_token.get_secret_value()}"},
    ).raise_for_status()
    assert isinstance(reviewer.review_batch(build_batch()), PendingReview)
    verdicts = reviewer.review_batch(replace(build_batch(), is_closing=True))
    assert [verdict.votes for verdict in verdicts] == [(), ()]


def test_edited_annotation_counts_and_deleted_annotation_does_not(reviewer, label_studio):
    (task,) = list_open_tasks(label_studio, reviewer.review_batch(build_batch(1)).project_id)
    annotation = submit_answer(label_studio, task, "accept", "line")
    label_studio.annotations.update(id=annotation.id, result=build_annotation_result("unsure"))
    (verdict,) = reviewer.review_batch(build_batch(1))
    assert (verdict.accepted, verdict.votes[0].choice) == (False, "unsure")
    label_studio.annotations.delete(id=annotation.id)
    assert isinstance(reviewer.review_batch(build_batch(1)), PendingReview)


def test_project_of_the_first_release_is_found_by_its_title(settings, label_studio):
    run_id = f"20270101-000000-{secrets.token_hex(3)}"
    project = label_studio.projects.create(title=f"Review {run_id}", description="Accept and name.")
    token = settings.label_studio_token.get_secret_value()
    reviewer = LabelStudioReviewer(settings.label_studio_url, token, run_id)
    assert reviewer.review_batch(build_batch()).project_id == project.id
