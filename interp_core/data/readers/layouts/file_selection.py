"""Selecting, among the files that name images, those that give the labels and the splits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.layouts.directory import ImageDirectory
from interp_core.data.readers.layouts.label_file import LabelFile, match_rows_to_images
from interp_core.data.samples import TRAIN, VALIDATION

_CLASS_LIST = re.compile(r"classes|categories|meta|label_?map", re.I)


@dataclass(frozen=True)
class MatchedFile:
    """A label file, the image of each of its rows, and the split that its path names."""

    label_file: LabelFile
    row_images: list[Path | None]
    split: int | None

    @classmethod
    def from_label_file(cls, label_file: LabelFile, directory: ImageDirectory) -> "MatchedFile":
        split = directory.infer_split(label_file.table.path)
        return cls(label_file, match_rows_to_images(label_file, directory), split)

    @property
    def path(self) -> Path:
        return self.label_file.table.path

    @cached_property
    def images(self) -> set[Path]:
        return {image for image in self.row_images if image}

    @cached_property
    def rows(self) -> set[tuple[object, ...]]:
        """The image and the other cells of each row, for comparison with another file's."""
        table = self.label_file.table
        columns = map(table.get_column_text, self.label_file.value_columns)
        return set(zip(self.row_images, *columns, strict=True))


def select_label_files(
    files: Sequence[MatchedFile], directory: ImageDirectory
) -> list[MatchedFile]:
    """Drop the files that add nothing to the others, such as a list of all splits' rows.

    Raises:
        AmbiguousDataError: The remaining files are neither splits nor for separate directories.
    """
    selected = list(files)
    # Of equivalent files, those that name a split, and then those with shorter names, remain.
    for file in sorted(files, key=lambda file: (file.split is not None, -len(file.path.name))):
        others = [other for other in selected if other is not file]
        if reason := _find_redundancy(file, others):
            directory.context.report.record_skipped(file.path, reason)
            selected = others
    for index, file in enumerate(selected):
        for other in selected[:index]:
            if _are_in_conflict(file, other):
                first, second = (directory.format_exclude_options([f.path]) for f in (other, file))
                raise AmbiguousDataError(
                    f"Both {other.path} and {file.path} refer to the images. Pass {first} or "
                    f"{second}, or name them train, val and test."
                )
    return selected


def _find_redundancy(file: MatchedFile, others: Sequence[MatchedFile]) -> str:
    if not others:
        return ""
    if _CLASS_LIST.fullmatch(file.path.stem) and not any(
        file.images & other.images or file.path.name == other.path.name for other in others
    ):
        return "lists the classes, not the samples"
    covering_splits = {file.split}
    if file.split is None:
        covering_splits = {other.split for other in others}
    elif re.search(r"(?i)train[_-]?val", file.path.stem):
        covering_splits = {TRAIN, VALIDATION}
    covered = set().union(*(other.rows for other in others if other.split in covering_splits))
    return "repeats rows of the other label files" if file.rows <= covered else ""


def _are_in_conflict(first: MatchedFile, second: MatchedFile) -> bool:
    is_disjoint = not first.images & second.images
    if None in (first.split, second.split):
        is_per_directory = first.path.name == second.path.name and first.split == second.split
        return not (is_per_directory and is_disjoint)
    if first.split == second.split:
        return not is_disjoint
    return 2 * len(first.images & second.images) > min(len(first.images), len(second.images))
