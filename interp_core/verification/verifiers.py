"""Verifiers: algorithms that bound linear functions of a network's output over a box of inputs."""

from collections.abc import Callable
from typing import Protocol

from torch import nn

from interp_core.bounds.interval import Interval, propagate_interval

type Specification[Bounds] = Callable[[Interval], Bounds]
"""Bounds linear functions of the features, such as logit differences, over a box of features.

It is a function and not a matrix, which would need [N, classes, features] elements.
"""


class Verifier(Protocol):
    def bound_specification[Bounds](
        self, network: nn.Module, box: Interval, specification: Specification[Bounds]
    ) -> Bounds:
        """Return bounds on `specification` that hold for `network`(x) for every x in `box`."""


class IntervalVerifier:
    """Interval bound propagation (IBP)."""

    def bound_specification[Bounds](
        self, network: nn.Module, box: Interval, specification: Specification[Bounds]
    ) -> Bounds:
        return specification(propagate_interval(network, box))


DEFAULT_VERIFIER: Verifier = IntervalVerifier()
