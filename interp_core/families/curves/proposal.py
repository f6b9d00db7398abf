"""One round of a curve model: the terms to review, given what reviewers have decided so far."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations

import numpy as np
import torch

from interp_core.config import RunConfig
from interp_core.data.dataset import Dataset
from interp_core.families.curves.architecture import Axis, CurveArchitecture, count_outputs
from interp_core.families.curves.axes import coarsen_axis, fit_axis
from interp_core.families.curves.network import CurveNetwork
from interp_core.families.curves.selection import (
    SELECTION_ROW_COUNT,
    compute_outputs,
    fit_columns,
    fit_intercept,
    fit_pairs,
    rank_candidates,
)
from interp_core.families.curves.solver import FittedTerm, Term
from interp_core.training.sampling import compute_class_weights

KNOT_COUNT_RANGE = (8, 128)
TOTAL_KNOT_COUNT = 1000
"""For one output. A Newton step is cubic in the number of slots."""
ROWS_PER_KNOT = 40
PAIR_COLUMN_COUNT = 16
MAX_PAIR_SLOT_COUNT = 20
"""A column with more slots would not fit on a pair's card."""
REVISION_THRESHOLD = 0.1
"""An accepted curve is replaced if a refit moves it by this fraction of the largest curve's RMS."""


@dataclass(frozen=True)
class Decisions:
    """What earlier rounds decided. Columns are indices."""

    accepted: Sequence[Term] = ()
    excluded: frozenset[tuple[int, ...]] = frozenset()
    """The columns of the terms that must not be proposed again."""
    directions: Mapping[int, int] = field(default_factory=dict)
    """By column, 1 if its curve must not fall, or −1 if it must not rise."""


def propose_terms(
    data: Dataset,
    config: RunConfig,
    decisions: Decisions | None = None,
    max_count: int = sys.maxsize,
) -> list[FittedTerm]:
    """Return up to `max_count` terms to review: curves by descending importance, then pairs.

    A curve for the column of an accepted one replaces it. That happens if the removal of another
    column changes its fit materially. The result is deterministic, and can be empty.
    """
    decisions = decisions or Decisions()
    directions = {data.columns.index(name): 1 for name in config.curves.rising}
    directions |= {data.columns.index(name): -1 for name in config.curves.falling}
    directions |= decisions.directions
    accepted = {term.columns: term for term in decisions.accepted}
    axes = _fit_axes(data, config, decisions)
    if not axes:
        return []
    # After an update, new data would give an accepted curve other knots.
    axes = [accepted[key].axes[0] if (key := (axis.column,)) in accepted else axis for axis in axes]
    output_count = count_outputs(data.classes)
    fit_curves = partial(
        fit_columns,
        rows=data.train,
        output_count=output_count,
        directions=directions,
        required_columns={*directions, *(key[0] for key in accepted if len(key) == 1)},
    )
    accepted_pairs = [term for term in accepted.values() if len(term.axes) == 2]
    curves = fit_curves(
        [(axis,) for axis in axes], accepted_pairs, max_count=max_count + len(accepted)
    )
    importances = {curve.term.columns[0]: curve.importance for curve in curves}
    threshold = REVISION_THRESHOLD * max(importances.values(), default=0)
    fixed_terms = accepted_pairs + [
        old_term
        for curve in curves
        if (old_term := accepted.get(curve.term.columns))
        and curve.compute_rms(curve.term.values - old_term.values) <= threshold
    ]
    if accepted:
        fixed_columns = {term.columns for term in fixed_terms}
        candidates = [
            curve.term.axes for curve in curves if curve.term.columns not in fixed_columns
        ]
        curves = fit_curves(candidates, fixed_terms, max_count=max_count) if candidates else []
    curves.sort(key=lambda curve: -curve.importance)

    pair_count = min(config.curves.pairs - len(accepted_pairs), max_count - len(curves))
    if pair_count <= 0:
        return curves
    # A pair could undo the direction of a constrained column.
    pair_axes = [coarsen_axis(axis) for axis in axes if axis.column not in directions]
    pair_axes = [axis for axis in pair_axes if axis.slot_count <= MAX_PAIR_SLOT_COUNT]
    pair_axes.sort(key=lambda axis: -importances.get(axis.column, 0))
    pair_axes = sorted(pair_axes[:PAIR_COLUMN_COUNT], key=lambda axis: axis.column)
    pair_candidates = [
        (first, second)
        for first, second in combinations(pair_axes, 2)
        if (first.column, second.column) not in {*decisions.excluded, *accepted}
    ]
    fixed_terms += [curve.term for curve in curves]
    return curves + fit_pairs(pair_candidates, fixed_terms, data, output_count, pair_count)


def build_network(terms: Sequence[Term], data: Dataset, config: RunConfig) -> CurveNetwork:
    """Assemble a model from non-empty `terms`, whose values are kept, and fit its bias.

    `training.balance` shifts the bias by the log sampling rates, which is the optimum that
    oversampling converges to.
    """
    spans = [0.0] * len(data.columns)
    for axis in (axis for term in terms for axis in term.axes if axis.knots):
        tolerance = config.curves.tolerances.get(data.columns[axis.column])
        spans[axis.column] = axis.spread if tolerance is None else tolerance / config.robustness.eps
    network = CurveNetwork(
        CurveArchitecture(
            columns=data.columns,
            classes=data.classes,
            preparation=data.preparation,
            terms=tuple(term.axes for term in terms),
            spans=tuple(spans),
        )
    )
    rows = data.train.take_evenly_spaced(4 * SELECTION_ROW_COUNT)
    bias = torch.from_numpy(
        fit_intercept(rows, compute_outputs(terms, rows, count_outputs(data.classes)))
    )
    labels = torch.tensor(data.train.labels)
    if (weights := compute_class_weights(labels, config.training, len(data.classes))) is not None:
        bias += weights.log().diff() if len(data.classes) == 2 else weights.log()
    with torch.no_grad():
        network.bias.copy_(bias)
        for index, term in enumerate(terms):
            network.get_table(index).copy_(torch.from_numpy(term.values))
        if data.preparation.is_numeric:
            network.target_scale.copy_(labels.std())
    return network.eval()


def extract_term(network: CurveNetwork, index: int) -> Term:
    values = network.get_table(index).numpy(force=True).astype(np.float64)
    return Term(network.architecture.terms[index], values)


def _fit_axes(data: Dataset, config: RunConfig, decisions: Decisions) -> list[Axis]:
    """Return the axes of the permitted columns. They do not depend on `decisions`."""
    columns = [index for index, name in enumerate(data.columns) if name not in config.curves.forbid]
    numeric_count = sum(data.columns[index] not in data.preparation.categories for index in columns)
    output_count = count_outputs(data.classes)
    knot_budget = TOTAL_KNOT_COUNT / math.sqrt(output_count)
    knot_count = min(
        len(data.train) / ROWS_PER_KNOT,
        knot_budget / max(1, min(numeric_count, config.curves.columns)),
    )
    axes = [fit_axis(data, index, int(np.clip(knot_count, *KNOT_COUNT_RANGE))) for index in columns]
    if len(axes) > config.curves.columns:
        rows = data.train.take_evenly_spaced(SELECTION_ROW_COUNT)
        outputs = np.zeros((len(rows), output_count))
        outputs += fit_intercept(rows, outputs)
        ranked = rank_candidates([(axis,) for axis in axes], rows, outputs)
        axes = [axis for (axis,) in ranked[: config.curves.columns]]
    return [axis for axis in axes if (axis.column,) not in decisions.excluded]
