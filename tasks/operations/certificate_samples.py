"""The certificates that a run reported, with the inputs needed to verify them again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from interp_core.evaluation.arrays import ArrayRecord
from interp_core.evaluation.outcomes import NumericOutcomes
from interp_core.model import ConceptModel
from interp_core.runtime.device import apply_in_batches
from interp_core.verification.certificates import bound_output, certify
from tasks.datasets.storage import load_split
from tasks.operations.checks import MismatchError
from tasks.runs.evaluations import Evaluation
from tasks.runs.run import Run


@dataclass(frozen=True)
class CertificateSamples(ArrayRecord):
    """Certificates of N samples at E radii. The field names are keys in `proofs.safetensors`."""

    inputs: NDArray[np.float32]  # [N, *input_shape]
    labels: NDArray[Any]  # [N]
    eps: NDArray[np.float64]  # [E]
    k: NDArray[np.int64]  # [1]
    predicted: NDArray[Any]  # [N]
    explanation_certified: NDArray[np.bool_]  # [N, E]
    certified: NDArray[np.bool_] | None = None  # [N, E], certified and correct; classification only
    similarity_certified: NDArray[np.bool_] | None = None  # [N, E]
    lower: NDArray[np.float64] | None = None  # [N, E], regression only
    upper: NDArray[np.float64] | None = None  # [N, E], regression only

    @classmethod
    def from_run(cls, run: Run, *, max_sample_count: int | None = None) -> CertificateSamples:
        """Load the certificates of the run's own evaluation.

        They cover all test samples, or at most `max_sample_count` evenly spaced ones.
        """
        config = run.config.evaluation
        test = load_split(run.store, run.data.name, "test")
        outcomes = Evaluation(run, config).load_outcomes("ours")
        sample_count = min(max_sample_count or len(test), len(test))
        indices = np.linspace(0, len(test) - 1, sample_count).astype(np.intp)
        outcome_arrays = vars(outcomes)
        if isinstance(outcomes, NumericOutcomes):
            outcome_arrays = outcome_arrays | {"explanation_certified": outcomes.explanation}
        sampled_arrays = {
            name: array[indices]
            for name, array in outcome_arrays.items()
            if name in cls.__annotations__ and array is not None
        }
        return cls(
            test[indices].to_inputs(),
            eps=np.array(config.eps),
            k=np.array([config.k]),
            **sampled_arrays,
        )

    @torch.no_grad()
    def verify_against(self, model: ConceptModel) -> str:
        """Recompute the predictions and certificates with `model`, and return a summary.

        Raises:
            MismatchError: A reported prediction, certificate or bound cannot be reproduced.
        """
        if model.preparation.is_numeric:
            return self._verify_bounds(model)
        if self.certified is None:
            raise MismatchError("The reported certificates are missing.")
        x = torch.from_numpy(self.inputs)
        predicted = apply_in_batches(model, x).argmax(1).numpy()
        if mismatch_count := int((predicted != self.predicted).sum()):
            raise MismatchError(f"{mismatch_count} predictions differ from the reported ones.")
        for eps_index, eps in enumerate(self.eps.tolist()):
            mask = self.certified[:, eps_index]
            recomputed = certify(model, x[torch.from_numpy(mask)], eps=eps, k=int(self.k[0]))
            unverified = ~recomputed.prediction.numpy() | (
                self.explanation_certified[mask, eps_index] & ~recomputed.explanation.numpy()
            )
            if self.similarity_certified is not None and recomputed.similarity is not None:
                unverified |= (
                    self.similarity_certified[mask, eps_index] & ~recomputed.similarity.numpy()
                )
            if unverified.any() or (predicted != self.labels)[mask].any():
                raise MismatchError(
                    f"Some reported certificates at ε = {eps:g} cannot be reproduced."
                )
        return f"{self.certified.sum()} certificates of {len(x)} test samples were reproduced."

    def _verify_bounds(self, model: ConceptModel) -> str:
        if self.lower is None or self.upper is None:
            raise MismatchError("The reported bounds are missing.")
        x = torch.from_numpy(self.inputs)
        for eps_index, eps in enumerate(self.eps.tolist()):
            bounds = bound_output(model, x, eps=eps, k=int(self.k[0]))
            lower, upper = bounds.lower.numpy(), bounds.upper.numpy()
            tolerance = 1e-6 * (upper.max() - lower.min()) + 1e-12 * np.abs(upper).max()
            is_reproduced = (
                (self.lower[:, eps_index] <= lower + tolerance)
                & (self.upper[:, eps_index] >= upper - tolerance)
                & (bounds.explanation.numpy() | ~self.explanation_certified[:, eps_index])
            )
            if not is_reproduced.all():
                raise MismatchError(f"Some reported bounds at ε = {eps:g} cannot be reproduced.")
        return f"{self.lower.size} bounds of {len(x)} test samples were reproduced."
