"""A run's cards as the tasks of one Label Studio project."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from review.changes import list_changed_votes
from review.data_urls import encode_data_url
from review.label_studio import form
from review.label_studio.project import (
    Annotation,
    Project,
    UnusableAnswerError,
    connect_to_label_studio,
)
from review.label_studio.project_key import ProjectKey
from review.names import MAX_NAME_LENGTH
from review.reviewer import PendingReview, ReviewBatch, get_card_file_name
from review.verdicts import Card, Verdict, Vote


class LabelStudioReviewer:
    """Stateless: every call finds or recreates the project, and imports the missing tasks.

    The methods raise `ServiceError` if a request fails.
    """

    def __init__(
        self, url: str, token: str, run_id: str, *, votes: int = 1, public_url: str = ""
    ) -> None:
        self._url = url
        self._token = token
        self._key = ProjectKey("Review", run_id)
        self._required_vote_count = votes
        self._public_url = public_url or url

    def review_batch(self, batch: ReviewBatch) -> list[Verdict] | PendingReview:
        """Return a verdict for every card, or `PendingReview` while a card lacks votes.

        Only each user's latest annotation counts.
        """
        review_form = form.build_form(batch.cards[0])
        cards = {_format_task_key(card): card for card in batch.cards}
        with connect_to_label_studio(self._url, self._token) as client:
            project = Project.ensure_project(
                client,
                self._key,
                batch.subject,
                label_config=review_form.layout,
                expert_instruction=review_form.instructions,
                maximum_annotations=self._required_vote_count,
                show_collab_predictions=True,
                model_version=form.SUGGESTION_MODEL_VERSION,
            )
            answers = project.collect_answers(
                list(cards),
                lambda key: _build_task(batch, cards[key]),
                partial(_read_answer, card=batch.cards[0]),  # validity depends only on the kind
                required_count=self._required_vote_count,
            )
            is_pending = any(len(votes) < self._required_vote_count for votes in answers.values())
            if is_pending and not batch.is_closing:
                project.publish_status(f"{batch.round_label} is open.\n{batch.outlook}".rstrip())
                return project.to_pending_review(self._public_url)
            return [
                Verdict(
                    card=cards[key],
                    source="label-studio",
                    votes=tuple(
                        _parse_vote(project, annotation, cards[key]) for annotation in annotations
                    ),
                    needed=self._required_vote_count,
                )
                for key, annotations in answers.items()
            ]

    def find_changed_verdicts(self, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """Return the current form of those `verdicts` on which someone has answered differently.

        A vote stands until its author replaces it: a deleted annotation, task or project is no
        change.
        """
        with connect_to_label_studio(self._url, self._token) as client:
            if (project := Project.find_by_key(client, self._key)) is None:
                return []
            answers = project.read_answers()
            current_verdicts = [
                _update_votes(project, verdict, answers.get(_format_task_key(verdict.card), []))
                for verdict in verdicts
            ]
        return [
            current
            for current, verdict in zip(current_verdicts, verdicts, strict=True)
            if current != verdict
        ]

    def publish_status(self, status: str) -> None:
        """Tell the reviewers what happens next: a heading, and on a second line the details."""
        with connect_to_label_studio(self._url, self._token) as client:
            if project := Project.find_by_key(client, self._key):
                project.publish_status(status)

    def withdraw_cards(self, *, partly_answered: bool = False) -> None:
        with connect_to_label_studio(self._url, self._token) as client:
            if project := Project.find_by_key(client, self._key):
                min_count = self._required_vote_count if partly_answered else 1
                project.withdraw_tasks(min_annotator_count=min_count)


def _format_task_key(card: Card) -> str:
    return f"{card.id} {card.fingerprint}"


def _build_task(batch: ReviewBatch, card: Card) -> dict[str, Any]:
    data = {
        "card": encode_data_url(batch.read_file(get_card_file_name(card))),
        "where": f"Card {batch.cards.index(card) + 1} of {len(batch.cards)} · {batch.round_label}",
        "about": card.about,
        "outlook": batch.outlook,
        "ask": "Name it, or keep our guess below" if card.suggestion else "What is it?",
        "note": "",
        "limits": {"concept": MAX_NAME_LENGTH, "comment": form.MAX_COMMENT_LENGTH},
        **form.build_name_choices(batch.known_names),
    }
    if card.columns:
        return {
            "data": data | {"directions": form.build_direction_choices(card)},
            "predictions": [],
        }
    return {"data": data, "predictions": form.build_name_predictions(card.suggestion)}


def _update_votes(project: Project, verdict: Verdict, annotations: list[Annotation]) -> Verdict:
    """Apply the valid annotations that are newer than `verdict` and differ from its votes."""
    last_vote_at = max(vote.at for vote in verdict.votes)
    latest_votes = {}
    for annotation in annotations:
        with suppress(UnusableAnswerError):
            latest_votes[annotation["author"]] = _parse_vote(project, annotation, verdict.card)
    newer_votes = tuple(vote for vote in latest_votes.values() if vote.at > last_vote_at)
    if not (changed_votes := list_changed_votes(verdict.votes, newer_votes)):
        return verdict
    votes = {vote.by: vote for vote in (*verdict.votes, *changed_votes)}
    return verdict.model_copy(update={"votes": tuple(votes.values())})


def _read_answer(annotation: Annotation, card: Card) -> form.Answer:
    return form.read_answer(annotation, card.suggestion if card.columns else "")


def _parse_vote(project: Project, annotation: Annotation, card: Card) -> Vote:
    answer = _read_answer(annotation, card)
    author = annotation["author"]
    editor_id = annotation.get("updated_by")
    editor = project.get_user_email(editor_id) if editor_id else author
    return Vote(
        choice=answer.choice,
        name=answer.name,
        by=author,
        at=annotation["updated_at"],
        seconds=annotation.get("lead_time"),
        edited_by=None if editor == author else editor,
        remark=answer.comment,
    )
