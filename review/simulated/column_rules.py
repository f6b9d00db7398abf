"""Scores how well a rule over a few columns approximates a dense neuron."""

import numpy as np
from numpy.typing import NDArray

from review.evidence import RowEvidence
from review.simulated.match import Match

RULE_COLUMN_COUNT = 3
MIN_ACTIVE_ROW_COUNT = 4
SHORTLIST_SIZE = 24


def fit_column_rules(evidence: RowEvidence) -> list[Match]:
    """For each card, fit relu(an affine function of `RULE_COLUMN_COUNT` columns) to the response.

    The rule is fitted on half of the rows. The score is its Pearson correlation on the other half.
    """
    rows = np.ma.masked_invalid(evidence.rows.astype(float))
    x = ((rows - rows.mean(0)) / rows.std(0)).filled(0)
    return [_fit_rule(x, response, evidence) for response in evidence.responses.T.astype(float)]


def _fit_rule(
    x: NDArray[np.float64], response: NDArray[np.float64], evidence: RowEvidence
) -> Match:
    is_train = np.arange(len(x)) % 2 == 0
    is_active = is_train & (response > 0)
    if is_active.sum() < MIN_ACTIVE_ROW_COUNT:
        return Match("", 0)

    def fit_columns(
        columns: list[int], scored_rows: NDArray[np.bool_]
    ) -> tuple[float, NDArray[np.float64]]:
        design = np.column_stack([x[:, columns], np.ones(len(x))])
        weights = np.linalg.lstsq(design[is_active], response[is_active])[0]
        predicted = (design[scored_rows] @ weights).clip(0)
        actual = response[scored_rows]
        score = np.corrcoef(predicted, actual)[0, 1] if predicted.std() and actual.std() else 0
        return float(score), weights[:-1]

    # A fit of all columns finds those that matter only jointly; marginal scores find the others.
    _, joint_weights = fit_columns(list(range(x.shape[1])), is_train)
    joint_columns = np.argsort(-abs(joint_weights))[:RULE_COLUMN_COUNT].tolist()
    marginal_scores = x[is_train].T @ response[is_train]
    marginal_columns = np.argsort(-abs(marginal_scores))[:SHORTLIST_SIZE].tolist()
    selected: list[int] = []
    for _ in joint_columns:
        remaining = [
            column for column in {*marginal_columns, *joint_columns} if column not in selected
        ]
        selected.append(
            max(remaining, key=lambda column: fit_columns([*selected, column], is_train)[0])
        )
    selected = max(selected, joint_columns, key=lambda columns: fit_columns(columns, is_train)[0])
    held_out_score, weights = fit_columns(selected, ~is_train)
    feature_weights = np.zeros(x.shape[1], np.float32)
    feature_weights[selected] = weights
    return Match(evidence.describe_features(feature_weights), held_out_score)
