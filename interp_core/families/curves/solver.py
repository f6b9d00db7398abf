"""Fitting terms by Newton's method under Gaussian priors whose variances maximise the evidence.

With design X, weights W and prior covariance Σ, let H = XᵀWX and b = Hβ + the gradient. A step is
a = (I + HΣ)⁻¹b and β = Σa, and M = (I + HΣ)⁻¹H gives the posterior covariance Σ − ΣMΣ. A component
K of Σ is rescaled by aᵀKa / tr(MK) (MacKay 1992). Classes are updated in turn, and share Σ.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg, optimize, sparse, special

from interp_core.data.dataset import Split
from interp_core.families.curves.architecture import TermAxes
from interp_core.families.curves.encoding import TermEncoder
from interp_core.families.curves.priors import Array, build_prior_components

CHUNK_ROW_COUNT = 16_384
INITIAL_VARIANCE = 0.1
VARIANCE_RANGE = (1e-8, 100)
MIN_NOISE_VARIANCE = 1e-4
"""Relative to the variance of a numeric target."""
MAX_LOGIT_STEP = 4
"""Newton's method can diverge on a rare class, so no row's logit moves further in one step."""


@dataclass(frozen=True)
class Term:
    axes: TermAxes
    values: Array  # [slots of the first axis, slots of the second, outputs]

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(axis.column for axis in self.axes)


@dataclass(frozen=True)
class FittedTerm:
    term: Term
    errors: Array  # the posterior standard deviation of `term.values`
    counts: Array  # [slots of the first axis, slots of the second]: training rows
    direction: int = 0
    """1 if the curve was constrained to rise, −1 to fall."""

    def compute_rms(self, table: Array) -> float:
        """Return the root mean square over the training rows of a table like `term.values`."""
        return float(np.sqrt(np.average((table**2).mean(2), weights=self.counts)))

    @property
    def importance(self) -> float:
        return self.compute_rms(self.term.values)


class Design:
    """The sparse matrix X [rows, slots] of some terms, in chunks of rows."""

    def __init__(self, terms: Sequence[TermAxes], rows: Split) -> None:
        self.encoder = TermEncoder(terms)
        self._chunks = []
        for start in range(0, len(rows), CHUNK_ROW_COUNT):
            x = torch.from_numpy(rows[start : start + CHUNK_ROW_COUNT].to_inputs())
            slots, weights = (tensor.flatten(1) for tensor in self.encoder(x))
            row_starts = np.arange(len(x) + 1, dtype=np.int32) * slots.shape[1]
            chunk = sparse.csr_array(
                (weights.numpy().ravel(), slots.int().numpy().ravel(), row_starts),
                shape=(len(x), self.encoder.slot_count),
            )
            chunk.eliminate_zeros()
            self._chunks.append((slice(start, start + len(x)), chunk.copy()))

    def multiply_slots(self, values: Array) -> Array:
        """Return X · `values`."""
        return np.concatenate([chunk @ values for _, chunk in self._chunks])

    def sum_by_slot(self, row_values: Array) -> Array:
        """Return Xᵀ · `row_values`."""
        return np.asarray(sum(chunk.T @ row_values[rows] for rows, chunk in self._chunks))

    def sum_variances_by_slot(self, row_variances: Array) -> Array:
        """Return the variance of `sum_by_slot` for independent rows."""
        return np.asarray(
            sum(chunk.power(2).T @ row_variances[rows] for rows, chunk in self._chunks)
        )

    def compute_gram_matrix(self, weights: Array) -> Array:
        """Return Xᵀ · diag(`weights`) · X."""
        matrix = np.zeros((self.encoder.slot_count,) * 2)
        for rows, chunk in self._chunks:
            matrix += (chunk.T @ (sparse.diags_array(weights[rows]) @ chunk)).toarray()
        return matrix


def compute_probabilities(outputs: Array) -> Array:
    """Map log-odds [N, 1] or logits [N, classes] to probabilities of the same shape."""
    is_binary = outputs.shape[1] == 1
    return np.asarray(special.expit(outputs) if is_binary else special.softmax(outputs, axis=1))


def encode_labels(labels: Array, output_count: int) -> Array:
    """Return the targets [N, outputs] that `compute_probabilities` or a regression estimates."""
    targets = labels[:, None] if output_count == 1 else labels[:, None] == np.arange(output_count)
    return np.asarray(targets, np.float64)


class TermSolver:
    """Fits `terms` and an intercept on top of fixed outputs.

    Args:
        terms: The axes of the terms to fit.
        rows: The training rows.
        offsets: The fixed part of the outputs, [rows, outputs].
        directions: By column, 1 if its curve must not fall, or −1 if it must not rise.
    """

    def __init__(
        self,
        terms: Sequence[TermAxes],
        rows: Split,
        offsets: Array,
        directions: Mapping[int, int] | None = None,
    ) -> None:
        self._terms = [*terms, ()]
        self._directions = [
            (directions or {}).get(axes[0].column, 0) if len(axes) == 1 else 0
            for axes in self._terms
        ]
        self._is_regression = rows.labels.dtype.kind == "f"
        residuals = rows.labels - offsets[:, 0]
        self._centre = float(residuals.mean()) if self._is_regression else 0
        self._scale = (float(residuals.std()) or 1) if self._is_regression else 1
        self._noise_variance = 1.0
        self.set_rows(rows, offsets)
        self._slices = self._design.encoder.slices
        self._components = list(map(build_prior_components, self._terms, self._counts))
        self._variances = [np.full(len(stack), INITIAL_VARIANCE) for stack in self._components]
        self._values = np.zeros((self._design.encoder.slot_count, offsets.shape[1]))
        self._posteriors: list[tuple[Array, Array]] = []  # (a, M) per output

    def set_rows(self, rows: Split, offsets: Array) -> None:
        """Continue on other rows, from the current values and priors."""
        self._design = Design(self._terms, rows)
        self._targets = encode_labels(rows.labels, offsets.shape[1]) / self._scale
        self._offsets = (offsets + self._centre) / self._scale
        counts, encoder = self._design.sum_by_slot(np.ones(len(rows))), self._design.encoder
        self._counts = [
            counts[slots].reshape(shape)
            for slots, shape in zip(encoder.slices, encoder.shapes, strict=True)
        ]

    def run_steps(self, step_count: int, *, learns_priors: bool = True) -> None:
        for step in range(step_count):
            if learns_priors and step:
                self._update_variances()
            covariance = linalg.block_diag(*map(self._compute_prior, range(len(self._terms))))
            outputs = self._offsets + self._design.multiply_slots(self._values)
            self._posteriors = [
                self._update_output(index, outputs, covariance) for index in range(outputs.shape[1])
            ]
            if self._is_regression:
                parameter_count = (self._posteriors[0][1] * covariance).sum()
                squared_error = ((self._targets - outputs) ** 2).sum()
                variance = squared_error / max(1, len(outputs) - parameter_count)
                self._noise_variance = max(MIN_NOISE_VARIANCE, variance)

    def compute_evidence(self, index: int) -> float:
        """Return the log Bayes factor of the model with the term at `index` over that without."""
        slots, prior = self._slices[index], self._compute_prior(index)
        total = 0.0
        for alpha, precision in self._posteriors:
            shrinkage = np.eye(len(prior)) - precision[slots, slots] @ prior
            total += alpha[slots] @ prior @ np.linalg.solve(shrinkage, alpha[slots])
            total += np.linalg.slogdet(shrinkage)[1]
        return total / 2

    def remove_term(self, index: int) -> None:
        """Give a term zero variance, and update the others' evidence without a refit."""
        slots, prior = self._slices[index], self._compute_prior(index)
        for alpha, precision in self._posteriors:
            shrinkage = np.eye(len(prior)) - precision[slots, slots] @ prior
            gain = precision[:, slots] @ prior @ np.linalg.inv(shrinkage)
            alpha += gain @ alpha[slots]
            precision += gain @ precision[slots]
        self._components[index] = np.zeros_like(self._components[index])

    def get_intercept(self) -> Array:
        return np.asarray(self._values[-1] * self._scale + self._centre)

    def build_term(self, index: int) -> FittedTerm:
        slots, prior, axes = self._slices[index], self._compute_prior(index), self._terms[index]
        values = self._values[slots] * self._scale
        if values.shape[1] > 1:
            values -= values.mean(1, keepdims=True)
        if direction := self._directions[index]:  # the solver leaves rounding errors
            start = axes[0].first_knot_slot
            values[start:] = direction * np.maximum.accumulate(direction * values[start:])
        variances = np.column_stack(
            [
                np.diag(prior - prior @ matrix[slots, slots] @ prior)
                for _, matrix in self._posteriors
            ]
        )
        shape = (*self._counts[index].shape, -1)
        errors = self._scale * np.sqrt(variances.clip(0)).reshape(shape)
        return FittedTerm(Term(axes, values.reshape(shape)), errors, self._counts[index], direction)

    def _compute_prior(self, index: int) -> Array:
        return np.tensordot(self._variances[index], self._components[index], 1)

    def _update_output(self, index: int, outputs: Array, covariance: Array) -> tuple[Array, Array]:
        """Take one Newton step for one output, update `outputs` in place, and return (a, M)."""
        if self._is_regression:
            weights = np.full(len(outputs), 1 / self._noise_variance)
            residuals = weights * (self._targets - outputs)[:, 0]
        else:
            probabilities = compute_probabilities(outputs)[:, index]
            weights = probabilities * (1 - probabilities)
            residuals = self._targets[:, index] - probabilities
        hessian = self._design.compute_gram_matrix(weights)
        system = np.hstack([hessian[:, slots] @ covariance[slots, slots] for slots in self._slices])
        right_side = hessian @ self._values[:, index] + self._design.sum_by_slot(residuals)
        solution = np.linalg.solve(
            system + np.eye(len(system)), np.column_stack([right_side, hessian])
        )
        alpha, precision = solution[:, 0], solution[:, 1:]
        values = self._apply_directions(covariance @ alpha, covariance, precision)
        step = values - self._values[:, index]
        change = self._design.multiply_slots(step)
        largest_change = 0 if self._is_regression else abs(change).max()
        step_size = MAX_LOGIT_STEP / max(MAX_LOGIT_STEP, largest_change)
        self._values[:, index] += step_size * step
        outputs[:, index] += step_size * change
        return alpha, precision

    def _apply_directions(self, values: Array, covariance: Array, precision: Array) -> Array:
        """Project `values` on the monotone curves in the posterior's metric, via the dual."""
        if not any(self._directions):
            return values
        identity = np.eye(len(values))
        constraints = np.vstack(
            [
                direction * np.diff(identity[slots][axes[0].first_knot_slot :], axis=0)
                for axes, slots, direction in zip(
                    self._terms, self._slices, self._directions, strict=True
                )
                if direction
            ]
        )
        if (constraints @ values >= 0).all():
            return values
        response = covariance @ constraints.T
        response -= covariance @ (precision @ response)
        eigenvalues, eigenvectors = np.linalg.eigh(constraints @ response)
        roots = np.sqrt(eigenvalues.clip(1e-10 * eigenvalues.max()))
        target = -(eigenvectors.T @ constraints @ values) / roots
        multipliers, _ = optimize.nnls((eigenvectors * roots).T, target, maxiter=100 * len(roots))
        return np.asarray(values + response @ multipliers)

    def _update_variances(self) -> None:
        for index, slots in enumerate(self._slices[:-1]):
            observed = sum(np.outer(alpha[slots], alpha[slots]) for alpha, _ in self._posteriors)
            expected = sum(precision[slots, slots] for _, precision in self._posteriors)
            components = self._components[index]
            ratios = np.tensordot(components, observed) / np.tensordot(components, expected).clip(
                1e-12
            )
            self._variances[index] = (self._variances[index] * ratios.clip(0.1, 10)).clip(
                *VARIANCE_RANGE
            )
            if len(components) > 1:
                # Sentinels are too few to estimate a variance of 0, which would claim certainty.
                self._variances[index][0] = max(INITIAL_VARIANCE, self._variances[index][0])
