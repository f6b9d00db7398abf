"""Measurements of what a convolutional neuron's card shows, from images and responses alone."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, zoom

from interp_core.nn.receptive_field import ReceptiveField

Array = NDArray[np.float32]

MAX_IMAGE_COUNT = 256
CARD_EXAMPLE_COUNT = 8
MAX_PATCH_SIZE = 16
"""Larger patches are downsampled to this size."""
BRIGHTNESS_BIN_COUNT = 16


@dataclass(frozen=True)
class Measurements:
    """Statistics of one neuron. Its examples are the peaks of the top eighth of the images."""

    consistency: float
    """The mean correlation between two examples' patches."""
    brightness_correlation: float
    """The response's correlation ratio given the brightness of one part of its field."""
    border_distances: Array
    """Per example, the distance from the field's centre to the border, in image sides."""
    chroma: complex
    """The examples' mean chroma minus the images' (see `_compute_chroma`); 0 for grey images."""
    colour_correlation: float
    """The response's correlation with the best function of the field's chroma along `chroma`."""
    mean_patch: Array


def measure_neurons(
    images: Array, responses: Array, field: ReceptiveField, *, is_photograph: bool
) -> list[Measurements]:
    """Measure each of K neurons, given `images` [N, C, H, W] and `responses` [N, K, h, w]."""
    images, responses = images[:MAX_IMAGE_COUNT], responses[:MAX_IMAGE_COUNT]
    grid = responses.shape[2:]
    size = field.size
    grey = images.mean(axis=1) if is_photograph else images.max(axis=1)
    patches = _extract_patches(grey, field, grid)
    offsets = (size // 4, size // 2, 3 * size // 4)
    blurred = _extract_patches(gaussian_filter(grey, 0.12 * size, axes=(1, 2)), field, grid)
    brightnesses = [patches.mean(axis=(3, 4))]
    brightnesses += [blurred[..., y, x] for y, x in product(offsets, offsets)]
    brightness_bins = [_quantise_values(brightness) for brightness in brightnesses]
    chromas = _extract_patches(_compute_chroma(images), field, grid).mean(axis=(3, 4))
    chromas -= chromas.mean()

    measurements = []
    for response in responses.swapaxes(0, 1):
        peaks = response.max(axis=(1, 2))
        rows = np.argsort(-peaks, kind="stable")[: max(CARD_EXAMPLE_COUNT, len(peaks) // 8)]
        rows = rows[: max(2, np.count_nonzero(peaks))]
        y, x = np.unravel_index(response[rows].reshape(len(rows), -1).argmax(axis=1), grid)
        examples = gaussian_filter(patches[rows, y, x], size / 14, axes=(1, 2))
        vectors = normalise_patches(examples)
        centres = (field.start + size / 2 + field.stride * np.stack([y, x], 1)) / images.shape[2:]
        chroma = complex(chromas[rows, y, x].mean())
        hue_bins = _quantise_values((chromas * chroma.conjugate()).real)
        mean_patch = patches[rows, y, x].mean(axis=0)
        if size > MAX_PATCH_SIZE:
            mean_patch = zoom(examples.mean(axis=0), MAX_PATCH_SIZE / size, order=1)
        measurements.append(
            Measurements(
                consistency=(
                    _compute_mean_cosine(vectors)
                    + _compute_mean_cosine(vectors[:CARD_EXAMPLE_COUNT])
                )
                / 2,
                brightness_correlation=max(
                    _compute_correlation_ratio(bins, response) for bins in brightness_bins
                ),
                border_distances=np.minimum(centres, 1 - centres).min(axis=1),
                chroma=chroma,
                colour_correlation=_compute_correlation_ratio(hue_bins, response),
                mean_patch=mean_patch,
            )
        )
    return measurements


def compute_shifted_correlations(responses: Array, field: ReceptiveField) -> Array:
    """Return [K, K] correlations of blurred `responses` [N, K, h, w], at their best relative shift.

    The shift is at most 0.4 of the field's size, so that both neurons see the same content.
    """
    cell_count = field.size / field.stride
    blurred = gaussian_filter(
        responses[: MAX_IMAGE_COUNT // 2], 0.12 * cell_count, mode="constant", axes=(2, 3)
    ).swapaxes(0, 1)
    shift = max(1, round(0.4 * cell_count))
    padded = np.pad(blurred, [(0, 0), (0, 0), (shift, shift), (shift, shift)])
    windows = sliding_window_view(padded, blurred.shape[2:], axis=(2, 3))
    vectors = _normalise_rows(blurred)
    correlations: Array = np.max(
        [
            vectors @ _normalise_rows(windows[:, :, y, x]).T
            for y, x in np.ndindex(windows.shape[2:4])
        ],
        axis=0,
    )
    return np.maximum(correlations, correlations.T)


def normalise_patches(patches: Array) -> Array:
    """Return `patches` [P, size, size] as centred unit vectors, weighted towards their middle."""
    axis = np.linspace(-0.5, 0.5, 2 * patches.shape[-1] + 1, dtype=np.float32)[1::2]
    window = np.exp(-0.5 * (axis[:, None] ** 2 + axis**2) / 0.35**2).ravel()
    rows = patches.reshape(len(patches), -1)
    return _normalise_rows((rows - (rows @ window / window.sum())[:, None]) * window)


def _normalise_rows(values: Array) -> Array:
    rows = values.reshape(len(values), -1)
    rows = rows - rows.mean(axis=1, keepdims=True)
    unit_rows: Array = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-4)
    return unit_rows


def _extract_patches[T: np.generic](
    planes: NDArray[T], field: ReceptiveField, grid: tuple[int, ...]
) -> NDArray[T]:
    """Return patches [N, *grid, size, size] of `planes` [N, H, W].

    Edge padding keeps the area outside the image from making patches correlate.
    """
    padding = (-field.start, field.size)
    padded = np.pad(planes, [(0, 0), padding, padding], "edge")
    windows = sliding_window_view(padded, (field.size, field.size), axis=(1, 2))
    return windows[:, :: field.stride, :: field.stride][:, : grid[0], : grid[1]]


def _compute_chroma(images: Array) -> NDArray[np.complex64]:
    """Return complex [N, H, W]: the angle is the hue, and the modulus is 1 for a pure colour."""
    if images.shape[1] != 3:
        return np.zeros_like(images[:, 0], np.complex64)
    primaries = np.exp(2j * np.pi * np.arange(3) / 3).astype(np.complex64)
    chroma: NDArray[np.complex64] = images.transpose(0, 2, 3, 1) @ primaries
    return chroma


def _quantise_values(values: Array) -> NDArray[np.intp]:
    edges = np.linspace(values.min(), values.max(), BRIGHTNESS_BIN_COUNT + 1)[1:-1]
    return np.digitize(values.ravel(), edges)


def _compute_correlation_ratio(bins: NDArray[np.intp], response: Array) -> float:
    """Return the correlation ratio η of `response` given `bins`, or 0 for a constant response."""
    centred = response.ravel() - response.mean()
    explained = (np.bincount(bins, centred) ** 2 / np.bincount(bins).clip(1)).sum()
    return float(np.sqrt(explained / max(float(centred @ centred), 1e-30)))


def _compute_mean_cosine(vectors: Array) -> float:
    cosines = vectors @ vectors.T
    return float((cosines.sum() - cosines.trace()) / max(1, cosines.size - len(cosines)))
