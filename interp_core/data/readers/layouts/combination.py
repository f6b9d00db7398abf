"""Combining labels and splits from label files, lists, `--label-pattern` and directories."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.layouts.class_directories import read_class_directories
from interp_core.data.readers.layouts.class_names import encode_class_names
from interp_core.data.readers.layouts.directory import ImageDirectory, LabelledFiles
from interp_core.data.readers.layouts.file_selection import MatchedFile, select_label_files
from interp_core.data.readers.layouts.label_rows import label_from_rows, list_usable_rows
from interp_core.data.readers.layouts.name_pattern import read_name_pattern
from interp_core.data.readers.layouts.registry import find_label_files
from interp_core.data.samples import TEST, TRAIN

MIN_PLACEHOLDER_COUNT = 5


def label_with_files(directory: ImageDirectory) -> LabelledFiles:
    """Label the images by `--label-pattern`, or else by label files, or else by directories.

    A file that is named after a split and holds no labels only assigns its images to that split.

    Raises:
        InputError: A label file is invalid, or the labels or splits are ambiguous.
    """
    has_pattern = bool(directory.context.options.label_pattern)
    files = find_label_files(directory)
    tables = [] if has_pattern else [file for file in files if _has_labels(file, files)]
    table_paths = {file.path for file in tables}
    lists = [file for file in files if file.path not in table_paths and file.split is not None]
    tables = select_label_files(tables, directory)
    lists = [] if any(file.split is not None for file in tables) else lists
    used_paths = table_paths | {file.path for file in lists}
    for file in files:
        if file.path not in used_paths:
            reason = "is replaced by --label-pattern" if has_pattern else "holds no labels"
            directory.context.report.record_skipped(file.path, reason)
    split_by_image = _read_split_lists(select_label_files(lists, directory), directory)
    if TRAIN in split_by_image.values():
        directory.record_unlabelled(list(split_by_image), "is in no split's list")
        unlisted = {image for image in directory.images if image not in split_by_image}
        directory = directory.exclude_images(unlisted)
    if tables:
        labelled = _label_from_tables(tables, directory)
    else:
        labelled = (read_name_pattern if has_pattern else read_class_directories)(directory)
    if split_by_image:
        splits = [split_by_image.get(image, TRAIN) for image in labelled.files]
        return replace(labelled, split_indices=np.array(splits))
    return labelled


def _has_labels(file: MatchedFile, files: Sequence[MatchedFile]) -> bool:
    """A competition's test table lacks the training table's label column, or leaves it empty."""
    table = file.label_file.table
    filled = {name for name in file.label_file.value_columns if any(table.get_column_text(name))}
    return bool(filled) and not (
        file.split == TEST
        and any(
            other.split == TRAIN
            and other.path.name != file.path.name
            and filled < set(other.label_file.value_columns)
            for other in files
        )
    )


def _read_split_lists(lists: Sequence[MatchedFile], directory: ImageDirectory) -> dict[Path, int]:
    """Return the split of each listed image: the earliest, if several files list it."""
    split_by_image: dict[Path, int] = {}
    for file in lists:
        assert file.split is not None
        for image in list_usable_rows(file.label_file, file.row_images, directory).values():
            split_by_image[image] = min(file.split, split_by_image.get(image, TEST))
    if lists:
        names = ", ".join(file.path.name for file in lists)
        directory.context.report.notes.append(f"The splits are listed in {names}.")
    return split_by_image


def _label_from_tables(tables: Sequence[MatchedFile], directory: ImageDirectory) -> LabelledFiles:
    labelled = label_from_rows(tables, directory)
    unlabelled = directory.exclude_images(set(labelled.files))
    is_held_out_only = not {None, TRAIN} & set(map(directory.infer_split, labelled.files))
    if (
        is_held_out_only
        and not labelled.labels.is_numeric
        and any(directory.infer_split(image) == TRAIN for image in unlabelled.images)
    ):
        return _add_training_directories(labelled, unlabelled, tables[0].path)
    directory.record_unlabelled(labelled.files, "has no row of labels")
    if labelled.split_indices is None:
        labelled = replace(labelled, split_indices=directory.infer_splits(labelled.files))
    _check_test_labels(labelled, tables, directory)
    return labelled


def _add_training_directories(
    held_out: LabelledFiles, directory: ImageDirectory, table_path: Path
) -> LabelledFiles:
    """As in Tiny ImageNet, a table labels the held-out images, and directories the others."""
    context = directory.context
    options = context.options.model_copy(update={"target": ""})
    train = read_class_directories(replace(directory, context=replace(context, options=options)))
    if unknown := sorted(set(held_out.labels.classes) - set(train.labels.classes)):
        raise AmbiguousDataError(
            f"{table_path} has the label {unknown[0]!r}, but the training images have no such "
            f"directory. Choose another --target, or pass "
            f"{directory.format_exclude_options([table_path])}."
        )
    files = [*train.files, *held_out.files]
    names = [
        part.labels.classes[index] for part in (train, held_out) for index in part.labels.values
    ]
    return LabelledFiles(files, encode_class_names(names, context), directory.infer_splits(files))


def _check_test_labels(
    labelled: LabelledFiles, tables: Sequence[MatchedFile], directory: ImageDirectory
) -> None:
    """Raise `AmbiguousDataError` if a test table gives all its images one placeholder."""
    paths = [file.path for file in tables if file.split == TEST]
    if labelled.split_indices is None or not paths or directory.context.reference_schema:
        return
    test_labels = labelled.labels.values[labelled.split_indices == TEST]
    if len(test_labels) >= MIN_PLACEHOLDER_COUNT and len(np.unique(test_labels)) == 1:
        raise AmbiguousDataError(
            f"{paths[0]} gives all its images the same label, which looks like a placeholder. "
            f"Pass {directory.format_exclude_options(paths)} to draw a test split from the rest."
        )
