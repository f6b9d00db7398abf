"""Evaluation of a regression model: its output range under attack, and its certified bounds."""

import torch
from torch import Tensor

from interp_core.attacks.regression import attack_regression_output
from interp_core.calibration.assessment import assess_inputs
from interp_core.config import EvaluationConfig
from interp_core.errors import UnsoundBoundError
from interp_core.evaluation.outcomes import NumericOutcomes
from interp_core.model import ConceptModel
from interp_core.runtime.device import apply_in_batches
from interp_core.verification.certificates import bound_output

BOUND_TOLERANCE = 1e-3
"""A fraction of `target_scale`. Attacks compute in float32, and bounds in float64."""


@torch.no_grad()
def evaluate_regression(
    model: ConceptModel, x: Tensor, labels: Tensor, config: EvaluationConfig
) -> NumericOutcomes:
    """Attack and bound the output for inputs `x` [N, ...] with targets `labels` [N], at each ε.

    Every sample is attacked, so every bound is checked.

    Raises:
        UnsoundBoundError: An attack moved an output outside its certified bounds.
    """
    predicted = apply_in_batches(model, x)[:, 0]
    attacked = torch.stack(
        [attack_regression_output(model, x, eps=eps, budget=config.budget) for eps in config.eps], 1
    )
    min_outputs = attacked[..., 0].cummin(1).values
    max_outputs = attacked[..., 1].cummax(1).values
    arrays = {
        "labels": labels,
        "predicted": predicted,
        "least": min_outputs,
        "greatest": max_outputs,
        "abstained": apply_in_batches(lambda batch: assess_inputs(model, batch).abstained, x),
    }
    if model.has_bounds:
        bounds_per_eps = [bound_output(model, x, eps=eps, k=config.k) for eps in config.eps]
        arrays |= {
            name: torch.stack([getattr(bounds, name) for bounds in bounds_per_eps], 1)
            for name in ("lower", "upper", "explanation")
        }
        tolerance = BOUND_TOLERANCE * model.get_buffer("target_scale") + 1e-5 * attacked.abs().amax(
            2
        )
        is_below = min_outputs < arrays["lower"] - tolerance
        is_above = max_outputs > arrays["upper"] + tolerance
        if violation_count := int((is_below | is_above).any(1).sum()):
            raise UnsoundBoundError(
                f"An attack moved the output of {violation_count} samples outside the certified "
                "bounds. The bounds are unsound, so no metrics are reported. Please report this "
                "as a bug, with the model."
            )
    return NumericOutcomes(**{name: tensor.numpy(force=True) for name, tensor in arrays.items()})
