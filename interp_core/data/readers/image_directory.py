"""Reading a directory of images in any layout: labelling its files, then decoding them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from interp_core.data.dataset import to_source_array
from interp_core.data.near_copies import find_first_copies, merge_groups
from interp_core.data.readers.images import read_images
from interp_core.data.readers.layouts.class_directories import read_class_directories
from interp_core.data.readers.layouts.derived_images import exclude_derived_images
from interp_core.data.readers.layouts.directory import ImageDirectory, LabelledFiles
from interp_core.data.readers.layouts.name_pattern import read_name_pattern
from interp_core.data.samples import Labels, ReadContext, Samples


def label_images(directory: ImageDirectory) -> LabelledFiles:
    """Select the samples among the images, and find their labels and splits.

    Raises:
        InputError: A label file is invalid, or the labels are missing or ambiguous.
    """
    options = directory.context.options
    directory = exclude_derived_images(directory)
    if directory.other_files and options.target != "folder":
        # Imported here, because it loads pandas.
        from interp_core.data.readers.layouts.combination import label_with_files

        return label_with_files(directory)
    for file in directory.other_files:
        directory.context.report.record_skipped(file, "is not read with --target folder")
    return (read_name_pattern if options.label_pattern else read_class_directories)(directory)


def decode_labelled_files(labelled: LabelledFiles, context: ReadContext) -> Samples:
    """Decode the files, and group their near copies. Unreadable files are recorded as broken."""
    inputs, read_indices = read_images(labelled.files, context)
    files: list[Path] = [labelled.files[index] for index in read_indices]
    labels = replace(labelled.labels, values=labelled.labels.values[read_indices])
    labels = labels if labels.is_numeric else _drop_empty_classes(labels, context)
    groups = None if labelled.groups is None else labelled.groups[read_indices]
    first_copies = find_first_copies(inputs.values, labels)
    if copy_count := int((first_copies != np.arange(len(files))).sum()):
        context.report.notes.append(
            f"Copies of another image, exact, re-saved or resized: {copy_count}. "
            "Each stays in one split with its original."
        )
        groups = first_copies if groups is None else merge_groups(groups, first_copies)
    return Samples(
        inputs,
        labels,
        None if labelled.split_indices is None else labelled.split_indices[read_indices],
        groups,
        sources=to_source_array(files),
        first_copies=first_copies,
    )


def _drop_empty_classes(labels: Labels, context: ReadContext) -> Labels:
    present, values = np.unique(labels.values, return_inverse=True)
    classes = tuple(labels.classes[index] for index in present)
    for name in sorted(set(labels.classes) - set(classes)):
        context.report.notes.append(f"The class {name!r} is lost: none of its images can be read.")
    return Labels(values.astype(np.int64), classes)
