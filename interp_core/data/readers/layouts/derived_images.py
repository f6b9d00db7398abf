"""Detection of masks and thumbnails, which are derived from a sample and are not samples."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.images import UnreadableImageError, open_image
from interp_core.data.readers.layouts.directory import GENERIC_DIRECTORY, ImageDirectory

_DERIVED_WORD = (
    r"(mask|trimap|seg|segmentation|annotation|label|gt|ground[ _-]?truth|thumb|thumbnail|preview"
    r"|small)s?"
)
_DERIVED_DIRECTORY = re.compile(rf"_?{_DERIVED_WORD}", re.I)
_DERIVED_AFFIX = re.compile(rf"^{_DERIVED_WORD}[ _.-]|[ _.-]{_DERIVED_WORD}([_-]\d+)?$", re.I)
_LAST_WORD = re.compile(r"[_.-][^\W\d_]\w*$|-\d+x\d+$")
_CERTAIN_DIRECTORY = re.compile(r"_?(masks|trimaps|segmentations?|thumbs|thumbnails?)", re.I)
_CERTAIN_SUFFIX = re.compile(r"[_.-](mask|seg|segmentation|thumb|thumbnail)$", re.I)
MIN_UNNAMED_COUNT = 3
"""The number of pairs required where no name suggests a mask or thumbnail."""
CHECKED_PAIR_COUNT = 7
MASK_LEVEL_COUNT = 4
MIN_MASK_COVERAGE = 0.85
"""In a mask, the `MASK_LEVEL_COUNT` most frequent values cover this fraction of the pixels."""
MIN_THUMBNAIL_CORRELATION = 0.8

_Variant = tuple[tuple[str, ...], str, str]
"""What distinguishes a file from others of the same sample: directories, affix and suffix."""


def exclude_derived_images(directory: ImageDirectory) -> ImageDirectory:
    """Return `directory` without its masks and thumbnails, which are recorded as skipped.

    Names only pair a file with its original. The pixels of a few pairs of each kind decide.
    """
    derived: set[Path] = set()
    for (variant, _), pairs in _pair_variants(directory).items():
        has_derived_name = any(map(_DERIVED_DIRECTORY.fullmatch, variant[0])) or bool(
            _DERIVED_AFFIX.search(variant[1])
        )
        if len(pairs) < MIN_UNNAMED_COUNT and not has_derived_name:
            continue
        checked = pairs[:: len(pairs) // CHECKED_PAIR_COUNT + 1]
        kinds = [_classify_pair(*pair) for pair in checked]
        kind = max(("mask", "thumbnail"), key=kinds.count)
        if 2 * kinds.count(kind) <= len(kinds):
            continue
        for file, original in pairs:
            if file not in derived:
                derived.add(file)
                directory.context.report.record_skipped(file, f"is the {kind} of {original.name!r}")
    return directory.exclude_images(derived)


def check_derived_names(root: Path, files: Sequence[Path], subdirectories: set[str]) -> None:
    """Refuse `files` of a class that are named as masks or thumbnails, but were not confirmed.

    Raises:
        AmbiguousDataError: One of the classes' `subdirectories` has such a name, or a file does
            and is beside its original.
    """
    globs = sorted(name for name in subdirectories if _CERTAIN_DIRECTORY.fullmatch(name))
    stems = {(file.parent, file.stem) for file in files}
    for file in files:
        match = _CERTAIN_SUFFIX.search(file.stem)
        if match and (file.parent, file.stem[: match.start()]) in stems:
            globs.append(f"'*{match[0]}.*'")
    if globs:
        raise AmbiguousDataError(
            f"The classes in {root} have files that are named as masks or thumbnails. "
            f"Pass --exclude {globs[0]}, or rename them if they are samples."
        )


def _pair_variants(
    directory: ImageDirectory,
) -> dict[tuple[_Variant, _Variant], list[tuple[Path, Path]]]:
    """Return the (file, possible original) pairs, keyed by the variants of the two."""
    variants_by_sample: dict[tuple[str, ...], list[tuple[_Variant, Path]]] = {}
    for image in directory.images:
        parents = directory.get_relative_parts(image)[:-1]
        neutral = tuple(
            name
            for name in parents
            if _DERIVED_DIRECTORY.fullmatch(name) or GENERIC_DIRECTORY.fullmatch(name)
        )
        location = tuple(name for name in parents if name not in neutral)
        for stem, affix in _split_affix(image.stem):
            variant = (neutral, affix, image.suffix.lower())
            variants_by_sample.setdefault((*location, stem), []).append((variant, image))
    pairs: dict[tuple[_Variant, _Variant], list[tuple[Path, Path]]] = {}
    for variants in variants_by_sample.values():
        for original_variant, original in (entry for entry in variants if not entry[0][1]):
            for variant, image in variants:
                if image != original:
                    pairs.setdefault((variant, original_variant), []).append((image, original))
    return pairs


def _split_affix(stem: str) -> Iterator[tuple[str, str]]:
    """Yield `stem` with no affix, and then without a word such as `_mask`, with that word."""
    yield stem, ""
    if match := _DERIVED_AFFIX.search(stem) or _LAST_WORD.search(stem):
        yield stem[: match.start()] + stem[match.end() :], match[0]


def _classify_pair(file: Path, original_file: Path) -> str:
    """Return "mask" or "thumbnail" if `file` is one of `original_file`, and otherwise ""."""
    try:
        with open_image(file) as image, open_image(original_file) as original:
            counts, original_counts = _count_levels(image), _count_levels(original)
            is_simpler = MASK_LEVEL_COUNT * len(counts) < len(original_counts)
            if _is_mask(counts) and (is_simpler or not _is_mask(original_counts)):
                return "mask"
            if 1.2 * max(image.size) > max(original.size):
                return ""
            first, second = (
                np.asarray(source.convert("F").resize((8, 8), Image.Resampling.BICUBIC)).ravel()
                for source in (image, original)
            )
    except UnreadableImageError:
        return ""
    is_varied = first.std() > 0 and second.std() > 0
    is_copy = is_varied and np.corrcoef(first, second)[0, 1] > MIN_THUMBNAIL_CORRELATION
    return "thumbnail" if is_copy else ""


def _count_levels(image: Image.Image) -> NDArray[np.intp]:
    """Return the frequency of each brightness in a sample of the pixels, in ascending order."""
    values = np.asarray(image.resize((128, 128), Image.Resampling.NEAREST).convert("F"))
    return np.sort(np.unique(values, return_counts=True)[1])


def _is_mask(level_counts: NDArray[np.intp]) -> bool:
    return bool(level_counts[-MASK_LEVEL_COUNT:].sum() >= MIN_MASK_COVERAGE * level_counts.sum())
