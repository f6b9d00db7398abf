"""A Label Studio project, identified by its key. It is stateless, so any call can be retried."""

import ssl
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from itertools import batched, count
from typing import Any

import httpx
from label_studio_sdk import LabelStudio
from label_studio_sdk.core.api_error import ApiError

from interp_core.errors import ServiceError
from review.label_studio.project_key import ProjectKey
from review.label_studio.skips import list_blocking_skip_ids
from review.reviewer import PendingReview

IMPORT_BATCH_SIZE = 100
PAGE_SIZE = 100
TASK_FIELDS = (
    "id,meta,annotations,result,was_cancelled,completed_by,updated_by,updated_at,lead_time"
)
"""The fields that a task listing requests. `data` is omitted, because it holds the images."""
SOFT_DELETED_EMAIL = "Deleted"
"""What the API gives as the address of a user who was removed from the organisation."""
AUTHORS_KEY = "authors"
"""In a task's `meta`: by annotation id, the address of an author whose account is deleted."""

Annotation = dict[str, Any]


class UnusableAnswerError(ValueError):
    """An invalid annotation. The task is offered again, and shows the reviewer this message."""


@cache
def _get_ssl_context() -> ssl.SSLContext:
    """Cached, because loading the CA certificates takes longer than a request."""
    return httpx.create_ssl_context()


@contextmanager
def connect_to_label_studio(url: str, token: str) -> Iterator[LabelStudio]:
    """Yield a client. HTTP and API errors inside the context are raised as `ServiceError`."""
    try:
        with httpx.Client(timeout=60, follow_redirects=True, verify=_get_ssl_context()) as http:
            yield LabelStudio(base_url=url, api_key=token, httpx_client=http)
    except httpx.HTTPError as error:
        raise ServiceError(
            f"Label Studio does not answer at {url}. Start it, or correct INTERP_LABEL_STUDIO_URL."
        ) from error
    except ApiError as error:
        hint = "Check INTERP_LABEL_STUDIO_TOKEN." if error.status_code == 401 else "See its log."
        raise ServiceError(
            f"Label Studio at {url} returned HTTP {error.status_code}. {hint}"
        ) from error


def paginate_results(list_page: Callable[..., Any], **query: Any) -> Iterator[Any]:
    """Yield the items of all pages of `list_page(**query)`.

    The SDK's own pager requests one page past the end, which the server logs as an error.
    """
    for page in count(1):
        items: list[Any] = []
        with _ignore_http_404() if page > 1 else nullcontext():
            items = list_page(page=page, page_size=PAGE_SIZE, **query).items or []
        yield from items
        if len(items) < PAGE_SIZE:
            return


def extract_result_values(annotation: Mapping[str, Any], control: str, key: str) -> list[str]:
    """Return the strings under `key` in the results of the form control named `control`.

    Label Studio's API does not validate results, so malformed entries are skipped.
    """
    values: list[Any] = []
    for entry in annotation.get("result") or ():
        match entry:
            case {"from_name": name, "value": dict(fields)} if name == control:
                value = fields.get(key)
                values += value if isinstance(value, list) else [value]
    return [value for value in values if isinstance(value, str)]


@dataclass(frozen=True)
class Project:
    client: LabelStudio
    id: int
    key: ProjectKey
    description: str = ""

    @classmethod
    def find_by_key(cls, client: LabelStudio, key: ProjectKey) -> Project | None:
        """Return the oldest project with `key`, if any. Concurrent attempts can create two."""
        projects = [project for project in list_projects(client, key.tag) if project.key == key]
        return min(projects, key=lambda project: project.id, default=None)

    @classmethod
    def ensure_project(
        cls, client: LabelStudio, key: ProjectKey, subject: str, **settings: Any
    ) -> Project:
        """Return the project with `key`. A new one gets `subject` in its title, and `settings`."""
        if project := cls.find_by_key(client, key):
            return project
        created: Any = client.projects.create(
            title=key.format_title(subject),
            description=key.format_description(""),
            skip_queue="REQUEUE_FOR_ME",
            enable_empty_annotation=False,
            **settings,
        )
        project = cls.find_by_key(client, key) or cls(client, created.id, key)
        if project.id != created.id:
            client.projects.delete(id=created.id)
        return project

    def publish_status(self, status: str) -> None:
        """Show `status` in the list of projects, and on the page of an empty queue."""
        if (description := self.key.format_description(status)) != self.description:
            self.client.projects.update(id=self.id, description=description)

    def to_pending_review(self, public_url: str) -> PendingReview:
        return PendingReview(
            project_id=self.id, url=f"{public_url}/projects/{self.id}/data?labeling=1"
        )

    def collect_answers(
        self,
        keys: Sequence[str],
        build_task: Callable[[str], dict[str, Any]],
        validate_annotation: Callable[[Annotation], object],
        *,
        required_count: int = 1,
    ) -> dict[str, list[Annotation]]:
        """Import the missing tasks, and return each author's latest valid annotation, by key.

        Whatever would hide a task from a reviewer is deleted: a blocking skip, an annotation that
        its author has superseded, and an invalid one, whose error message the task then shows. So
        is an unanswered duplicate of a task.

        Args:
            keys: One unique key for each task.
            build_task: Returns the task to import for a key.
            validate_annotation: Raises `UnusableAnswerError` if an annotation is invalid.
            required_count: The number of authors that a task needs.

        Returns:
            For each key, the annotations, oldest first, with an e-mail address under `author`.
        """
        tasks = self._list_tasks()
        missing_keys = [key for key in keys if key not in tasks]
        for batch_keys in batched(missing_keys, IMPORT_BATCH_SIZE, strict=False):
            batch: Any = [build_task(key) | {"meta": {"card": key}} for key in batch_keys]
            self.client.projects.import_tasks(id=self.id, request=batch)
        answers: dict[str, list[Annotation]] = {}
        for key in keys:
            latest_by_author: dict[str, Annotation] = {}
            for task, annotation in self._list_answers(tasks.get(key, [])):
                try:
                    validate_annotation(annotation)
                except UnusableAnswerError as error:
                    with _ignore_http_404():
                        data = build_task(key)["data"] | {"note": str(error)}
                        self.client.tasks.update(id=task.id, data=data)
                    self._delete_annotation(annotation["id"])
                    continue
                if superseded := latest_by_author.pop(annotation["author"], None):
                    self._delete_annotation(superseded["id"])
                latest_by_author[annotation["author"]] = annotation
            answers[key] = list(latest_by_author.values())
            for duplicate in tasks.get(key, [])[1:]:
                if not duplicate.annotations:
                    with _ignore_http_404():
                        self.client.tasks.delete(id=duplicate.id)
        annotations = {
            key: [annotation for task in tasks.get(key, ()) for annotation in task.annotations]
            for key in keys
        }
        open_keys = {key for key in keys if len(answers[key]) < required_count}
        for annotation_id in list_blocking_skip_ids(annotations, open_keys, datetime.now(UTC)):
            self._delete_skip(annotation_id)
        return answers

    def read_answers(self) -> dict[str, list[Annotation]]:
        """Return all annotations but skips, by key and oldest first, with `author` set."""
        return {
            key: [annotation for _, annotation in self._list_answers(tasks)]
            for key, tasks in self._list_tasks().items()
        }

    def withdraw_tasks(self, *, min_annotator_count: int = 1) -> None:
        """Delete the tasks that fewer than `min_annotator_count` users have answered."""
        for task in (task for copies in self._list_tasks().values() for task in copies):
            authors = {annotation["author"] for _, annotation in self._list_answers([task])}
            if len(authors) < min_annotator_count:
                with _ignore_http_404():
                    self.client.tasks.delete(id=task.id)

    def record_author(self, user_id: int, email: str) -> None:
        """Store `email` beside the user's annotations, which lose their author with the account."""
        for task in (task for copies in self._list_tasks().values() for task in copies):
            authors = {
                str(annotation["id"]): email
                for annotation in task.annotations
                if annotation["completed_by"] == user_id
            }
            if authors:
                meta = task.meta | {AUTHORS_KEY: task.meta.get(AUTHORS_KEY, {}) | authors}
                self.client.tasks.update(id=task.id, meta=meta)

    def get_user_email(self, user: Any) -> str:
        """Return the e-mail address of `user`, or a placeholder if the user is unknown."""
        user_id = get_user_id(user)
        placeholder = f"Label Studio user {user_id}" if user_id else "a deleted Label Studio user"
        return self._emails_by_user_id.get(user_id, placeholder)

    def _list_answers(self, tasks: Sequence[Any]) -> list[tuple[Any, Annotation]]:
        """Return the annotations of `tasks` that are not skips, oldest first, with `author` set."""
        answers = []
        for task in tasks:
            for annotation in task.annotations:
                if not annotation["was_cancelled"]:
                    author = task.meta.get(AUTHORS_KEY, {}).get(str(annotation["id"]))
                    author = author or self.get_user_email(annotation["completed_by"])
                    answers.append((task, annotation | {"author": author}))
        return sorted(answers, key=lambda answer: answer[1]["updated_at"])

    def _delete_annotation(self, annotation_id: int) -> None:
        with _ignore_http_404():
            self.client.annotations.delete(id=annotation_id)

    def _delete_skip(self, annotation_id: int) -> None:
        """Read the skip again first, since its author may have just turned it into an answer."""
        with _ignore_http_404():
            if self.client.annotations.get(id=annotation_id).was_cancelled:
                self.client.annotations.delete(id=annotation_id)

    @cached_property
    def _emails_by_user_id(self) -> dict[int, str]:
        users = self.client.users.list()
        return {user.id: str(user.email) for user in users if user.email != SOFT_DELETED_EMAIL}

    def _list_tasks(self) -> dict[str, list[Any]]:
        """Return the imported tasks by key, oldest first. Concurrent attempts can import two."""
        tasks_by_key: dict[str, list[Any]] = {}
        tasks = paginate_results(self.client.tasks.list, project=self.id, include=TASK_FIELDS)
        for task in sorted(tasks, key=lambda task: task.id):
            if key := (task.meta or {}).get("card"):
                for annotation in task.annotations:
                    annotation["completed_by"] = get_user_id(annotation["completed_by"])
                tasks_by_key.setdefault(key, []).append(task)
        return tasks_by_key


def list_projects(client: LabelStudio, title_part: str = "") -> Iterator[Project]:
    """Yield the projects of runs whose title contains `title_part`."""
    query = {"title": title_part} if title_part else {}
    for project in paginate_results(client.projects.list, include="id,title,description", **query):
        description = project.description or ""
        if key := ProjectKey.from_project_text(project.title or "", description):
            yield Project(client, project.id, key, description)


def get_user_id(user: Any) -> Any:
    """Return the id of `user`, which some endpoints give as an id and others as an object."""
    return user["id"] if isinstance(user, dict) else user


@contextmanager
def _ignore_http_404() -> Iterator[None]:
    """Suppress HTTP 404: another watcher may have just deleted the same resource."""
    try:
        yield
    except ApiError as error:
        if error.status_code != 404:
            raise
