"""Selecting and fitting the columns, and then the pairs of columns, that improve the prediction."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy import special

from interp_core.data.dataset import Dataset, Split
from interp_core.families.curves.architecture import TermAxes, list_numeric_columns
from interp_core.families.curves.near_duplicates import find_near_duplicates
from interp_core.families.curves.priors import Array
from interp_core.families.curves.solver import (
    Design,
    FittedTerm,
    Term,
    TermSolver,
    compute_probabilities,
    encode_labels,
)

SELECTION_ROW_COUNT = 50_000
"""Terms and priors are selected on at most this many rows. Values are fitted on all."""
PRIOR_STEP_COUNT = 12
REFIT_STEP_COUNT = 3
PAIR_STEP_COUNT = 6
MIN_COLUMN_EVIDENCE = 1.5
MIN_PAIR_EVIDENCE = 4
MIN_NEAR_DUPLICATE_EVIDENCE = 8
"""Log Bayes factors. A pair is the best of many candidates, so it needs more. So does a column that
nearly repeats another, because two large curves that cancel out mislead a reviewer."""
PAIR_TRIALS_PER_PAIR = 2


def compute_outputs(terms: Sequence[Term], rows: Split, output_count: int) -> Array:
    """Return the sum [N, outputs] of `terms`, without an intercept."""
    if not terms:
        return np.zeros((len(rows), output_count))
    values = np.concatenate([term.values.reshape(-1, output_count) for term in terms])
    return Design([term.axes for term in terms], rows).multiply_slots(values)


def fit_intercept(rows: Split, outputs: Array) -> Array:
    """Return the intercept [outputs] that best complements `outputs` [N, outputs]."""
    solver = TermSolver([], rows, outputs)
    solver.run_steps(PRIOR_STEP_COUNT, learns_priors=False)
    return solver.get_intercept()


def rank_candidates(candidates: Sequence[TermAxes], rows: Split, outputs: Array) -> list[TermAxes]:
    """Sort `candidates` by a standardised χ² of the residuals of `outputs` per slot, descending."""
    residuals = encode_labels(rows.labels, outputs.shape[1])
    residuals -= outputs if rows.labels.dtype.kind == "f" else compute_probabilities(outputs)
    residuals /= residuals.std() or 1

    def compute_statistic(axes: TermAxes) -> float:
        design = Design([axes], rows)
        variances = design.sum_variances_by_slot(residuals**2)
        statistic = (design.sum_by_slot(residuals) ** 2 / (variances + 1)).sum()
        degrees_of_freedom = (variances / (variances + 1)).sum()
        return float((statistic - degrees_of_freedom) / math.sqrt(degrees_of_freedom + 1))

    return sorted(candidates, key=compute_statistic, reverse=True)


def fit_columns(
    candidates: Sequence[TermAxes],
    fixed_terms: Sequence[Term],
    rows: Split,
    output_count: int,
    *,
    directions: Mapping[int, int],
    required_columns: Collection[int],
    max_count: int,
) -> list[FittedTerm]:
    """Fit curves on top of `fixed_terms`, and drop those with little evidence one at a time.

    `required_columns` are dropped only to meet `max_count`. Without `fixed_terms`, at least one
    curve remains.
    """
    sample = rows.take_evenly_spaced(SELECTION_ROW_COUNT)
    offsets = compute_outputs(fixed_terms, sample, output_count)
    intercept = fit_intercept(sample, offsets)
    solver = TermSolver(candidates, sample, offsets + intercept, directions)
    solver.run_steps(PRIOR_STEP_COUNT)
    indices = list(range(len(candidates)))
    columns = [axes[0].column for axes in candidates]
    near_duplicates = find_near_duplicates([axes[0] for axes in candidates], sample)

    def compute_excess_evidence(index: int) -> float:
        is_repeated = any(columns[other] in near_duplicates[columns[index]] for other in indices)
        threshold = MIN_NEAR_DUPLICATE_EVIDENCE if is_repeated else MIN_COLUMN_EVIDENCE
        return solver.compute_evidence(index) - threshold

    while len(indices) > (0 if fixed_terms else 1):
        is_required, excess_evidence, index = min(
            (columns[index] in required_columns, compute_excess_evidence(index), index)
            for index in indices
        )
        if (is_required or excess_evidence >= 0) and len(indices) <= max_count:
            break
        solver.remove_term(index)
        indices.remove(index)
    solver.run_steps(REFIT_STEP_COUNT)
    if len(sample) < len(rows):
        solver.set_rows(rows, compute_outputs(fixed_terms, rows, output_count) + intercept)
        solver.run_steps(REFIT_STEP_COUNT, learns_priors=False)
    return [solver.build_term(index) for index in indices]


def fit_pairs(
    candidates: Sequence[TermAxes],
    fixed_terms: Sequence[Term],
    data: Dataset,
    output_count: int,
    max_count: int,
) -> list[FittedTerm]:
    """Greedily add up to `max_count` pairs that lower the validation loss by a standard error."""
    train, validation = (
        split.take_evenly_spaced(SELECTION_ROW_COUNT) for split in (data.train, data.validation)
    )
    outputs = compute_outputs(fixed_terms, train, output_count)
    intercept = fit_intercept(train, outputs)
    outputs += intercept
    validation_outputs = compute_outputs(fixed_terms, validation, output_count) + intercept
    terms = [term.axes for term in fixed_terms]
    pairs: list[FittedTerm] = []
    trial_count = 0
    for axes in rank_candidates(candidates, train, outputs):
        if len(pairs) == max_count or trial_count == PAIR_TRIALS_PER_PAIR * max_count:
            break
        if any(_chains_numeric_pairs(axes, other) for other in terms):
            continue
        trial_count += 1
        solver = TermSolver([axes], train, outputs)
        solver.run_steps(PAIR_STEP_COUNT)
        fitted = solver.build_term(0)
        change = compute_outputs([fitted.term], validation, output_count) + solver.get_intercept()
        gains = _compute_losses(validation_outputs, validation)
        gains -= _compute_losses(validation_outputs + change, validation)
        standard_error = gains.std() / math.sqrt(len(gains))
        if solver.compute_evidence(0) >= MIN_PAIR_EVIDENCE and gains.mean() > standard_error:
            pairs.append(fitted)
            terms.append(axes)
            outputs += compute_outputs([fitted.term], train, output_count) + solver.get_intercept()
            validation_outputs += change
    return pairs


def _chains_numeric_pairs(first: TermAxes, second: TermAxes) -> bool:
    """Whether the terms would couple three numeric columns, which rules out exact bounds."""
    first_columns, second_columns = map(list_numeric_columns, (first, second))
    return len(first_columns) == len(second_columns) == 2 and bool(first_columns & second_columns)


def _compute_losses(outputs: Array, rows: Split) -> Array:
    """Return the squared error or the cross-entropy [N]."""
    if rows.labels.dtype.kind == "f":
        return np.asarray((outputs[:, 0] - rows.labels) ** 2)
    logits = np.pad(outputs, ((0, 0), (1, 0))) if outputs.shape[1] == 1 else outputs
    return np.asarray(-special.log_softmax(logits, axis=1)[np.arange(len(rows)), rows.labels])
