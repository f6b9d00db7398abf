"""Finding re-saved and resized copies among images, in O(N log N) time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.samples import Labels
from interp_core.data.splitting import compute_sample_digests, find_first_occurrences
from interp_core.runtime.memmap import concatenate_to_memmap, iterate_chunks

COARSE_SIDE = 8
MIN_FINE_SIDE = 16
MAX_FINE_SIDE = 64
TREE_COUNT = 4
LEAF_SIZE = 96
MAX_COPY_COUNT = 16
MAX_DISTANCE_RATIO = 0.3
"""Copies are this much closer to each other than to their `MAX_COPY_COUNT`th neighbour. Distinct
images that look alike, such as handwritten digits, have neighbours at all distances."""
NOISE_FLOOR = 1.0
"""The RMS difference, in grey levels, that rounding and compression add to any image."""
COARSE_TOLERANCE = 0.15
"""The RMS difference allowed between the coarse thumbnails of images of up to `TOLERANCE_SIDE`
pixels, as a fraction of their contrast. It falls with the side, as more pixels are averaged."""
TOLERANCE_SIDE = 32
CHROMA_WEIGHT = 0.2
"""JPEG keeps colour at a lower resolution than brightness."""
MIN_DETAIL_CORRELATION = 0.7
MIN_SHARED_DETAIL = 0.95
"""The fraction of the blurrier image's gradient energy that the other image must have too."""
MAX_CLASS_FRACTION = 1 / 3
"""A larger part of a class is not copies of one image, but a subject that always looks alike."""


def find_first_copies(pixels: NDArray[np.uint8], labels: Labels) -> NDArray[np.intp]:
    """Return, for each of the images [N, C, H, W], the index of its first copy, or its own.

    Two images are copies if their coarse thumbnails nearly match and their fine detail correlates.
    Candidates come from the leaves of random projection trees, with a fixed seed.
    """
    first_duplicates = find_first_occurrences(compute_sample_digests(pixels))
    distinct = np.flatnonzero(first_duplicates == np.arange(len(pixels)))
    if len(distinct) < 2 or min(pixels.shape[2:]) < COARSE_SIDE:
        return first_duplicates
    coarse = concatenate_to_memmap(
        _to_luma_and_chroma(_downscale_images(chunk, COARSE_SIDE))
        for chunk in iterate_chunks(pixels, distinct)
    )
    tolerance = COARSE_TOLERANCE * min(1, TOLERANCE_SIDE / max(pixels.shape[2:]))
    rng = np.random.default_rng(0)
    leaves = (leaf for _ in range(TREE_COUNT) for leaf in _iterate_leaves(coarse, rng))
    pairs = distinct[
        np.concatenate([_find_close_pairs(coarse, leaf, tolerance) for leaf in leaves])
    ]
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    batches = np.array_split(pairs, len(pairs) * pixels[0].size // 2**24 + 1)
    pairs = np.concatenate([batch[_have_same_detail(pixels, batch)] for batch in batches])
    first_copies = _find_first_linked(len(pixels), pairs)
    classes = np.zeros(len(pixels), np.int64) if labels.is_numeric else labels.values
    copy_counts = np.bincount(first_copies[distinct], minlength=len(pixels))
    class_sizes = np.bincount(classes[distinct], minlength=classes.max() + 1)[classes]
    is_subject = (copy_counts > np.maximum(2, MAX_CLASS_FRACTION * class_sizes))[first_copies]
    return np.where(is_subject, np.arange(len(pixels)), first_copies)[first_duplicates]


def merge_groups(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.intp]:
    """Return keys [N] that are equal for samples that share a key in `first` or in `second`."""
    rows = np.arange(len(first))
    pairs = [np.column_stack([rows, find_first_occurrences(keys)]) for keys in (first, second)]
    return _find_first_linked(len(rows), np.concatenate(pairs))


def _find_first_linked(count: int, pairs: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the first of `count` rows in each row's connected component of `pairs` [P, 2]."""
    if not len(pairs):
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    adjacency = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return find_first_occurrences(csgraph.connected_components(adjacency, directed=False)[1])


def _downscale_images(images: NDArray[Any], max_side: int) -> NDArray[np.float32]:
    """Average [N, C, H, W] over a grid of at most `max_side` squared cells."""

    def build_weights(side: int) -> NDArray[np.float32]:
        cell_count = min(side, max_side)
        is_in_cell = np.arange(side) * cell_count // side == np.arange(cell_count)[:, None]
        return np.asarray(is_in_cell / is_in_cell.sum(1, keepdims=True), np.float32)

    height, width = images.shape[2:]
    narrow = images.reshape(-1, width).astype(np.float32) @ build_weights(width).T
    return np.asarray(build_weights(height) @ narrow.reshape(*images.shape[:3], narrow.shape[1]))


def _to_luma_and_chroma(images: NDArray[np.float32]) -> NDArray[np.float32]:
    """Convert RGB [N, 3, H, W] to luma and two weighted colour differences. Grey is unchanged."""
    if images.shape[1] == 1:
        return images
    luma = np.array([0.299, 0.587, 0.114])
    matrix = np.vstack([luma, CHROMA_WEIGHT * (np.eye(3)[[0, 2]] - luma)]).astype(np.float32)
    return np.asarray(np.einsum("kc,nchw->nkhw", matrix, images))


def _iterate_leaves(
    thumbnails: NDArray[np.float32], rng: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """Halve the rows along the line through two random ones, until at most `LEAF_SIZE` remain."""
    vectors = thumbnails.reshape(len(thumbnails), -1)
    pending = [np.arange(len(vectors))]
    while pending:
        if len(rows := pending.pop()) <= LEAF_SIZE:
            yield rows
            continue
        first, second = vectors[rng.choice(rows, 2, replace=False)]
        order = (vectors[rows] @ (first - second)).argsort(kind="stable")
        pending += np.split(rows[order], [int(len(rows) * rng.uniform(0.4, 0.6))])


def _find_close_pairs(
    thumbnails: NDArray[np.float32], rows: NDArray[np.intp], tolerance: float
) -> NDArray[np.intp]:
    """Return the pairs [P, 2] of `rows` whose thumbnails are within `tolerance`."""
    images = thumbnails[rows]
    contrast = images[:, 0].std((1, 2))
    vectors = (images - images.mean(0)).reshape(len(rows), -1)
    norms = np.square(vectors).sum(1)
    squared_errors = (norms[:, None] + norms - 2 * vectors @ vectors.T) / COARSE_SIDE**2
    rank = min(MAX_COPY_COUNT, len(rows) - 1)
    limits = np.minimum(
        np.square(NOISE_FLOOR + tolerance * contrast),
        MAX_DISTANCE_RATIO**2 * np.partition(squared_errors, rank, axis=1)[:, rank],
    )
    is_close = np.triu(squared_errors <= np.minimum(limits[:, None], limits), 1)
    return np.asarray(rows[np.argwhere(is_close)])


def _have_same_detail(pixels: NDArray[np.uint8], pairs: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return whether, in each of `pairs` [P, 2], one image has all the detail of the other.

    Resizing only removes detail, whereas two photographs of one subject each have their own.
    """
    side = min(MAX_FINE_SIDE, max(MIN_FINE_SIDE, max(pixels.shape[2:]) // 2))

    def compute_gradients(rows: NDArray[np.intp]) -> NDArray[np.float32]:
        luma = _to_luma_and_chroma(_downscale_images(pixels[rows], side))[:, 0]
        return np.stack([np.diff(luma[:, 1:], axis=2), np.diff(luma[:, :, 1:], axis=1)], 1)

    first, second = compute_gradients(pairs[:, 0]), compute_gradients(pairs[:, 1])
    shared = (first * second).sum((1, 2, 3))
    min_energy = np.minimum(np.square(first).sum((1, 2, 3)), np.square(second).sum((1, 2, 3)))
    # Clipping lets faint texture count as much as a strong edge, which distinct images may share.
    first, second = _clip_and_normalise(first), _clip_and_normalise(second)
    is_correlated = (first * second).sum((1, 2, 3)) > MIN_DETAIL_CORRELATION
    return np.asarray(is_correlated & (shared > MIN_SHARED_DETAIL * min_energy))


def _clip_and_normalise(gradients: NDArray[np.float32]) -> NDArray[np.float32]:
    """Clip each of `gradients` [P, 2, H, W] at its median magnitude, and scale it to unit norm."""
    axes = (1, 2, 3)
    limits = np.maximum(NOISE_FLOOR, np.median(abs(gradients), axes, keepdims=True))
    clipped = gradients.clip(-limits, limits)
    return np.asarray(clipped / np.sqrt(np.square(clipped).sum(axes, keepdims=True) + 1e-6))
