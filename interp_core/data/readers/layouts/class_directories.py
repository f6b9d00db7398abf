"""Images in one directory per class, optionally with train, val and test directories."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.layouts.class_names import encode_class_names
from interp_core.data.readers.layouts.derived_images import check_derived_names
from interp_core.data.readers.layouts.directory import (
    GENERIC_DIRECTORY,
    NAME_PREFIX_PATTERN,
    ImageDirectory,
    LabelledFiles,
    is_prediction_directory,
    parse_path_split,
)
from interp_core.data.samples import SPLIT_INDEX_BY_NAME, TRAIN, encode_labels
from interp_core.errors import InputError

DirectoryNames = dict[Path, tuple[str, ...]]
"""For each image, the names of its parent directories, outermost first."""
INNERMOST_DIRECTORY_PATTERN = "([^/]+)/[^/]+$"
_LABEL_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx")
_NON_SAMPLE_SUFFIXES = (
    *_LABEL_FILE_SUFFIXES,
    *(".xml", ".yaml", ".yml", ".md", ".html", ".log", ".py", ".m", ".ipynb", ".sh", ".mat", ".pt"),
)
MIN_CLASS_FILE_COUNT = 3
_PLACEHOLDER_CLASS = re.compile(r"unknown|unlabell?ed|all|none", re.I)


def read_class_directories(directory: ImageDirectory) -> LabelledFiles:
    """Label the images by directory. With `--group folder`, a class's subdirectories are groups.

    Raises:
        InputError: The options need a table, or the directories are not classes.
    """
    options, report = directory.context.options, directory.context.report
    parents, split_by_file = _strip_split_directories(directory)
    parents = _drop_unlabelled_splits(parents, split_by_file)
    files = [file for file in directory.images if parents[file]]
    _check_class_names(directory, {parents[file][0] for file in files})
    # New data for a trained model carries the options of its training data, whatever its layout.
    if not directory.context.reference_schema and (
        options.target not in ("", "folder")
        or options.task == "regression"
        or options.group not in ("", "folder")
    ):
        raise InputError(
            f"The directories in {directory.root} define the classes, so only `--group folder` "
            "applies. For another target or group, add a CSV of labels."
        )
    subdirectories = {name for file in files for name in parents[file][1:]}
    check_derived_names(directory.root, files, subdirectories)
    _record_unreadable_classes(directory, files)
    directory.record_unlabelled(files, "is in no class's folder")
    has_groups = options.group == "folder"
    if has_groups and (ungrouped := [file for file in files if len(parents[file]) < 2]):
        raise InputError(f"{ungrouped[0]} is not in a group directory. Use CLASS/GROUP/IMAGE.")
    if len(subdirectories) > 1 and not has_groups:
        report.notes.append(
            "The classes have subdirectories. If those are the classes, pass --label-pattern "
            f"'{INNERMOST_DIRECTORY_PATTERN}'; if they are subjects, pass --group folder."
        )
    return LabelledFiles(
        files,
        encode_class_names([parents[file][0] for file in files], directory.context),
        np.array([split_by_file[file] for file in files]) if split_by_file else None,
        encode_labels([parents[file][1] for file in files]).values if has_groups else None,
    )


def _check_class_names(directory: ImageDirectory, names: set[str]) -> None:
    """Raise `AmbiguousDataError` if the directory `names` are splits or containers, not classes."""
    schema = directory.context.reference_schema
    if names and schema and names <= set(schema.classes):
        return
    non_classes = [
        name
        for name in names
        if parse_path_split(name) is not None or GENERIC_DIRECTORY.fullmatch(name)
    ]
    split_count = len({parse_path_split(name) for name in names} - {None})
    if len(non_classes) < len(names) and split_count < 2 and (len(names) > 1 or schema):
        return
    listed = ", ".join(map(repr, sorted(names)[:5]))
    if len(names) > 1:
        cause = f"are in the directories {listed}, which are not classes"
    else:
        cause = f"have only one class, {listed}" if names else "have no classes"
    matches = (re.match(NAME_PREFIX_PATTERN, image.name) for image in directory.images)
    prefixes = {match[1] for match in matches if match and not match[1].isdecimal()}
    is_usable = 1 < len(prefixes) <= len(directory.images) / 2
    example = f"'{NAME_PREFIX_PATTERN}', which gives {min(prefixes)!r}" if is_usable else "REGEX"
    unused = [
        f"{entry.path} {entry.reason}. "
        for entry in directory.context.report.skipped
        if entry.path.lower().endswith(_LABEL_FILE_SUFFIXES) and "readme" not in entry.path.lower()
    ]
    raise AmbiguousDataError(
        f"The images in {directory.root} {cause}. {''.join(unused[:2])}"
        f"If the images' names hold the class, pass --label-pattern {example}. Otherwise put them "
        "in one directory per class, or add a CSV with a column of file names and one of labels."
    )


def _record_unreadable_classes(directory: ImageDirectory, files: list[Path]) -> None:
    """Record as broken each directory beside the classes that has only files of unknown formats."""
    class_directories = {file.parent for file in files}
    containers = {path.parent for path in class_directories}
    counts = Counter(
        file.parent
        for file in directory.other_files
        if file.parent not in class_directories
        and file.parent.parent in containers
        and file.suffix.lower() not in _NON_SAMPLE_SUFFIXES
    )
    for path, count in counts.items():
        if count >= MIN_CLASS_FILE_COUNT:
            reason = "looks like a class, but has no image in a supported format"
            directory.context.report.record_skipped(path, reason, is_broken=True)


def _drop_unlabelled_splits(
    parents: DirectoryNames, split_by_file: dict[Path, int | None]
) -> DirectoryNames:
    """Remove the class of images in a directory such as test/unknown, which only wraps them."""
    if not split_by_file:
        return parents
    train_classes = {
        names[0] for file, names in parents.items() if names and split_by_file[file] == TRAIN
    }
    wrappers = {
        name
        for name in {names[0] for names in parents.values() if names} - train_classes
        if _PLACEHOLDER_CLASS.fullmatch(name)
        or GENERIC_DIRECTORY.fullmatch(name)
        or is_prediction_directory(name)
    }
    return {file: () if wrappers & set(names[:1]) else names for file, names in parents.items()}


def _strip_split_directories(
    directory: ImageDirectory,
) -> tuple[DirectoryNames, dict[Path, int | None]]:
    """Return each image's directories from its class down, and its split index.

    The layout is SPLIT/CLASS or CLASS/SPLIT; for any other, no split indices are returned.
    """
    parents = {file: directory.get_relative_parts(file)[:-1] for file in directory.images}
    depth = 0
    while (
        len({names[0] for names in parents.values() if names}) == 1
        and max(map(len, parents.values())) > 1
    ):
        parents = {file: names[1:] for file, names in parents.items()}
        depth += 1
    # A class may be named "train", but then it has no subdirectories.
    nested = {names for names in parents.values() if len(names) > 1}
    for level in (0, 1) if nested else ():
        split_by_name = {
            name: parse_path_split(name)
            for name in {names[level] for names in parents.values() if len(names) > level}
        }
        unlabelled = {name for name in split_by_name if is_prediction_directory(name)}
        if any(split is None and name not in unlabelled for name, split in split_by_name.items()):
            continue
        if TRAIN not in split_by_name.values():
            raise InputError(
                f"{directory.root} has the splits {sorted(split_by_name)}, but no training split. "
                "Add one."
            )
        split_by_file, stripped = {}, {}
        for file, names in parents.items():
            split_by_file[file] = split_by_name[names[level]] if len(names) > level else TRAIN
            # An archive often extracts to seg_train/seg_train.
            is_repeated = names[level : level + 1] == names[level + 1 : level + 2]
            remaining = names[:level] + names[level + (2 if is_repeated else 1) :]
            stripped[file] = () if split_by_file[file] is None else remaining
        return _strip_container_directory(stripped), split_by_file
    if any(name.lower() in SPLIT_INDEX_BY_NAME for names in nested for name in names):
        raise _build_mixed_layout_error(directory, parents, depth)
    return parents, {}


def _strip_container_directory(parents: DirectoryNames) -> DirectoryNames:
    """Turn SPLIT/images/CLASS into SPLIT/CLASS."""
    outermost = {names[0] for names in parents.values() if names}
    if all(map(GENERIC_DIRECTORY.fullmatch, outermost)):
        return {file: names[1:] for file, names in parents.items()}
    return parents


def _build_mixed_layout_error(
    directory: ImageDirectory, parents: DirectoryNames, depth: int
) -> AmbiguousDataError:
    """Name the outermost directories that hold no split, and so prevent reading the others."""
    paths = {
        file: directory.root.joinpath(*directory.get_relative_parts(file)[: depth + 1])
        for file, names in parents.items()
        if names
    }
    in_splits = {
        path
        for file, path in paths.items()
        if any(parse_path_split(name) is not None for name in parents[file])
    }
    others = sorted(set(paths.values()) - in_splits)
    advice = "Pass a directory with only train, val and test, or only classes."
    if 0 < len(others) <= 3:
        options = directory.format_exclude_options(others)
        advice = (
            f"If the others are not samples, pass {options}. {advice.replace('Pass', 'Or pass')}"
        )
    return AmbiguousDataError(
        f"{directory.root} has split directories, but not all images are in split directories. "
        f"{advice}"
    )
