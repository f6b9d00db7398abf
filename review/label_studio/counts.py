"""The task and annotation counts of all projects, which are cheap to poll."""

from typing import Any, NamedTuple

from label_studio_sdk import LabelStudio

from review.label_studio.project import PAGE_SIZE

COUNT_FIELDS = (
    "id,task_number,finished_task_number,total_annotations_number,skipped_annotations_number"
)


class ProjectCounts(NamedTuple):
    open_task_count: int
    annotation_count: int
    skip_count: int


def list_project_counts(client: LabelStudio) -> dict[int, ProjectCounts]:
    """Return the counts of all projects, by id. An edit of an annotation changes none of them."""
    counts: dict[int, ProjectCounts] = {}
    page = 1
    while page:
        response: Any = client.projects.list_counts(
            include=COUNT_FIELDS, page=page, page_size=PAGE_SIZE
        )
        for project in response.results:
            counts[project.id] = ProjectCounts(
                project.task_number - project.finished_task_number,
                project.total_annotations_number,
                project.skipped_annotations_number,
            )
        page = page + 1 if response.next else 0
    return counts
