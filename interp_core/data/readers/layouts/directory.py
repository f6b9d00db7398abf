"""A directory of images, the lookup of its images by name, and what a layout makes of it."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.readers.images import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES
from interp_core.data.samples import TEST, TRAIN, Labels, ReadContext, parse_split_name
from interp_core.runtime.text import normalise_name

SAMPLE_SUFFIXES = (*IMAGE_SUFFIXES, *UNSUPPORTED_IMAGE_SUFFIXES)
GENERIC_DIRECTORY = re.compile(r"(jpeg)?(images?|imgs?|photos?|pictures|data|files|jpg|png)", re.I)
"""Directory names that say nothing about the class."""
NAME_PREFIX_PATTERN = r"^(.+?)[ _.-]*\(?\d+\)?\.\w+$"
"""Captures `oak` from `oak_12.jpg`, `oak.12.jpg` and `oak (12).jpg`."""


@dataclass(frozen=True)
class LabelledFiles:
    """Image files and their labels, before decoding. Arrays have one entry per file."""

    files: list[Path]
    labels: Labels
    split_indices: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None


@dataclass(frozen=True)
class ImageDirectory:
    root: Path
    images: list[Path]
    other_files: list[Path]
    context: ReadContext
    excluded_images: frozenset[Path] = frozenset()
    """Images that are not samples, although a label file may name them."""

    def get_relative_parts(self, file: Path) -> tuple[str, ...]:
        return file.parts[len(self.root.parts) :]

    def find_images(self, name: str) -> list[Path]:
        """Return the images that `name` may refer to, excluded ones only if there are no others.

        The longest trailing subpath matches, since a path from another machine has another root.
        """
        components = _normalise_path(name).split("/")
        subpaths = ("/".join(components[start:]) for start in range(len(components)))
        matches = next((self._lookup[path] for path in subpaths if path in self._lookup), [])
        if not self.excluded_images:
            return matches
        return [image for image in matches if image not in self.excluded_images] or matches

    def infer_split(self, file: Path) -> int | None:
        """Return the split that the innermost part of the path of `file` names, or None."""
        parts = self.get_relative_parts(file)
        names = parts[:-1] if is_image_name(file.name) else (*parts[:-1], file.stem)
        splits = (parse_path_split(name) for name in reversed(names))
        return next((split for split in splits if split is not None), None)

    def infer_splits(self, images: Sequence[Path]) -> NDArray[Any] | None:
        """Return the splits of `images`, if all are in split directories, and not all in one."""
        splits = [self.infer_split(image) for image in images]
        return np.array(splits) if None not in splits and len(set(splits)) > 1 else None

    def exclude_images(self, excluded: set[Path]) -> "ImageDirectory":
        images = [image for image in self.images if image not in excluded]
        return replace(self, images=images, excluded_images=self.excluded_images | excluded)

    def format_exclude_options(self, paths: Iterable[Path]) -> str:
        """Return the command-line options that leave out exactly `paths`."""
        patterns = (
            re.sub(r"([*?\[])", r"[\1]", "/".join(self.get_relative_parts(path))) for path in paths
        )
        return " ".join(f"--exclude {shlex.quote(f'./{pattern}')}" for pattern in patterns)

    def record_unlabelled(self, labelled: Sequence[Path], reason: str) -> None:
        """Record every image that is not in `labelled` as skipped."""
        used = set(labelled)
        for image in self.images:
            if image not in used:
                self.context.report.record_skipped(image, reason)

    @cached_property
    def _lookup(self) -> dict[str, list[Path]]:
        """The images, keyed by every trailing subpath, with and without the file extension."""
        lookup: dict[str, list[Path]] = {}
        for image in (*self.images, *sorted(self.excluded_images)):
            components = _normalise_path("/".join(self.get_relative_parts(image))).split("/")
            for start in range(len(components)):
                subpath = "/".join(components[start:])
                for key in (subpath, subpath.rpartition(".")[0]):
                    lookup.setdefault(key, []).append(image)
        return lookup


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SAMPLE_SUFFIXES)


def parse_path_split(name: str) -> int | None:
    """Like `parse_split_name`, but also for `trainval` and `testset`, which name files."""
    if re.search(r"(?<![a-z])train[_-]?val(?![a-z])", name.lower()):
        return TRAIN
    return parse_split_name(re.sub(r"(?i)(set|data|images|labels|list)", " ", name))


def is_prediction_directory(name: str) -> bool:
    """Return whether a competition would keep its unlabelled images in a directory `name`."""
    return parse_path_split(name) == TEST or bool(
        re.search(r"(?i)(?<![a-z])(pred(ict(ion)?)?|unlabell?ed)(?![a-z])", name)
    )


def _normalise_path(name: str) -> str:
    has_windows_syntax = "\\" in name or "./" in name or "//" in name
    return normalise_name(
        PureWindowsPath(name).as_posix() if has_windows_syntax else name
    ).casefold()
