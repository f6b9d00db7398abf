"""Images whose class is a part of their name or path, which `--label-pattern` captures."""

import re
from collections.abc import Sequence
from pathlib import Path

from interp_core.data.readers.layouts.class_names import encode_class_names
from interp_core.data.readers.layouts.directory import (
    ImageDirectory,
    LabelledFiles,
    is_prediction_directory,
)
from interp_core.data.samples import encode_labels
from interp_core.errors import InputError


def read_name_pattern(directory: ImageDirectory) -> LabelledFiles:
    """Label the images by `--label-pattern`. Raise `InputError` if an option is invalid."""
    options = directory.context.options
    if options.target or options.group not in ("", "folder") or options.task == "regression":
        raise InputError(
            "--label-pattern defines the classes. Omit --target and --task regression; "
            "--group takes only `folder`."
        )
    label_by_image = _match_pattern(directory, directory.images)
    files = list(label_by_image)
    return LabelledFiles(
        files,
        encode_class_names(list(label_by_image.values()), directory.context),
        directory.infer_splits(files),
        encode_labels([str(file.parent) for file in files]).values if options.group else None,
    )


def _match_pattern(directory: ImageDirectory, images: Sequence[Path]) -> dict[Path, str]:
    """Return the first group of the pattern for each of `images` that it matches.

    The pattern is searched for in the file names, in their stems, or in the paths below the root:
    the first of these that gives the most matches. An image without a match is broken, unless it
    is in a test directory in which none matches.

    Raises:
        InputError: The pattern is invalid, has no group, or matches no image.
    """
    source = directory.context.options.label_pattern
    try:
        pattern = re.compile(source)
    except re.error as error:
        raise InputError(f"--label-pattern '{source}' is not valid: {error}.") from error
    if not pattern.groups:
        raise InputError(f"--label-pattern '{source}' has no group. Put the class in parentheses.")
    subjects = (
        [image.name for image in images],
        [image.stem for image in images],
        ["/".join(directory.get_relative_parts(image)) for image in images],
    )
    candidates = (
        {
            image: match[1]
            for image, name in zip(images, names, strict=True)
            if (match := pattern.search(name)) and match[1]
        }
        for names in subjects
    )
    label_by_image = max(candidates, key=len)
    if not label_by_image:
        raise InputError(
            f"--label-pattern '{source}' matches no image, such as {subjects[2][0]!r}. "
            "Its first group must capture the class."
        )
    matched_directories = {image.parent for image in label_by_image}
    for image in images:
        if image not in label_by_image:
            is_unlabelled = image.parent not in matched_directories and any(
                map(is_prediction_directory, directory.get_relative_parts(image)[:-1])
            )
            directory.context.report.record_skipped(
                image, "does not match --label-pattern", is_broken=not is_unlabelled
            )
    return label_by_image
