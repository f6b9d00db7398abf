"""No skip, repeated answer or removed reviewer blocks a card in Label Studio's queue."""

from datetime import timedelta

import pytest

from review.label_studio import members, skips
from tests.programs import invoke_json
from tests.stack.annotation_helpers import (
    build_batch,
    list_open_tasks,
    open_reviewer_session,
)


@pytest.fixture
def sessions(label_studio, settings):
    url = settings.label_studio_url
    with (
        open_reviewer_session(label_studio, url) as first,
        open_reviewer_session(label_studio, url) as second,
    ):
        yield first, second


def answer_all_tasks(session, reviewer, batch):
    """Reject each task that is offered, with a poll in between. Return the ids in that order."""
    project_id = reviewer.review_batch(batch).project_id
    task_ids = []
    while task_id := session.get_next_task_id(project_id):
        task_ids.append(task_id)
        session.submit_answer(task_id, "reject")
        reviewer.review_batch(batch)
    return task_ids


def list_voters(verdicts):
    return [[vote.by for vote in verdict.votes] for verdict in verdicts]


@pytest.mark.parametrize("answering_index", [0, 1], ids=["same reviewer", "other reviewer"])
def test_skipped_card_is_offered_once_more(
    reviewer, sessions, label_studio, monkeypatch, answering_index
):
    monkeypatch.setattr(skips, "IDLE_TIMEOUT", timedelta(hours=1))
    batch = build_batch(4)
    project_id = reviewer.review_batch(batch).project_id
    task_ids = [task.id for task in list_open_tasks(label_studio, project_id)]
    sessions[0].skip_task(sessions[0].get_next_task_id(project_id))
    offered_ids = answer_all_tasks(sessions[answering_index], reviewer, batch)
    assert sorted(offered_ids) == task_ids
    assert offered_ids[:2] == task_ids[1:3]
    assert list_voters(reviewer.review_batch(batch)) == [[sessions[answering_index].email]] * 4


def test_skip_of_an_idle_reviewer_is_released(reviewer, sessions, monkeypatch):
    batch = build_batch(4)
    project_id = reviewer.review_batch(batch).project_id
    sessions[0].skip_task(skipped_id := sessions[0].get_next_task_id(project_id))
    monkeypatch.setattr(skips, "IDLE_TIMEOUT", timedelta(0))
    reviewer.review_batch(batch)
    assert sessions[1].get_next_task_id(project_id) == skipped_id


def test_second_answer_of_one_reviewer_leaves_the_card_open(two_vote_reviewer, sessions):
    first, second = sessions
    batch = build_batch(1)
    project_id = two_vote_reviewer.review_batch(batch).project_id
    task_id = first.get_next_task_id(project_id)
    first.submit_answer(task_id, "reject")
    first.submit_answer(task_id, "accept", "line")
    assert answer_all_tasks(first, two_vote_reviewer, batch) == []
    assert answer_all_tasks(second, two_vote_reviewer, batch) == [task_id]
    (verdict,) = two_vote_reviewer.review_batch(batch)
    assert [(vote.by, vote.choice) for vote in verdict.votes] == [
        (first.email, "accept"),
        (second.email, "reject"),
    ]


def assert_locked_out(session):
    assert session.http.get("/api/invite").status_code == 401
    assert not session.post_form("/user/login/").is_redirect
    assert session.http.get("/api/invite").status_code == 401


def test_removed_reviewers_are_locked_out_and_keep_their_votes(two_vote_reviewer, sessions, stack):
    batch = build_batch(1)
    for session in sessions:
        answer_all_tasks(session, two_vote_reviewer, batch)
    verdicts = two_vote_reviewer.review_batch(batch)
    for session in sessions:
        result = invoke_json("reviewers", "--remove", session.email.upper())
        assert result["invitation_url"] != stack["invitation_url"]
        stack["invitation_url"] = result["invitation_url"]
        assert session.email not in result["reviewers"]
        assert_locked_out(session)
    assert list_voters(verdicts) == [[session.email for session in sessions]]
    assert two_vote_reviewer.review_batch(batch) == verdicts


def test_account_of_a_soft_deleted_member_is_deleted(sessions, label_studio, stack):
    label_studio.organizations.members.delete(
        id=label_studio.users.whoami().active_organization,
        user_pk=members.list_members(label_studio)[sessions[0].email],
    )
    result = invoke_json("reviewers")
    stack["invitation_url"] = result["invitation_url"]
    assert sessions[1].email in result["reviewers"]
    assert_locked_out(sessions[0])
