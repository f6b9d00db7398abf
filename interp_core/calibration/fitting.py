"""Fitting a finished model's calibration to the training and validation splits."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from interp_core.calibration.assessment import create_schema_limits, extract_features
from interp_core.config import TrainingConfig
from interp_core.data.dataset import Dataset, Split, scale_sample_count
from interp_core.data.schema import OTHER_CATEGORY
from interp_core.model import ConceptModel
from interp_core.nn.calibration import Calibration, ProbabilityScaling
from interp_core.nn.familiarity import ColumnLimits, Ellipsoid, compute_image_statistics
from interp_core.runtime.device import choose_batch_size, use_cudnn_precision
from interp_core.training.sampling import compute_class_weights

SAMPLE_COUNT = 4096
"""The maximum number of samples per split that pass through the model."""
FOLD_COUNT = 5
COVERAGE = 0.99
"""The quantile of held-out distances at which a threshold starts."""
CLASS_COVERAGE = 0.9
"""The same within every class, so that a rare class is not rejected for being rare."""
FEATURE_MARGIN = 1.1
IMAGE_MARGIN = 1.5
"""Multipliers of the quantile. Lighting and compression vary more than the features do."""
MIN_IMAGE_STATISTIC_STD = 0.1
MIN_RANGE_MARGIN = 0.5
"""A numeric column accepts its training range, extended at both ends by this fraction of it."""
MAX_OTHER_FRACTION = 0.01
"""The maximum fraction of training rows that may be rejected for a rare category."""
MAX_TEMPERATURE = 16


@dataclass(frozen=True)
class _Observations:
    logits: Tensor  # [N, classes]
    features: Tensor  # [N, D]
    image_statistics: Tensor  # [N, S]; empty for a table
    labels: Tensor  # [N]: class indices; 0 for regression


@torch.no_grad()
def fit_calibration(model: ConceptModel, data: Dataset, config: TrainingConfig) -> Calibration:
    """Fit the familiarity tests and the temperature. The test split is not read.

    Args:
        model: A finished model in eval mode, on any device.
        data: The dataset that it was trained on.
        config: Its training config, which determines whether classes were balanced.
    """
    train, validation = (_observe_split(model, split) for split in (data.train, data.validation))
    labels = torch.cat([train.labels, validation.labels])
    min_std = 0.25 * float(train.features.std(0, correction=0).mean()) + 1e-6
    calibration = Calibration(
        _fit_ellipsoid(train.features, validation.features, labels, min_std, FEATURE_MARGIN)
    )
    if schema_limits := create_schema_limits(data):
        limits = _fit_column_limits(schema_limits, data)
        calibration = replace(
            calibration, columns=limits.ignore_columns(model.list_ignored_columns())
        )
    else:
        ellipsoid = _fit_ellipsoid(
            train.image_statistics,
            validation.image_statistics,
            labels,
            MIN_IMAGE_STATISTIC_STD,
            IMAGE_MARGIN,
        )
        calibration = replace(calibration, image_statistics=ellipsoid)
    if data.preparation.is_numeric:
        return calibration
    weights = compute_class_weights(torch.tensor(data.train.labels), config, len(data.classes))
    offsets = torch.zeros(len(data.classes)) if weights is None else -weights.log()
    scaling = fit_probability_scaling(validation.logits, validation.labels, offsets)
    return replace(calibration, scaling=scaling)


def fit_probability_scaling(logits: Tensor, labels: Tensor, offsets: Tensor) -> ProbabilityScaling:
    """Select the temperature (Guo et al. 2017) that best predicts whether a label is correct.

    The logarithm of the temperature has a standard normal prior. Without one, a small validation
    split with no error would drive every probability to 1.

    Args:
        logits: Validation logits [N, classes].
        labels: Class indices [N].
        offsets: Fixed offsets [classes] of the scaled logits.
    """
    predicted = logits.argmax(1, keepdim=True)
    is_correct = (predicted[:, 0] == labels).double()

    def compute_loss(scaling: ProbabilityScaling) -> float:
        confidence = scaling.compute_probabilities(logits.double()).gather(1, predicted)[:, 0]
        loss = torch.nn.functional.binary_cross_entropy(confidence, is_correct, reduction="sum")
        return float(loss + scaling.temperature.log().square() / 2)

    temperatures = MAX_TEMPERATURE ** torch.linspace(-1, 1, 129)
    return min(
        (ProbabilityScaling(temperature.clone(), offsets) for temperature in temperatures[:, None]),
        key=compute_loss,
    )


def _observe_split(model: ConceptModel, split: Split) -> _Observations:
    split = split.take_evenly_spaced(scale_sample_count(SAMPLE_COUNT, model.input_shape))
    device = next(model.parameters()).device
    results = []
    with use_cudnn_precision(tf32=False):
        for batch in map(torch.from_numpy, split.iter_batches()):
            for x in batch.to(device).split(choose_batch_size(batch)):
                output = model.forward_with_scores(x)
                statistics = x[:, :0] if model.columns else compute_image_statistics(x)
                results.append((output.logits, extract_features(model, x, output), statistics))
    logits, features, statistics = (torch.cat(parts).cpu() for parts in zip(*results, strict=True))
    labels = torch.tensor(split.labels)
    if labels.is_floating_point():
        labels = torch.zeros(len(labels), dtype=torch.int64)
    return _Observations(logits, features, statistics, labels)


def _fit_ellipsoid(
    train: Tensor, validation: Tensor, labels: Tensor, min_std: float, margin: float
) -> Ellipsoid:
    """Fit the shape to `train` [N, D], and the threshold to held-out distances.

    A validation split can be too small to estimate a high quantile, so the training points
    contribute too, each measured from the other folds. `labels` are those of both splits.
    """
    ellipsoid = _fit_gaussian(train, min_std)
    folds = torch.arange(len(train)) % FOLD_COUNT
    train_distances = torch.zeros(len(train))
    for fold in folds.unique():
        fold_ellipsoid = _fit_gaussian(train[folds != fold], min_std)
        train_distances[folds == fold] = fold_ellipsoid.compute_distance(train[folds == fold])
    validation_distances = ellipsoid.compute_distance(validation)
    distances = torch.cat([train_distances, validation_distances])
    threshold = max(
        _compute_upper_quantile(train_distances, COVERAGE),
        _compute_upper_quantile(validation_distances, COVERAGE),
        *(float(distances[labels == label].quantile(CLASS_COVERAGE)) for label in labels.unique()),
        1,
    )
    # The fewer the samples, the further a quantile's estimate can fall short.
    threshold *= margin + 1 / math.sqrt(len(distances))
    return replace(ellipsoid, whitening=ellipsoid.whitening / threshold)


def _fit_gaussian(points: Tensor, min_std: float) -> Ellipsoid:
    """Return the ellipsoid of one standard deviation, with the correlations shrunk towards 0."""
    sample_count, dimension = points.shape
    mean = points.double().mean(0)
    std = points.double().std(0, correction=0).clamp(min=min_std)
    standardised = (points - mean) / std
    shrinkage = max(0.05, dimension / (dimension + sample_count))
    correlation = standardised.T @ standardised / sample_count
    eigenvalues, eigenvectors = torch.linalg.eigh(
        correlation.lerp(torch.eye(dimension, dtype=torch.float64), shrinkage)
    )
    return Ellipsoid(mean.float(), (eigenvectors / eigenvalues.sqrt() / std[:, None]).float())


def _fit_column_limits(schema_limits: ColumnLimits, data: Dataset) -> ColumnLimits:
    """Bound the numeric columns, and accept unknown categories where they are common."""
    is_categorical = schema_limits.rejects_other
    fold_minima = torch.full((FOLD_COUNT, len(data.columns)), torch.inf, dtype=torch.float64)
    fold_maxima = -fold_minima
    other_counts = torch.zeros(len(data.columns))
    for rows in map(torch.from_numpy, data.train.iter_batches()):
        other_counts += (rows == OTHER_CATEGORY).sum(0)
    folds = [data.train[fold::FOLD_COUNT] for fold in range(FOLD_COUNT)]
    for fold, split in enumerate(folds):
        for rows in map(torch.from_numpy, split.iter_batches()):
            fold_minima[fold] = fold_minima[fold].fmin(rows.nan_to_num(torch.inf).amin(0))
            fold_maxima[fold] = fold_maxima[fold].fmax(rows.nan_to_num(-torch.inf).amax(0))

    def compute_excess(split: Split, excluded_fold: int) -> Tensor:
        """Return how far each row exceeds the range of the other folds, in multiples of it."""
        is_included = torch.arange(FOLD_COUNT) != excluded_fold
        lower, upper = fold_minima[is_included].amin(0), fold_maxima[is_included].amax(0)
        rows = torch.from_numpy(split.take_evenly_spaced(SAMPLE_COUNT).to_inputs())
        excess = (lower - rows).maximum(rows - upper) / (upper - lower)
        return excess.nan_to_num(0, 0, 0).masked_fill(is_categorical, 0).amax(1)

    excess = torch.cat([*map(compute_excess, [*folds, data.validation], range(FOLD_COUNT + 1))])
    margin = max(MIN_RANGE_MARGIN, _compute_upper_quantile(excess, COVERAGE))
    lower, upper = fold_minima.amin(0), fold_maxima.amax(0)
    is_bounded = ~is_categorical & (upper > lower)
    # Rounding outwards keeps the extreme rows' own values out of the model.
    step = 10 ** ((upper - lower).log10() - 0.5).floor()
    padding = margin * (upper - lower)
    sorted_counts, order = (other_counts * is_categorical).sort(stable=True)
    is_other_rare = sorted_counts.cumsum(0) <= MAX_OTHER_FRACTION * len(data.train)
    lower = ((lower - padding) / step).floor() * step
    upper = ((upper + padding) / step).ceil() * step
    return replace(
        schema_limits,
        lower=lower.float().where(is_bounded, schema_limits.lower),
        upper=upper.float().where(is_bounded, schema_limits.upper),
        rejects_other=is_categorical & is_other_rare[order.argsort()],
    )


def _compute_upper_quantile(values: Tensor, coverage: float) -> float:
    return float(values.quantile(coverage, interpolation="higher"))
