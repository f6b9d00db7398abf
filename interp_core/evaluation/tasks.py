"""The prediction tasks: how each decodes, evaluates and summarises a model's outputs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from numpy.typing import NDArray

from interp_core.config import EvaluationConfig
from interp_core.data.schema import InputSchema
from interp_core.evaluation.arrays import ArrayRecord
from interp_core.evaluation.metrics import NumericSummary, Summary
from interp_core.evaluation.outcomes import NumericOutcomes, Outcomes
from interp_core.evaluation.summary import summarise_outcomes, summarise_regression_outcomes

if TYPE_CHECKING:
    from torch import Tensor

    from interp_core.model import ConceptModel


class Task(Protocol):
    outcomes_type: ClassVar[type[ArrayRecord]]

    def decode_outputs(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """Convert model outputs [N, K] to predictions [N] that are comparable with labels."""

    def evaluate_shard(
        self,
        model: "ConceptModel",
        x: "Tensor",
        labels: "Tensor",
        config: EvaluationConfig,
        *,
        max_certificate_checks: int,
        attack_mask: "Tensor",
    ) -> ArrayRecord:
        """Certify and attack inputs `x` [N, ...], and return an instance of `outcomes_type`.

        Raises UnsoundBoundError if an attack refutes a certificate.
        """

    def summarise_outcomes(
        self,
        outcomes: Any,
        config: EvaluationConfig,
        nearest_classes: Sequence[int],
        *,
        has_bounds: bool,
    ) -> Summary | NumericSummary:
        """Aggregate the `outcomes` of a whole test split."""


class Classification:
    outcomes_type: ClassVar[type[ArrayRecord]] = Outcomes
    summarise_outcomes = staticmethod(summarise_outcomes)

    def decode_outputs(self, outputs: NDArray[Any]) -> NDArray[Any]:
        labels: NDArray[Any] = outputs.argmax(1)
        return labels

    def evaluate_shard(
        self,
        model: "ConceptModel",
        x: "Tensor",
        labels: "Tensor",
        config: EvaluationConfig,
        *,
        max_certificate_checks: int,
        attack_mask: "Tensor",
    ) -> Outcomes:
        from interp_core.evaluation.shard import evaluate_shard

        return evaluate_shard(
            model,
            x,
            labels,
            config,
            max_certificate_checks=max_certificate_checks,
            attack_mask=attack_mask,
        )


class Regression:
    outcomes_type: ClassVar[type[ArrayRecord]] = NumericOutcomes

    def decode_outputs(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return outputs[:, 0]

    def evaluate_shard(
        self,
        model: "ConceptModel",
        x: "Tensor",
        labels: "Tensor",
        config: EvaluationConfig,
        *,
        max_certificate_checks: int,
        attack_mask: "Tensor",
    ) -> NumericOutcomes:
        """Every sample is attacked, so all bounds are checked."""
        from interp_core.evaluation.regression import evaluate_regression

        return evaluate_regression(model, x, labels, config)

    def summarise_outcomes(
        self,
        outcomes: Any,
        config: EvaluationConfig,
        nearest_classes: Sequence[int],
        *,
        has_bounds: bool,
    ) -> NumericSummary:
        return summarise_regression_outcomes(outcomes, config)


def get_task(schema: InputSchema) -> Task:
    return Regression() if schema.preparation.is_numeric else Classification()
