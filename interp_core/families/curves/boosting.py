"""Gradient boosting: the reference for a curve model, and the probe for forbidden columns."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from interp_core.config import RunConfig
from interp_core.data.dataset import Dataset
from interp_core.data.schema import InputSchema
from interp_core.training.sampling import compute_class_weights

MAX_ROW_COUNT = 200_000


def create_boosting_model(schema: InputSchema, seed: int) -> Any:
    """Return scikit-learn's unfitted estimator for `schema`, with its default settings."""
    is_regression = schema.preparation.is_numeric
    model_type = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    is_categorical = [name in schema.preparation.categories for name in schema.columns]
    return model_type(categorical_features=is_categorical, random_state=seed % 2**32)


def predict_with_boosting(data: Dataset, config: RunConfig) -> NDArray[Any]:
    """Fit to the training split, with `config.training.balance`, and predict the test split."""
    train = data.train.take_evenly_spaced(MAX_ROW_COUNT)
    model = create_boosting_model(data, config.seed)
    if not data.preparation.is_numeric and 1 in np.bincount(train.labels):
        model.set_params(early_stopping=False)  # its stratified split needs two rows per class
    weights = compute_class_weights(torch.tensor(train.labels), config.training)
    row_weights = None if weights is None else weights.numpy()[train.labels]
    model.fit(train.to_inputs(), train.labels, sample_weight=row_weights)
    return np.asarray(model.predict(data.test.to_inputs()))
