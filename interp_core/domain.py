"""The input domain: the valid range of inputs, and the scale of ε per feature."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from interp_core.bounds.interval import Interval
from interp_core.errors import InputError


@dataclass(frozen=True)
class Domain:
    """A feature may be perturbed by ε · span, and stays within [minimum, maximum]."""

    span: Tensor | float = 1.0
    minimum: float = 0.0
    maximum: float = 1.0

    @classmethod
    def of_table(cls, spans: Tensor) -> "Domain":
        """Return an unbounded domain in which ε is a fraction of `spans` [columns].

        A span is the column's training range, or 0 for a categorical column. NaN is not perturbed.
        """
        return cls(spans, -math.inf, math.inf)

    def get_perturbation_radius(self, x: Tensor, eps: Tensor | float) -> Tensor:
        """Return ε · span in the shape of `x`, before clipping. `eps` is a scalar or [N]."""
        eps_tensor = eps.to(x) if isinstance(eps, Tensor) else x.new_full((), eps)
        span = self.span.to(x) if isinstance(self.span, Tensor) else self.span
        return (eps_tensor.reshape(-1, *[1] * (x.ndim - 1)) * span).expand_as(x)

    def get_perturbation_box(self, x: Tensor, eps: Tensor | float) -> Interval:
        """Return the L∞ ball of radius `eps` around `x`, clipped to the valid range."""
        radius = self.get_perturbation_radius(x, eps)
        return Interval((x - radius).clamp(min=self.minimum), (x + radius).clamp(max=self.maximum))

    def validate_inputs(self, x: Tensor, eps: Tensor | float) -> None:
        """Raise InputError unless `x` and `eps` define a box that contains `x`."""
        if not x.is_floating_point():
            raise InputError(f"Inputs must be floats, not {x.dtype}. Divide pixels by 255.")
        is_bounded = math.isfinite(self.minimum)
        if ((x < self.minimum) | (x > self.maximum) | x.isinf() | (x.isnan() & is_bounded)).any():
            raise InputError(
                f"Inputs must be finite and lie in [{self.minimum:g}, {self.maximum:g}]. "
                "Pass raw inputs, without normalising them."
            )
        eps_tensor = torch.as_tensor(eps)
        has_valid_shape = eps_tensor.shape in ((), (len(x),))
        if not has_valid_shape or not ((eps_tensor >= 0) & eps_tensor.isfinite()).all():
            raise InputError(
                f"eps must be finite, non-negative, and a scalar or of shape [{len(x)}], not {eps}."
            )


IMAGE_DOMAIN = Domain()
