"""Statistics of the training split that determine the automatic ε and augmentation."""

import numpy as np
from numpy.typing import NDArray

from interp_core.data.dataset import Dataset
from interp_core.data.ingestion_report import DatasetStatistics
from interp_core.data.outliers import compute_clipping_limits

SAMPLE_COUNT = 1000
SUBSAMPLED_SIDE = 32


def compute_dataset_statistics(data: Dataset) -> DatasetStatistics:
    """Estimate the inter-class distance and flip invariance from `SAMPLE_COUNT` training samples.

    Numeric columns are scaled by their range; images are subsampled to about `SUBSAMPLED_SIDE`.
    """
    if not len(data.train):
        return DatasetStatistics()
    sample = data.train.take_evenly_spaced(SAMPLE_COUNT)
    labels = sample.labels
    is_same_class = labels[:, None] == labels
    if data.columns:
        is_numeric = [name not in data.preparation.categories for name in data.columns]
        rows_in_range = sample.to_inputs()
        if limits := compute_clipping_limits(data):
            rows_in_range = rows_in_range.clip(*np.array(limits, np.float32).T)
        masked = np.ma.masked_invalid(rows_in_range[:, is_numeric])
        x = ((masked - masked.mean(0)) / masked.ptp(0)).filled(0)
    else:
        height, width = data.input_shape[1:]
        stride = max(1, max(height, width) // SUBSAMPLED_SIDE)
        rows, columns = (slice((side - 1) % stride // 2, None, stride) for side in (height, width))
        x = np.divide(sample.values[:, :, rows, columns], 255, dtype=np.float32)
    distances = _compute_rms_distances(x, x)
    nearest_other = np.where(is_same_class | (distances < 1e-4), np.inf, distances).min(1)
    is_finite = np.isfinite(nearest_other)
    gap = float(np.median(nearest_other[is_finite])) if is_finite.any() else 0
    if data.columns or data.preparation.is_numeric:
        return DatasetStatistics(gap=gap)

    def compute_neighbour_accuracy(pairwise: NDArray[np.float32]) -> float:
        """Leave-one-out nearest-neighbour accuracy. Overwrites the diagonal of `pairwise`."""
        np.fill_diagonal(pairwise, np.inf)
        return float((labels[pairwise.argmin(1)] == labels).mean())

    flipped_accuracy = compute_neighbour_accuracy(_compute_rms_distances(x[..., ::-1], x))
    return DatasetStatistics(
        gap=gap, mirrors=flipped_accuracy >= 0.9 * compute_neighbour_accuracy(distances)
    )


def _compute_rms_distances(
    queries: NDArray[np.float32], references: NDArray[np.float32]
) -> NDArray[np.float32]:
    a, b = (array.reshape(len(array), -1).astype(float) for array in (queries, references))
    squared = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
    distances: NDArray[np.float32] = np.sqrt(squared.clip(0) / max(1, a.shape[1]))
    return distances
