"""An adapter that presents a user's module to the attacks as a deterministic map to logits."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from interp_core.attacks.base import compute_margin_loss
from interp_core.domain import IMAGE_DOMAIN, Domain
from interp_core.errors import InputError
from interp_core.runtime.device import apply_in_batches, choose_batch_size

PROBE_SAMPLE_COUNT = 32
"""The number of inputs on which determinism and differentiability are tested."""
PROBE_TOLERANCE = 1e-3
"""The permitted difference between two outputs for one input, relative to the largest output."""
PROBABILITY_SUM_TOLERANCE = 0.01
"""Above the rounding error of a softmax in bfloat16."""


@contextmanager
def use_eval_mode(model: object) -> Iterator[None]:
    """Put all submodules of `model` in eval mode, and restore each one's own mode on exit."""
    modules = model.modules() if isinstance(model, nn.Module) else ()
    training_modules = [module for module in modules if module.training]
    for module in training_modules:
        module.training = False
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True


class ClassifierAdapter(nn.Module):
    """Maps inputs [N, ...] to logits [N, K] with K ≥ 2, in at least float32.

    The wrapped model may return logits, log-probabilities, softmax probabilities or a single logit
    (positive for class 1), directly or as the attribute or key `logits`.
    """

    def __init__(self, model: nn.Module, x: Tensor) -> None:
        """Infer the output format of `model` from the non-empty clean inputs `x` [N, ...].

        Raises InputError if an attack on `model` would overstate its robustness.
        """
        super().__init__()
        self.model = model
        self.domain: Domain = getattr(model, "domain", IMAGE_DOMAIN)
        self._input_dtype = x.dtype
        with use_eval_mode(model), torch.inference_mode(False), torch.no_grad():
            try:
                outputs = apply_in_batches(self._compute_outputs, x)
            except (RuntimeError, TypeError, IndexError, ValueError) as error:
                if isinstance(error, (InputError, torch.OutOfMemoryError)):
                    raise
                raise InputError(
                    f"The model fails on inputs of shape {[*x.shape]} and {x.dtype} on "
                    f"{x.device}: {error}"
                ) from error
            self._returns_probabilities = _detect_probabilities(outputs)
            probe = x[: min(PROBE_SAMPLE_COUNT, choose_batch_size(x))]
            self._require_determinism(probe, outputs.abs().max())
            self.has_gradient = self._has_nonzero_gradient(probe)

    def forward(self, x: Tensor) -> Tensor:
        outputs = self._compute_outputs(x)
        min_probability = torch.finfo(outputs.dtype).tiny
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        if self._returns_probabilities:
            return outputs.clamp(min=min_probability).log()
        return nn.functional.pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs

    def _compute_outputs(self, x: Tensor) -> Tensor:
        # A copy, because the model may modify its input in place.
        output: Any = self.model(x.to(self._input_dtype, copy=True))
        if isinstance(output, Mapping):
            output = output.get("logits", output)
        output = getattr(output, "logits", output)
        if isinstance(output, (tuple, list)) and len(output) == 1:
            (output,) = output
        if not isinstance(output, Tensor) or not output.is_floating_point():
            kind = output.dtype if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"The model returns {kind}, not a float tensor. Wrap it to return logits [N, K]."
            )
        # A model that ends in squeeze() drops the batch dimension of a single input.
        has_batch_dimension = output.shape[:1] == x.shape[:1]
        sample_shape = output.shape[1:] if has_batch_dimension else output.shape
        if not (has_batch_dimension or len(x) == 1) or sum(size > 1 for size in sample_shape) > 1:
            raise InputError(
                f"The model returns shape {[*output.shape]} for {len(x)} inputs. "
                "Wrap it to return logits [N, K]."
            )
        return output.reshape(len(x), -1)

    def _require_determinism(self, probe: Tensor, output_scale: Tensor) -> None:
        """Compare the first input's output in two batches of equal size."""
        first, second = (
            self._compute_outputs(batch)[0] for batch in (probe, probe[:1].expand_as(probe))
        )
        if not (first - second).abs().max() <= PROBE_TOLERANCE * output_scale:
            raise InputError(
                "In eval mode, the model's output for an input is random or depends on the rest of "
                "the batch. Disable its dropout or noise, and give batch norm running statistics."
            )

    @torch.enable_grad()
    def _has_nonzero_gradient(self, probe: Tensor) -> bool:
        inputs = probe.detach().clone().requires_grad_()
        try:
            logits = self(inputs)
            loss = compute_margin_loss(logits, logits.argmax(1)).sum()
            (gradient,) = torch.autograd.grad(loss, inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # the graph is cut, or an operation has no derivative
            return False
        return bool(gradient.nan_to_num().any())


def _detect_probabilities(outputs: Tensor) -> bool:
    """Return whether `outputs` [N, K] are a softmax. Raises InputError if they hide the margin."""
    if not outputs.isfinite().all():
        raise InputError("The model returns NaN or infinity for x. Make it return finite logits.")
    if outputs.min() < 0 or outputs.max() > 1:
        return False
    if outputs.shape[1] == 1:
        raise InputError(
            "The model's single output lies in [0, 1] for all of x, so it may be a probability. "
            "Remove the final sigmoid, or return two logits [N, 2]."
        )
    is_softmax = bool(((outputs.double().sum(1) - 1).abs() < PROBABILITY_SUM_TOLERANCE).all())
    is_saturated = outputs < torch.finfo(outputs.dtype).tiny if is_softmax else outputs == 1
    if is_saturated.any():
        raise InputError(
            "The model returns probabilities that are saturated at 0 or 1, where no attack can "
            "make progress. Remove the final softmax or sigmoid, and return logits."
        )
    return is_softmax
