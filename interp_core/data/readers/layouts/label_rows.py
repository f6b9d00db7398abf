"""Labelling images from the rows of label files, whatever their format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.layouts.class_names import resolve_label_sets
from interp_core.data.readers.layouts.directory import ImageDirectory, LabelledFiles
from interp_core.data.readers.layouts.file_selection import MatchedFile
from interp_core.data.readers.layouts.label_file import LabelFile
from interp_core.data.readers.layouts.one_hot import decode_one_hot
from interp_core.data.readers.layouts.target_column import (
    are_class_ids,
    find_class_names,
    select_target,
)
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_targets import ColumnRoles
from interp_core.data.samples import Inputs, Labels, ReadContext, encode_labels
from interp_core.errors import InputError


def label_from_rows(files: Sequence[MatchedFile], directory: ImageDirectory) -> LabelledFiles:
    """Label the images that `files` name. The splits are those of a column, or of the files.

    Raises:
        InputError: The files have different columns, no row is usable, or the labels are ambiguous.
    """
    context = directory.context
    label_files = decode_one_hot([file.label_file for file in files], context)
    table = Table.from_tables([label_file.table for label_file in label_files])
    label_file = replace(label_files[0], table=table)
    row_images = [image for file in files for image in file.row_images]
    image_by_row = list_usable_rows(label_file, row_images, directory)
    if not image_by_row:
        raise InputError(f"{table.path} names only images that are excluded. Change --exclude.")
    roles = _assign_roles(label_file, image_by_row, directory)
    rows = _select_labelled_rows(label_file, roles, image_by_row, context)
    images = [image_by_row[row] for row in rows]
    label_file = replace(label_file, table=table.select_rows(np.array(rows, np.intp)))
    cells = label_file.table.get_column_text(roles.target)
    typed_context = context
    is_auto = context.options.task == "auto" and not context.reference_schema
    if is_auto and are_class_ids(label_file, roles.target, cells):
        options = context.options.model_copy(update={"task": "classification"})
        typed_context = replace(context, options=options)
    samples = roles.build_samples(label_file.table, Inputs(np.empty(0)), typed_context)
    labels = samples.labels
    if not labels.is_numeric:
        labels = _resolve_class_names(labels, label_file, roles.target, images, context)
    split_indices = samples.split_indices
    splits = [file.split for file in files]
    if split_indices is None and None not in splits and len(set(splits)) > 1:
        split_indices = np.repeat(np.array(splits), [len(file.row_images) for file in files])[rows]
    return LabelledFiles(images, labels, split_indices, samples.groups)


def list_usable_rows(
    label_file: LabelFile, row_images: Sequence[Path | None], directory: ImageDirectory
) -> dict[int, Path]:
    """Return the image of each row, except excluded ones. A row without an image is broken."""
    table = label_file.table
    for row, cell in enumerate(table.get_column_text(label_file.image_column)):
        if row_images[row] is None:
            directory.context.report.record_skipped(
                table.format_row_location(row),
                f"refers to {cell!r}, which matches no image",
                is_broken=True,
            )
    return {
        row: image
        for row, image in enumerate(row_images)
        if image and image not in directory.excluded_images
    }


def _assign_roles(
    label_file: LabelFile, image_by_row: dict[int, Path], directory: ImageDirectory
) -> ColumnRoles:
    context, table = directory.context, label_file.table
    context.report.notes.append(
        f"The images are in column {label_file.image_column!r} of {table.path.name}."
    )
    if len({image.parent for image in image_by_row.values()}) > len(
        set(map(table.get_row_path, image_by_row))
    ):
        context.report.notes.append(
            "The table gives the labels; for the folders, pass --target folder."
        )
    roles = ColumnRoles.from_table(table, context, excluded_columns=[label_file.image_column])
    if not context.options.target:
        matched = replace(label_file, table=table.select_rows(np.array(list(image_by_row))))
        candidates = [*roles.feature_columns, roles.target]
        target = select_target(matched, candidates, list(image_by_row.values()), directory)
        context.report.target = target
        if others := [name for name in candidates if name != target]:
            listed = ", ".join(map(repr, others[:8]))
            context.report.notes.append(f"For another column ({listed}), pass --target.")
        return replace(roles, target=target)
    return roles


def _select_labelled_rows(
    label_file: LabelFile, roles: ColumnRoles, image_by_row: dict[int, Path], context: ReadContext
) -> list[int]:
    """Return one complete row for each image, in the order of the images."""
    table, report = label_file.table, context.report
    targets = table.get_column_text(roles.target)
    rows = np.array(
        [row for row in image_by_row if targets[row] or not label_file.may_be_unlabelled], np.intp
    )
    rows = rows[roles.find_complete_rows(table.select_rows(rows), report)] if len(rows) else rows
    row_by_image: dict[Path, int] = {}
    conflicts = set()
    for row in rows.tolist():
        image = image_by_row[row]
        if (first_row := row_by_image.setdefault(image, row)) == row:
            continue
        if targets[first_row] == targets[row]:
            report.record_skipped(table.format_row_location(row), "repeats an earlier row")
        elif context.options.skip_broken:
            conflicts.add(image)
        else:
            raise AmbiguousDataError(
                f"{table.format_row_location(first_row)} and {table.format_row_location(row)} "
                f"both refer to {image.name!r}, but their values differ, which gives several "
                "labels an image. Keep one, or leave such images out with --skip-broken."
            )
    for image in sorted(conflicts):
        report.record_skipped(image, "has several labels", is_broken=True)
    if not row_by_image.keys() - conflicts:
        raise InputError(
            f"Column {roles.target!r} of {table.path} labels no image. Choose another --target."
        )
    return [row_by_image[image] for image in sorted(row_by_image.keys() - conflicts)]


def _resolve_class_names(
    labels: Labels, label_file: LabelFile, column: str, images: list[Path], context: ReadContext
) -> Labels:
    """Check for several labels an image, and name the ids of a list after the images."""
    names = [labels.classes[index] for index in labels.values]
    known = context.reference_schema.classes if context.reference_schema else ()
    has_ids = all(name.isdecimal() and name not in known for name in labels.classes)
    if has_ids and not label_file.has_header and (name_by_id := find_class_names(names, images)):
        context.report.notes.append("The class ids are named after the images' paths.")
        names = [name_by_id[name] for name in names]
    origin = f"Column {column!r} of {label_file.table.path}"
    return encode_labels(resolve_label_sets(names, origin, context))
