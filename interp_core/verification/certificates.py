"""IBP certificates that no perturbation within ε changes an input's label or explanation."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from interp_core.bounds.interval import Interval
from interp_core.errors import InputError
from interp_core.model import ConceptModel, MarginBounds, compute_top_k_gap, compute_top_k_mask
from interp_core.runtime.device import apply_in_batches
from interp_core.verification.verifiers import DEFAULT_VERIFIER, Verifier

BISECTION_STEPS = 10
ROUNDING_TOLERANCE = 1e-9
"""A margin must exceed this, so that float64 rounding cannot certify a tie."""


@dataclass(frozen=True)
class Certificate:
    prediction: Tensor  # bool [N]: the label cannot change within eps
    explanation: Tensor  # bool [N]: neither the label nor the top-k set can change
    similarity: Tensor | None = None  # bool [N]: the same for the k nearest prototypes, if any


@dataclass(frozen=True)
class OutputBounds:
    lower: Tensor  # float64 [N]: within eps, the output stays in [lower, upper]
    upper: Tensor
    explanation: Tensor  # bool [N]: the top-k set cannot change


@torch.no_grad()
def bound_output(
    model: ConceptModel, x: Tensor, *, eps: float, k: int = 3, verifier: Verifier = DEFAULT_VERIFIER
) -> OutputBounds:
    """Bound a regression model's output, and certify its top `k`, within `eps` of `x` [N, ...].

    Raises InputError if `model` is a classifier or does not support IBP, or an input is invalid.
    """
    validate_arguments(model, x, eps, is_regression=True)
    float64_model = deepcopy(model).double()
    weight = next(model.parameters())

    def bound_batch(batch: Tensor) -> Tensor:
        outputs, scores = verifier.bound_specification(
            float64_model.get_feature_extractor(),
            float64_model.domain.get_perturbation_box(batch.double(), eps),
            float64_model.bound_regression,
        )
        gap = compute_top_k_gap(
            scores, compute_top_k_mask(model.concept_scores(batch.to(weight)), k)
        )
        return torch.cat([outputs.lower, outputs.upper, gap[:, None]], dim=1)

    lower, upper, gap = apply_in_batches(bound_batch, x.to(weight.device)).to(x.device).unbind(1)
    return OutputBounds(lower, upper, gap > ROUNDING_TOLERANCE)


def certify(
    model: ConceptModel,
    x: Tensor,
    *,
    eps: Tensor | float,
    k: int = 3,
    verifier: Verifier = DEFAULT_VERIFIER,
) -> Certificate:
    """Try to prove that the model's prediction and top `k` are constant within `eps` of `x`.

    The bounds are computed in float64, and hold for the model in real arithmetic.

    Args:
        model: A classifier that supports IBP.
        x: Raw inputs [N, ...].
        eps: The L∞ radius, as a scalar or [N].
        k: The explanation size.
        verifier: The bounding algorithm.

    Returns:
        Flags per sample. False means not certified; an adversarial example need not exist.

    Raises:
        InputError: `model` is not such a classifier, or `x`, `eps` or `k` is invalid.
    """
    validate_arguments(model, x, eps)
    is_certified = _verify_margins(
        model, deepcopy(model).double(), x, eps, k, verifier=verifier
    ).to(x.device)
    return Certificate(*is_certified.unbind(1))


def is_robust_approximate(model: ConceptModel, x: Tensor, *, eps: float) -> Tensor:
    """Return bool [N]: whether IBP shows that no attack within `eps` can change the label.

    It uses the model's own precision with a margin for rounding: fast, but not a certificate.
    """
    return _verify_margins(model, model, x, eps, 1, min_label_margin=1e-3)[:, 0].to(x.device)


def certified_radius(model: ConceptModel, x: Tensor, *, k: int | None = None) -> Tensor:
    """Return the largest certified ε [N] of `x`, rounded down to a multiple of 1/1024 below 1.

    It certifies the prediction and, if `k` is given, the top `k` too. It is 0 where nothing is
    certified. Raises InputError as `certify` does.
    """
    validate_arguments(model, x, 0)
    column, k = (0, 1) if k is None else (1, k)
    resolution = 0.5**BISECTION_STEPS
    radius = torch.zeros(len(x), dtype=torch.float64, device=x.device)
    # Skip samples that fail at the smallest radius, as is usual without certified training.
    search_mask = _verify_margins(model, model, x, resolution, k)[:, column].to(x.device)
    search_inputs = x[search_mask]
    for step in range(1, BISECTION_STEPS + 1):
        trial_radius = radius[search_mask] + 0.5**step
        is_certified = _verify_margins(model, model, search_inputs, trial_radius, k)[:, column]
        radius[search_mask] = trial_radius.where(is_certified.to(x.device), radius[search_mask])
    # The search used the model's faster precision. Lower a radius until float64 confirms it.
    float64_model = deepcopy(model).double()
    unconfirmed = radius.nonzero().squeeze(1)
    while len(unconfirmed):
        is_certified = _verify_margins(
            model, float64_model, x[unconfirmed], radius[unconfirmed], k
        )[:, column]
        unconfirmed = unconfirmed[~is_certified.to(x.device)]
        radius[unconfirmed] -= resolution
        unconfirmed = unconfirmed[radius[unconfirmed] > 0]
    return radius


def compute_margin_bounds(
    model: ConceptModel,
    box: Interval,
    labels: Tensor,
    explanation: Tensor,
    verifier: Verifier = DEFAULT_VERIFIER,
) -> MarginBounds:
    """Bound the margins of `labels` [N] and the top-k mask `explanation` over the input `box`."""
    specification = partial(model.bound_margins, labels=labels, explanation=explanation)
    return verifier.bound_specification(model.get_feature_extractor(), box, specification)


def validate_arguments(
    model: ConceptModel, x: Tensor, eps: Tensor | float, *, is_regression: bool = False
) -> None:
    """Raise InputError unless `model` has bounds and is of that task, and `x` and `eps` fit it."""
    if not isinstance(model, ConceptModel):
        raise InputError(
            f"There is no bound for a {type(model).__name__}. Use a model from load_model."
        )
    if not model.has_bounds:
        raise InputError("There is no bound for a backbone, so this model cannot be certified.")
    if model.preparation.is_numeric != is_regression:
        raise InputError("Use certify for a classifier, and bound_output for a regression model.")
    model.check_shape(x)
    model.domain.validate_inputs(x, eps)


@torch.no_grad()
def _verify_margins(
    model: ConceptModel,
    bounding_model: ConceptModel,
    x: Tensor,
    eps: Tensor | float,
    k: int,
    *,
    min_label_margin: float = ROUNDING_TOLERANCE,
    verifier: Verifier = DEFAULT_VERIFIER,
) -> Tensor:
    """Return bool [N, Certificate fields]: whether `bounding_model` certifies `model`'s output."""
    model_weight = next(model.parameters())
    bounding_weight = next(bounding_model.parameters())

    def verify_batch(batch: Tensor, batch_eps: Tensor) -> Tensor:
        output = model.forward_with_scores(batch.to(model_weight))
        labels = output.logits.argmax(1)
        box = model.domain.get_perturbation_box(
            batch.to(bounding_weight), batch_eps.to(bounding_weight)
        )
        bounds = compute_margin_bounds(
            bounding_model, box, labels, compute_top_k_mask(output.scores, k), verifier
        )
        label_margin = bounds.label.scatter(1, labels[:, None], torch.inf).amin(1)
        is_label_certified = label_margin > min_label_margin
        top_k_certificates = [
            is_label_certified & (gap > ROUNDING_TOLERANCE)
            for gap in (bounds.explanation, bounds.similarity)
            if gap is not None
        ]
        return torch.stack([is_label_certified, *top_k_certificates], dim=1)

    sample_eps = torch.as_tensor(eps, dtype=torch.float64).expand(len(x))
    return apply_in_batches(verify_batch, x.to(model_weight.device), sample_eps)
