"""The summary of a curve model's columns, with a check of each forbidden one on the test split."""

from collections.abc import Collection
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from interp_core.config import RunConfig
from interp_core.data.dataset import Dataset, Split
from interp_core.data.schema import PreprocessingSpec, format_number
from interp_core.evaluation.column_summary import ColumnSummary, ForbiddenColumn, GroupResult
from interp_core.evaluation.scores import compute_scores
from interp_core.evaluation.tasks import get_task
from interp_core.families.curves.boosting import create_boosting_model
from interp_core.families.curves.network import CurveNetwork
from interp_core.training.loader import iterate_split_outputs

MAX_GROUP_VALUE_COUNT = 8
"""A numeric column with more distinct values is grouped by its quartiles."""
PROBE_ROW_COUNT = 20_000


def summarise_columns(
    network: CurveNetwork, data: Dataset, config: RunConfig, forbidden_names: Collection[str]
) -> ColumnSummary:
    """Describe the columns of a finished `network`. The test split affects only this summary."""
    axes = [axis for term in network.architecture.terms for axis in term if axis.knots]
    ignored_names = [data.columns[column] for column in network.list_ignored_columns()]
    return ColumnSummary(
        spans={data.columns[axis.column]: network.architecture.spans[axis.column] for axis in axes},
        sentinels={data.columns[axis.column]: axis.levels for axis in axes if axis.levels},
        unused=tuple(name for name in ignored_names if name not in forbidden_names),
        forbidden=tuple(
            _audit_column(network, data, data.columns.index(name), config.seed)
            for name in ignored_names
            if name in forbidden_names
        ),
    )


def _audit_column(network: CurveNetwork, data: Dataset, column: int, seed: int) -> ForbiddenColumn:
    train, test = data.train.take_evenly_spaced(PROBE_ROW_COUNT), data.test
    cells = np.concatenate([train.values[:, column], test.values[:, column]])
    names, groups = _assign_groups(cells, data.columns[column], data.preparation)
    train_groups, test_groups = groups[: len(train)], groups[len(train) :]
    outputs = torch.cat(list(iterate_split_outputs(network, test))).numpy(force=True)
    predicted = get_task(data).decode_outputs(outputs)

    def summarise_labels(labels: NDArray[Any]) -> tuple[float, ...]:
        if data.preparation.is_numeric:
            return (float(labels.mean()),)
        return tuple(np.bincount(labels, minlength=len(data.classes)) / len(labels))

    results = tuple(
        GroupResult(
            name=name,
            rows=int(mask.sum()),
            scores=compute_scores(test.labels[mask], predicted[mask], data.classes),
            predicted=summarise_labels(predicted[mask]),
            actual=summarise_labels(test.labels[mask]),
        )
        for index, name in enumerate(names)
        if (mask := test_groups == index).any()
    )
    recovery = None
    if len(results) > 1:
        guesses = _predict_groups(network, Split(train.values, train_groups), test, seed)
        recovery = compute_scores(test_groups, guesses, names).balanced_accuracy
    return ForbiddenColumn(name=data.columns[column], recovery=recovery, groups=results)


def _assign_groups(
    cells: NDArray[np.float32], column_name: str, preparation: PreprocessingSpec
) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    """Return the group names, and the group index [N] of each cell."""
    values, groups = np.unique(cells, return_inverse=True)
    if column_name in preparation.categories or len(values) <= MAX_GROUP_VALUE_COUNT:
        return tuple(preparation.format_cell(column_name, float(value)) for value in values), groups
    edges = np.unique(np.nanquantile(cells, [0.25, 0.5, 0.75], method="lower"))
    labels = [format_number(edge) for edge in edges]
    names = (
        f"up to {labels[0]}",
        *(f"over {low}, up to {high}" for low, high in pairwise(labels)),
        f"over {labels[-1]}",
        format_number(np.nan),
    )
    return names, np.where(np.isnan(cells), len(names) - 1, edges.searchsorted(cells))


def _predict_groups(network: CurveNetwork, train: Split, test: Split, seed: int) -> NDArray[Any]:
    """Predict the groups in `train.labels` by boosting, from the columns that `network` reads."""
    is_used = ~np.isin(np.arange(len(network.columns)), network.list_ignored_columns())
    preparation = network.preparation.model_copy(update={"is_numeric": False})
    schema = Dataset(network.classes, train, train, test, network.columns, preparation)
    probe = create_boosting_model(schema, seed)
    probe.set_params(class_weight="balanced", early_stopping=False, max_iter=50)
    probe.fit(np.where(is_used, train.values, 0), train.labels)
    return np.asarray(probe.predict(np.where(is_used, test.values, 0)))
