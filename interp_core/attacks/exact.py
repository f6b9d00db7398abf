"""The attack on a model with exact bounds: it finds an adversarial example whenever one exists."""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor

from interp_core.attacks.base import AdversarialCandidate, AttackBatch
from interp_core.bounds.interval import Interval
from interp_core.config import Budget
from interp_core.model import ConceptModel
from interp_core.runtime.device import apply_in_batches


def run_exact_attack(
    model: torch.nn.Module, batch: AttackBatch, budget: Budget, generator: torch.Generator
) -> Iterator[AdversarialCandidate]:
    """Yield the point of each box at which the label's margin is least."""

    def find_inputs(lower: Tensor, upper: Tensor, labels: Tensor) -> Tensor:
        return cast(ConceptModel, model).find_worst_inputs(Interval(lower, upper), labels)

    inputs = apply_in_batches(find_inputs, batch.box.lower, batch.box.upper, batch.labels)
    yield AdversarialCandidate(batch.rows, inputs)
