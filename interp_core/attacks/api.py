"""The entry point of all attacks: it validates the input, and clips and verifies the results."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, cast

import torch
from torch import Tensor

from interp_core.attacks.auto_pgd import run_auto_pgd
from interp_core.attacks.base import AttackBatch, AttackFunction
from interp_core.attacks.classifier import ClassifierAdapter, use_eval_mode
from interp_core.attacks.exact import run_exact_attack
from interp_core.attacks.explanation import is_explanation_changed, run_explanation_attack
from interp_core.attacks.pgd import run_fgsm, run_margin_attack, run_pgd
from interp_core.attacks.square import run_square_attack
from interp_core.bounds.interval import Interval
from interp_core.config import Budget, LabelAttack
from interp_core.domain import IMAGE_DOMAIN, Domain
from interp_core.errors import InputError
from interp_core.model import ConceptModel, compute_top_k_mask
from interp_core.runtime.device import apply_in_batches
from interp_core.runtime.seeding import create_generator

ATTACKS: dict[str, AttackFunction] = {
    "fgsm": run_fgsm,
    "pgd": run_pgd,
    "margin": run_margin_attack,
    "auto-pgd": run_auto_pgd,
    "square": run_square_attack,
    "exact": run_exact_attack,
}


@dataclass(frozen=True)
class AttackResult:
    inputs: Tensor  # within eps of x; x itself where the attack failed
    broken: Tensor  # bool [N]


@torch.inference_mode(False)
@torch.no_grad()
def attack(
    model: torch.nn.Module,
    x: Tensor,
    labels: Tensor,
    *,
    method: LabelAttack | Literal["explanation", "exact"],
    eps: Tensor | float,
    budget: Budget = Budget(),
    k: int = 3,
    domain: Domain | None = None,
    seed: int = 0,
) -> AttackResult:
    """Search for an adversarial example within an L∞ distance of `eps` of every input.

    Args:
        model: Maps inputs to logits [N, K], or to another output that `ClassifierAdapter` accepts.
            It runs in eval mode, and is left unchanged.
        x: Raw inputs [N, ...].
        labels: int64 class indices [N].
        method: A label attack, for which an already misclassified input counts as broken, or
            "explanation", which must keep the label and change the top `k` concepts.
            "exact" is a label attack that cannot miss, for a model with `has_exact_bounds`.
        eps: The perturbation radius, as a scalar or [N].
        budget: Step, restart and query limits.
        k: The explanation size, for the method "explanation".
        domain: The input domain. Defaults to the model's, or else to images in [0, 1].
        seed: Seeds the attack's random numbers.

    Raises:
        InputError: An argument is invalid, or the model does not support `method`.
    """
    domain = domain or getattr(model, "domain", IMAGE_DOMAIN)
    validate_arguments(model, x, labels, method)
    if not isinstance(eps, (Tensor, Real)):
        raise InputError(f"eps must be a number or a tensor [N], not {type(eps).__name__}.")
    domain.validate_inputs(x, eps)
    if not len(x):
        return AttackResult(x, torch.zeros_like(labels, dtype=torch.bool))
    classifier = adapt_model(model, x)
    # Copies, because autograd rejects tensors that were created in inference mode.
    clean_inputs = x.to(torch.promote_types(x.dtype, torch.float32), copy=True)
    box = domain.get_perturbation_box(clean_inputs, eps)
    batch = AttackBatch(
        torch.arange(len(x), device=x.device),
        clean_inputs,
        labels.clone(),
        box if x.dtype == clean_inputs.dtype else _round_box_inwards(box, x.dtype),
        domain.get_perturbation_radius(clean_inputs, eps),
    )
    with use_eval_mode(classifier):
        result = _run_attack(classifier, batch, method, budget, k, seed)
    return AttackResult(result.inputs.to(x.dtype), result.broken)


def adapt_model(model: torch.nn.Module, x: Tensor) -> torch.nn.Module:
    """Return `model` as a map from inputs like `x` to logits, wrapped only if necessary."""
    is_native = isinstance(model, ConceptModel) and not _is_half_precision(x)
    if is_native or isinstance(model, ClassifierAdapter) or not len(x):
        return model
    return ClassifierAdapter(model, x)


def _is_half_precision(x: Tensor) -> bool:
    return x.dtype in (torch.float16, torch.bfloat16)


def _round_box_inwards(box: Interval, dtype: torch.dtype) -> Interval:
    """Shrink `box` to bounds that `dtype` represents, so that no point rounds to outside it."""
    lower = box.lower.to(dtype)
    upper = box.upper.to(dtype)
    return Interval(
        lower.where(lower >= box.lower, lower.nextafter(upper)).to(box.lower),
        upper.where(upper <= box.upper, upper.nextafter(lower)).to(box.upper),
    )


def _run_attack(
    model: torch.nn.Module, full_batch: AttackBatch, method: str, budget: Budget, k: int, seed: int
) -> AttackResult:
    x = full_batch.x
    labels = full_batch.labels
    logits = apply_in_batches(model, x)
    if labels.min() < 0 or labels.max() >= logits.shape[1]:
        raise InputError(
            f"Labels must lie between 0 and {logits.shape[1] - 1}, "
            f"but range from {int(labels.min())} to {int(labels.max())}."
        )
    is_correct = logits.argmax(1) == labels
    batch = full_batch[is_correct & (full_batch.radius.flatten(1).amax(1) > 0)]
    lacks_gradient = isinstance(model, ClassifierAdapter) and not model.has_gradient
    if batch and lacks_gradient and method != "square":
        raise InputError(
            f"method={method!r} needs gradients, and the model's are zero or undefined for x. "
            "Remove detach, no_grad or rounding from its forward pass, or use method='square'."
        )
    concept_model = cast(ConceptModel, model)

    if method == "explanation":
        explanation = compute_top_k_mask(apply_in_batches(concept_model.concept_scores, x), k)
        search = run_explanation_attack(
            concept_model, explanation, batch, budget, create_generator(seed)
        )
        broken = torch.zeros_like(is_correct)
    else:
        search = ATTACKS[method](model, batch, budget, create_generator(seed))
        broken = ~is_correct

    def is_adversarial(inputs: Tensor, indices: Tensor) -> Tensor:
        if method == "explanation":
            output = concept_model.forward_with_scores(inputs, labels[indices])
            return is_explanation_changed(output, labels[indices], explanation[indices])
        return cast(Tensor, model(inputs).argmax(1) != labels[indices])

    adversarial_inputs = x.clone()
    if candidates := list(search if batch else ()):
        indices = torch.cat([candidate.rows for candidate in candidates])
        inputs = torch.cat([candidate.inputs for candidate in candidates])
        # Clipping does not remove NaN, so allow it only where the clean input has one.
        inputs = full_batch[indices].box.clip_point(inputs.where(~inputs.isnan(), x[indices]))
        is_verified = apply_in_batches(is_adversarial, inputs, indices)
        adversarial_inputs[indices[is_verified]] = inputs[is_verified]
        broken[indices[is_verified]] = True
    return AttackResult(adversarial_inputs, broken)


def validate_arguments(model: torch.nn.Module, x: Tensor, labels: Tensor, method: str) -> None:
    """Raise InputError unless `method` applies to `model`, and `x` and `labels` form a batch."""
    for name, value in (("x", x), ("labels", labels)):
        if not isinstance(value, Tensor):
            raise InputError(f"{name} must be a tensor, not {type(value).__name__}.")
    if x.ndim < 2 or not x.is_floating_point():
        raise InputError(
            f"Inputs must be floats of shape [N, ...], not {x.dtype} of shape {[*x.shape]}. "
            "Add a batch dimension, and divide pixels by 255."
        )
    if labels.device != x.device:
        raise InputError(f"labels are on {labels.device}, but x is on {x.device}.")
    if method == "explanation" and _is_half_precision(x):
        raise InputError(f"method='explanation' needs float32 or float64 inputs, not {x.dtype}.")
    if method not in (valid_methods := [*ATTACKS, "explanation"]):
        raise InputError(
            f"Unknown attack method {method!r}. Use one of {', '.join(valid_methods)}."
        )
    if isinstance(model, ConceptModel) and model.preparation.is_numeric:
        raise InputError("A regression model has no label to attack. Use bound_output.")
    if labels.shape != x.shape[:1] or labels.dtype != torch.int64:
        raise InputError(
            f"Expected {len(x)} int64 labels, one per input, "
            f"not {labels.dtype} of shape {[*labels.shape]}."
        )
    if isinstance(model, ConceptModel):
        model.check_shape(x)
    elif method in ("explanation", "exact"):
        raise InputError(
            f"method={method!r} needs concept scores, which a {type(model).__name__} lacks. "
            "Use a model from load_model."
        )
