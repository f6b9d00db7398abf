"""A file of labels as a table, and the matching of its rows to images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import pandas as pd

from interp_core.data.readers.layouts.directory import ImageDirectory, is_image_name
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_header import UNNAMED_INDEX_COLUMN
from interp_core.errors import InputError

MAX_SCORED_ROWS = 1000


@dataclass(frozen=True)
class LabelFile:
    """What the reader of a label format returns."""

    table: Table
    image_column: str
    has_header: bool = True
    is_last_column_target: bool = True
    """False if the order of the columns is arbitrary, so that it cannot select the target."""
    may_be_unlabelled: bool = False
    """Whether an empty label marks an image that nobody has labelled, as opposed to an error."""
    companion_paths: tuple[Path, ...] = ()
    """Other files that belong to this one, and are not label files themselves."""

    @property
    def value_columns(self) -> list[str]:
        return [name for name in self.table.columns if name != self.image_column]


def build_table(path: Path, records: dict[int, dict[str, str]], row_unit: str) -> Table:
    """Build a table from the cells of each row, which are keyed by their row number."""
    cells = pd.DataFrame(list(records.values()), list(records), dtype=str).fillna("")
    return Table(path, cells.apply(lambda column: column.str.strip()), row_unit)


def drop_columns(table: Table, names: Sequence[str]) -> Table:
    """Return `table` without those of `names` that it has."""
    return replace(table, cells=table.cells.drop(columns=list(names), errors="ignore"))


def find_image_column(table: Table, directory: ImageDirectory) -> str | None:
    """Return the column that names the most images, or None if none names any.

    Raises:
        InputError: Two columns match equally well, and name different images.
    """
    scores = {}
    for column in table.columns:
        matches = [
            cell
            for cell in set(table.get_column_text(column)[:MAX_SCORED_ROWS])
            if directory.find_images(cell)
        ]
        # Row numbers and labels also match images named 0.png, 1.png and so on.
        scores[column] = (
            sum(map(is_image_name, matches)),
            column != UNNAMED_INDEX_COLUMN and len(matches),
            sum(
                directory.find_images(cell)[0] not in directory.excluded_images for cell in matches
            ),
        )
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    if not scores[best][2]:
        return None
    if (
        others
        and scores[best] == scores[others[0]]
        and any(
            directory.find_images(first) != directory.find_images(second)
            for first, second in zip(
                table.get_column_text(best), table.get_column_text(others[0]), strict=True
            )
        )
    ):
        raise InputError(
            f"In {table.path}, the columns {best!r} and {others[0]!r} both match image names. "
            "Write the file names with their extension, in one column."
        )
    return best


def match_rows_to_images(label_file: LabelFile, directory: ImageDirectory) -> list[Path | None]:
    """Return the image that each row names, or None if there is no such image.

    Raises:
        InputError: A row names several images, and neither location nor spelling selects one.
    """
    table = label_file.table
    split = directory.infer_split(table.path)
    matches: list[Path | None] = []
    for row, cell in enumerate(table.get_column_text(label_file.image_column)):
        images = directory.find_images(cell)
        if len(images) > 1:
            images = (
                [image for image in images if image.is_relative_to(table.path.with_suffix(""))]
                or [image for image in images if image.is_relative_to(table.path.parent)]
                or images
            )
            images = [image for image in images if directory.infer_split(image) == split] or images
            name = PureWindowsPath(cell).name
            images = [image for image in images if image.name == name] or images
        if len(images) > 1 and images[0] not in directory.excluded_images:
            raise InputError(
                f"{table.format_row_location(row)} refers to {cell!r}, which matches both "
                f"{images[0]} and {images[1]}. Write the full path, or leave one out with "
                "--exclude."
            )
        matches.append(images[0] if images else None)
    return matches
