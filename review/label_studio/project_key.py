"""The identity of a run's project. Its title is for people, so the key ends its description."""

import re
from dataclasses import dataclass
from typing import Literal

MAX_TITLE_LENGTH = 50
_KEY_PATTERN = re.compile(r"(Review|Audit) (\S+)(?: (\d+-\d+-\d+))?")


@dataclass(frozen=True)
class ProjectKey:
    kind: Literal["Review", "Audit"]
    run_id: str
    audit_name: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.run_id} {self.audit_name}".rstrip()

    @classmethod
    def from_project_text(cls, title: str, description: str) -> ProjectKey | None:
        """Parse the last line of `description`, or `title`, where the first release put the key."""
        match = _KEY_PATTERN.fullmatch(description.rpartition("\n")[2])
        if match := match or _KEY_PATTERN.fullmatch(title):
            return cls("Audit" if match[1] == "Audit" else "Review", match[2], match[3] or "")
        return None

    @property
    def tag(self) -> str:
        """The end of the run id. Every title contains it, so that a search by title finds it."""
        return self.run_id[-6:]

    def format_title(self, subject: str) -> str:
        suffix = f" · {self.tag}"
        title = subject if self.kind == "Review" else f"Name check, {subject}"
        max_length = MAX_TITLE_LENGTH - len(suffix)
        return (title if len(title) <= max_length else f"{title[: max_length - 1]}…") + suffix

    def format_description(self, status: str) -> str:
        return f"{status}\n{self}".lstrip()
