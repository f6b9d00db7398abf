"""Deriving a table's categories, missing-value flags and columns from its training rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.samples import Samples
from interp_core.data.schema import OTHER_CATEGORY
from interp_core.data.target_leaks import check_target_leaks
from interp_core.errors import InputError

MAX_CATEGORIES = 64


def fit_features(samples: Samples, is_train: NDArray[np.bool_], report: IngestionReport) -> Samples:
    """Restrict the schema of a table to what its training rows support. Images are unchanged.

    A reader lists every value of a categorical column. Only the `MAX_CATEGORIES` commonest that
    occur twice in training remain, and a column that is constant in training is left out.

    Args:
        samples: All rows, as a reader returns them.
        is_train: The mask [N] of the training rows.
        report: Receives the skipped columns and the notes.

    Raises:
        AmbiguousDataError: A column gives the target away.
        InputError: No column remains.
    """
    inputs = samples.inputs
    if not inputs.columns:
        return samples
    if not inputs.table_path:
        has_missing = np.isnan(inputs.values).any(0, where=is_train[:, None])
        flagged = tuple(inputs.columns[index] for index in np.flatnonzero(has_missing))
        preparation = inputs.preparation.model_copy(update={"with_empties": flagged})
        return replace(samples, inputs=replace(inputs, preparation=preparation))
    check_target_leaks(samples, is_train, report)
    columns, categories, with_missing = {}, {}, []
    for name, cells in zip(inputs.columns, np.ascontiguousarray(inputs.values.T), strict=True):
        values = cells
        vocabulary: tuple[str, ...] = ()
        if all_values := inputs.preparation.categories.get(name):
            values, vocabulary = _select_categories(values, all_values, is_train)
        train_values = values[is_train]
        is_missing = np.isnan(train_values)
        if is_missing.all() or (train_values == train_values[0]).all():
            reason = "is the same in every training row"
            if np.isnan(values).all():
                reason = "is empty, or holds unsaved formulas"
            report.record_skipped(f"{inputs.table_path}, column {name!r}", reason)
            continue
        if all_values and not vocabulary:
            reason = "has no text that occurs twice in the training rows"
            report.record_skipped(f"{inputs.table_path}, column {name!r}", reason)
            continue
        columns[name] = values
        if is_missing.any():
            with_missing.append(name)
        if vocabulary:
            categories[name] = vocabulary
            if rare_count := int((values == OTHER_CATEGORY).sum()):
                report.notes.append(
                    f"In column {name!r}, {rare_count} rare cells count as “other”."
                )
    if not columns:
        raise InputError(f"{inputs.table_path} has no usable feature column. Add one.")
    if categories:
        report.notes.append(f"Columns of categories: {', '.join(map(repr, categories))}.")
    preparation = inputs.preparation.model_copy(
        update={"categories": categories, "with_empties": tuple(with_missing)}
    )
    fitted = replace(
        inputs,
        values=np.column_stack(list(columns.values())),
        columns=tuple(columns),
        preparation=preparation,
    )
    return replace(samples, inputs=fitted)


def find_first_equal_rows(values: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return, for each row of `values` [N, columns], the index of the first with equal bytes."""
    import pyarrow

    row_type = pyarrow.binary(values.shape[1] * values.itemsize)
    buffer = pyarrow.py_buffer(np.ascontiguousarray(values))
    rows = pyarrow.Array.from_buffers(row_type, len(values), [None, buffer])
    codes = rows.dictionary_encode().indices.to_numpy()
    return np.asarray(np.unique(codes, return_index=True)[1][codes])


def has_few_distinct_rows(values: NDArray[np.float32], distinct_count: int) -> bool:
    """Whether equal rows of `values` [N, columns] are explained by chance, rather than copied.

    That is so if most rows repeat, and a row would have a twin even with independent columns.
    """
    row_count = len(values)
    if values.ndim != 2 or 2 * distinct_count > row_count:
        return False
    expected_twin_count = float(row_count - 1)
    for column in values.T:
        counts = np.unique(column, return_counts=True)[1].astype(float)
        # A column that nearly identifies the rows would explain its own copies.
        is_enumeration = len(counts) <= 20 and row_count >= 10 * len(counts)
        if 2 * len(counts) > distinct_count and not is_enumeration:
            return False
        expected_twin_count *= (counts @ (counts - 1)) / (row_count * (row_count - 1))
        if expected_twin_count < 1:
            return False
    return True


def _select_categories(
    codes: NDArray[np.float32], all_values: tuple[str, ...], is_train: NDArray[np.bool_]
) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    is_present = ~np.isnan(codes)
    indices = np.nan_to_num(codes).astype(np.intp)
    counts = np.bincount(indices[is_present & is_train], minlength=len(all_values))
    commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    selected = np.sort(commonest[counts[commonest] > 1])
    new_codes = np.full(len(all_values), OTHER_CATEGORY, np.float32)
    new_codes[selected] = np.arange(len(selected))
    return np.where(is_present, new_codes[indices], codes), tuple(all_values[i] for i in selected)
