"""The record of what a reader inferred and skipped, which is printed, stored and reported."""

import re
from typing import Literal

from pydantic import BaseModel

from interp_core.errors import InputError

MAX_LISTED_INPUTS = 5


class AmbiguousDataError(InputError):
    """The files are readable, but the labels or samples depend on an option that is not set."""


class DatasetStatistics(BaseModel):
    """Statistics of the training split from which `auto: true` derives a config."""

    gap: float = 0
    """Median RMS distance from a sample to the nearest sample of another class, in ε's unit."""
    mirrors: bool = False
    """Whether horizontal flips preserve nearest-neighbour accuracy."""


class SkippedInput(BaseModel):
    """A file, row, column or array that a reader did not use."""

    path: str
    reason: str
    """A predicate that completes a sentence whose subject is `path`."""
    is_broken: bool = False
    """True for an unreadable sample; False for an input that is not a sample."""


class IngestionReport(BaseModel):
    """What a reader inferred about a source, and which inputs it skipped."""

    target: str = ""
    task: Literal["classification", "regression"] = "classification"
    notes: list[str] = []
    skipped: list[SkippedInput] = []
    decimal: str = ""
    """The decimal mark of a table's numbers."""
    unlisted: int = 0
    """The number of entries that were truncated from `skipped`."""
    sizes: dict[str, int] = {}
    """The image count for each "width×height", before resizing."""

    def record_skipped(self, path: object, reason: str, *, is_broken: bool = False) -> None:
        self.skipped.append(SkippedInput(path=str(path), reason=reason, is_broken=is_broken))

    def raise_if_unreadable(self) -> None:
        """Raise an `InputError` that lists the first unreadable samples, if there are any."""
        if broken := [entry for entry in self.skipped if entry.is_broken]:
            listed = "; ".join(f"{item.path} {item.reason}" for item in broken[:MAX_LISTED_INPUTS])
            unlisted_count = len(broken) - MAX_LISTED_INPUTS
            suffix = f"; and {unlisted_count} more" if unlisted_count > 0 else ""
            raise InputError(
                f"{listed}{suffix}. Fix or remove these samples, or pass --skip-broken."
            )

    def format_lines(self, max_listed: int = MAX_LISTED_INPUTS) -> list[str]:
        """Return the target, the notes and a summary of the skipped inputs, unreadable first.

        Up to `max_listed` reasons are listed. Many inputs with the same reason take one line.
        """
        lines = [f"Target: {self.target}. Task: {self.task}."] if self.target else []
        lines += self.notes
        entries_by_reason: dict[str, list[SkippedInput]] = {}
        for entry in sorted(self.skipped, key=lambda entry: not entry.is_broken):
            reason_template = re.sub(r"'[^']*'|\d+", "", entry.reason)
            entries_by_reason.setdefault(reason_template, []).append(entry)
        groups = list(entries_by_reason.values())
        for entries in groups[:max_listed]:
            if len(entries) <= MAX_LISTED_INPUTS:
                lines += [f"Left out: {entry.path} {entry.reason}." for entry in entries]
            else:
                first = entries[0]
                lines.append(
                    f"Left out: {first.path} {first.reason}; likewise {len(entries) - 1:,} more."
                )
        if unlisted_count := self.unlisted + sum(map(len, groups[max_listed:])):
            lines.append(
                f"Left out {unlisted_count:,} more; `interp inspect --json` lists them all."
            )
        return lines
