"""Normalisation as a layer, so that a model takes raw inputs."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from interp_core.data.dataset import Split
from interp_core.data.schema import InputSchema

STATISTICS_IMAGE_COUNT = 1024
INDICATOR_SCALE = 0.5
"""The standard deviation of a balanced indicator. A rare one's own would make it dominate."""


class Standardise(nn.Module):
    """(x − mean) / scale per image channel or table feature. NaN is imputed with the mean.

    Pixels within `margin` of 0 or 1 are first saturated to 0 or 1.
    """

    mean: Tensor
    scale: Tensor
    sources: Tensor
    codes: Tensor
    limits: Tensor | None

    def __init__(
        self,
        signature: InputSchema,
        margin: float = 0,
        limits: Sequence[tuple[float, float]] = (),
    ) -> None:
        """`limits` is empty, or holds the range that each column of a table is clipped to."""
        super().__init__()
        self.register_buffer("limits", torch.tensor(limits) if limits else None, persistent=False)
        self.margin = margin
        self._column_count = len(signature.columns)
        features = signature.preparation.list_features(signature.columns)
        codes = [code for _, code in features if code is not None]
        self._numeric_count = len(features) - len(codes)
        source_columns = [column_index for column_index, _ in features]
        self.register_buffer("sources", torch.tensor(source_columns), persistent=False)
        self.register_buffer("codes", torch.tensor(codes), persistent=False)
        shape = (len(features),) if features else (signature.input_shape[0], 1, 1)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def encode_features(self, x: Tensor) -> Tensor:
        """Map rows [N, columns] to the numeric features, then category and missing indicators."""
        if self.limits is not None:
            x = x.where(x.isnan(), x.clamp(self.limits[:, 0], self.limits[:, 1]))
        if not len(self.codes):
            return x
        numeric_values, cells = x[:, self.sources].split(
            [self._numeric_count, len(self.codes)], dim=1
        )
        indicators = (cells == self.codes) | (cells.isnan() & self.codes.isnan())
        return torch.cat([numeric_values, indicators.to(x.dtype)], dim=1)

    def compute_column_spans(self, spans: Tensor) -> Tensor:
        """Map feature ranges to column ranges. A categorical column gets 0: it is not perturbed."""
        numeric_columns = self.sources[: self._numeric_count].to(spans.device)
        return spans.new_zeros(self._column_count).index_copy(
            0, numeric_columns, spans[: self._numeric_count]
        )

    def fit_statistics(self, train: Split) -> tuple[Tensor, Tensor]:
        """Fit `mean` and `scale` to `train`, and return the minimum and the range per feature.

        Images are subsampled. A table is read in full, since ε is a fraction of its range.
        """
        subset = (
            train if self._column_count else train[:: max(1, len(train) // STATISTICS_IMAGE_COUNT)]
        )
        count, total, square_total = (
            torch.zeros(len(self.mean), dtype=torch.float64) for _ in range(3)
        )
        min_values, max_values = count + math.inf, count - math.inf
        for batch in subset.iter_batches():
            values = (
                self.encode_features(torch.from_numpy(batch)).transpose(0, 1).flatten(1).double()
            )
            count += (~values.isnan()).sum(1)
            total = total + values.nansum(1)
            square_total = square_total + values.square().nansum(1)
            min_values = min_values.minimum(values.nan_to_num(np.inf).amin(1))
            max_values = max_values.maximum(values.nan_to_num(-np.inf).amax(1))
        mean = (total / count).nan_to_num()
        is_varying = max_values > min_values
        span = (max_values - min_values).where(is_varying, 0)
        # Cancellation can zero a variance that is tiny relative to the mean; this is a lower bound.
        variance = (square_total / count - mean.square()).maximum(span.square() / (2 * count))
        std = variance.sqrt().where(is_varying, 1)
        std[len(std) - len(self.codes) :] = INDICATOR_SCALE
        self.mean.copy_(mean.view_as(self.mean))
        self.scale.copy_(std.view_as(self.scale))
        return min_values.where(is_varying, mean).float(), span.float()

    def forward(self, x: Tensor) -> Tensor:
        if self.margin:
            x = ((x - self.margin) / (1 - 2 * self.margin)).clamp(0, 1)
        if not self._column_count:
            return (x - self.mean) / self.scale
        x = self.encode_features(x)
        return (x.where(~x.isnan(), self.mean) - self.mean) / self.scale
