"""Interval bound propagation (IBP): the interval type, and one rule per layer type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from interp_core.errors import InputError
from interp_core.nn.contrast import Contrast
from interp_core.nn.input_conv import InputConv
from interp_core.nn.pooling import MaxPool
from interp_core.nn.regions import RegionPool
from interp_core.nn.standardise import Standardise

MAX_PAIRWISE_CLASS_COUNT = 48
"""Up to this count, one product over all pairs of classes is faster than one per sample."""


@dataclass(frozen=True)
class Interval:
    """A box: the set of tensors that lie element-wise between `lower` and `upper`."""

    lower: Tensor
    upper: Tensor

    @classmethod
    def from_centre_radius(cls, centre: Tensor, radius: Tensor) -> "Interval":
        return cls(centre - radius, centre + radius)

    @property
    def centre(self) -> Tensor:
        return self.lower.lerp(self.upper, 0.5)

    @property
    def radius(self) -> Tensor:
        return (self.upper - self.lower) / 2

    def clip_point(self, x: Tensor) -> Tensor:
        return x.clamp(self.lower, self.upper)


def propagate_interval(layer: nn.Module, box: Interval) -> Interval:
    """Return a box that contains layer(x) for every x in `box`.

    The rule is selected by exact type, since a subclass may override `forward`.
    Raises InputError if the layer's type or configuration has no rule.
    """
    if type(layer) not in _PROPAGATION_RULES:
        supported = ", ".join(layer_type.__name__ for layer_type in _PROPAGATION_RULES)
        raise InputError(
            f"There is no bound for a {type(layer).__name__} layer. Use one of {supported}."
        )
    return _PROPAGATION_RULES[type(layer)](layer, box)


def bound_logit_margins(head: nn.Linear, box: Interval, labels: Tensor) -> Tensor:
    """Return lower bounds [N, K] on logit[label] − logit[j], for `head` inputs in `box` [N, F].

    A difference is itself affine, with weights W[label] − W[j]. Bounding it directly is tighter
    than subtracting logit bounds, because weights common to both classes cancel.
    """
    class_count = head.out_features
    logits: Tensor = head(box.centre)
    if class_count > MAX_PAIRWISE_CLASS_COUNT:
        # A matrix product, because the gradient of indexing is summed in a nondeterministic order.
        one_hot = labels[:, None] == torch.arange(class_count, device=labels.device)
        differences = ((one_hot.to(logits) @ head.weight)[:, None] - head.weight).abs()
        radius = (differences @ box.radius[:, :, None]).squeeze(2)
    else:
        differences = (head.weight[:, None] - head.weight).abs().flatten(0, 1)
        radius = functional.linear(box.radius, differences).unflatten(1, (class_count, class_count))
        radius = radius.take_along_dim(labels[:, None, None], dim=1).squeeze(1)
    return logits.gather(1, labels[:, None]) - logits - radius


def _propagate_linear(layer: nn.Linear, box: Interval) -> Interval:
    """Wx + b lies within |W|·radius of W·centre + b."""
    return Interval.from_centre_radius(
        layer(box.centre), functional.linear(box.radius, layer.weight.abs())
    )


def _propagate_convolution(layer: nn.Conv2d, box: Interval) -> Interval:
    """As for a linear layer. Zero padding is constant, so its radius is 0."""
    if layer.padding_mode != "zeros":
        raise InputError(f"There is no bound for padding_mode={layer.padding_mode!r}. Use 'zeros'.")
    # With one input channel, a plain abs() would drop the kernels' channels-last strides.
    magnitudes = layer.weight.movedim(1, -1).abs().movedim(-1, 1)
    radius = functional.conv2d(
        box.radius,
        magnitudes,
        None,
        layer.stride,
        layer.padding,
        layer.dilation,
        layer.groups,
    )
    return Interval.from_centre_radius(layer(box.centre), radius)


def _propagate_batch_norm(layer: nn.BatchNorm1d | nn.BatchNorm2d, box: Interval) -> Interval:
    """With running statistics the layer is element-wise affine, with a slope of either sign."""
    if layer.training or not layer.track_running_stats:
        raise InputError("There is no bound for batch statistics. Call model.eval() first.")
    at_lower, at_upper = layer(box.lower), layer(box.upper)
    return Interval(at_lower.minimum(at_upper), at_lower.maximum(at_upper))


def _propagate_monotone(layer: nn.Module, box: Interval) -> Interval:
    """The layer is non-decreasing in every input, so it maps bounds to bounds.

    A table's indicators are not monotone, but categories and missing values are never perturbed.
    """
    return Interval(layer(box.lower), layer(box.upper))


def _propagate_sequential(layers: nn.Sequential, box: Interval) -> Interval:
    for layer in layers:
        box = propagate_interval(layer, box)
    return box


_PROPAGATION_RULES: dict[type[nn.Module], Callable[[Any, Interval], Interval]] = {
    nn.Conv2d: _propagate_convolution,
    InputConv: _propagate_convolution,
    nn.Linear: _propagate_linear,
    nn.BatchNorm1d: _propagate_batch_norm,
    nn.BatchNorm2d: _propagate_batch_norm,
    Standardise: _propagate_monotone,
    nn.ReLU: _propagate_monotone,
    nn.MaxPool2d: _propagate_monotone,
    MaxPool: _propagate_monotone,
    RegionPool: _propagate_monotone,
    Contrast: _propagate_monotone,
    nn.Flatten: _propagate_monotone,
    nn.Unflatten: _propagate_monotone,
    nn.Identity: _propagate_monotone,
    nn.Sequential: _propagate_sequential,
}
