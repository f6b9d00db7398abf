"""Image pairs for a blind audit: a concept is present in one image and absent from the other."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from interp_core.nn.receptive_field import ReceptiveField

MIN_PRESENCE_FRACTION = 0.5
"""A concept is present where its response is at least this fraction of its maximum."""
MAX_ABSENT_PART_ACTIVATION = 0.05
MAX_INTENSITY_DIFFERENCE = 0.15
"""The preferred limit on the relative difference in mean intensity of a pair's patches."""


@dataclass(frozen=True)
class ImageLocation:
    image_index: int
    position: tuple[int, int] | None = None
    """The row and column in a neuron's response map. None for a prototype, which is global."""


def sample_neuron_pairs(
    images: NDArray[np.float32],
    labels: NDArray[np.int64],
    response: NDArray[np.float32],
    same_name_responses: NDArray[np.float32],
    field: ReceptiveField,
    count: int,
    rng: np.random.Generator,
) -> list[tuple[ImageLocation, ImageLocation]]:
    """Sample up to `count` (present, absent) pairs of locations for one neuron.

    Both patches have a similar mean intensity, because a blank patch would reveal the answer. This
    takes priority over equal labels: among green digits, only the background is not green.

    Args:
        images: Raw inputs [N, C, H, W].
        labels: Their labels [N].
        response: The neuron's response [N, h, w].
        same_name_responses: The responses [N, neurons, h, w] of all neurons with its name. All of
            them are inactive at an absent location.
        field: The neuron's receptive field.
        count: The maximum number of pairs.
        rng: The random generator.
    """
    grid = response.shape[1:]
    flat = response.reshape(len(response), -1)
    is_present = (flat.max(axis=1) >= MIN_PRESENCE_FRACTION * flat.max()) & (flat.max(axis=1) > 0)
    inactive_thresholds = 0.05 * same_name_responses.max(axis=(0, 2, 3), keepdims=True)
    is_inactive = (same_name_responses <= inactive_thresholds).all(axis=1).reshape(flat.shape)
    intensities = field.extract_patches(images, grid).mean(axis=(3, 4, 5)).reshape(flat.shape)

    def compute_intensity_differences(present: int) -> NDArray[np.float32]:
        """Return differences [N, positions] relative to the peak of `present`; inf if active."""
        reference = intensities[present, flat[present].argmax()]
        return np.where(is_inactive, abs(intensities - reference) / max(reference, 0.01), np.inf)

    def find_absent_images(present: int) -> NDArray[np.bool_]:
        min_differences = compute_intensity_differences(present).min(axis=1)
        is_similar: NDArray[np.bool_] = min_differences <= MAX_INTENSITY_DIFFERENCE
        return is_similar if is_similar.sum() >= 2 * count else np.isfinite(min_differences)

    return [
        (
            ImageLocation(present, divmod(int(flat[present].argmax()), grid[1])),
            ImageLocation(
                absent,
                divmod(int(compute_intensity_differences(present)[absent].argmin()), grid[1]),
            ),
        )
        for present, absent in _pair_images(is_present, find_absent_images, labels, count, rng)
    ]


def sample_prototype_pairs(
    scores: NDArray[np.float32],
    prototype: int,
    same_name_indices: list[int],
    labels: NDArray[np.int64],
    count: int,
    rng: np.random.Generator,
) -> list[tuple[ImageLocation, ImageLocation]]:
    """Sample up to `count` (present, absent) pairs of images for the index `prototype`.

    It is present where it has the highest of `scores` [N, prototypes], and absent where none of
    `same_name_indices` has. Both images have the same one of `labels` [N] where possible.
    """
    top_ranked = scores.argmax(axis=1)
    is_present = top_ranked == prototype
    is_absent = ~np.isin(top_ranked, same_name_indices)
    return [
        (ImageLocation(present), ImageLocation(absent))
        for present, absent in _pair_images(is_present, lambda _: is_absent, labels, count, rng)
    ]


def sample_part_pairs(
    activations: NDArray[np.float32],
    part: int,
    same_name_indices: list[int],
    labels: NDArray[np.int64],
    count: int,
    rng: np.random.Generator,
) -> list[tuple[ImageLocation, ImageLocation]]:
    """As `sample_prototype_pairs`, for `activations` [N, parts] from 0 to 1.

    An image can have many parts, so presence depends on a part's own activation, not on its rank.
    """
    is_present = activations[:, part] >= MIN_PRESENCE_FRACTION
    is_absent = activations[:, same_name_indices].max(axis=1) <= MAX_ABSENT_PART_ACTIVATION
    return [
        (ImageLocation(present), ImageLocation(absent))
        for present, absent in _pair_images(is_present, lambda _: is_absent, labels, count, rng)
    ]


def _pair_images(
    is_present: NDArray[np.bool_],
    find_absent_images: Callable[[int], NDArray[np.bool_]],
    labels: NDArray[np.int64],
    count: int,
    rng: np.random.Generator,
) -> list[tuple[int, int]]:
    """Sample index pairs without replacement, within one class where possible."""
    is_unused = np.ones(len(labels), dtype=bool)
    pairs: list[tuple[int, int]] = []
    for present in rng.permutation(np.flatnonzero(is_present)).tolist():
        was_unused = is_unused[present]
        is_unused[present] = False
        if (
            was_unused
            and len(pairs) < count
            and (eligible := find_absent_images(present) & is_unused).any()
        ):
            same_class = eligible & (labels == labels[present])
            absent = int(rng.choice(np.flatnonzero(same_class if same_class.any() else eligible)))
            is_unused[absent] = False
            pairs.append((present, absent))
    return pairs
