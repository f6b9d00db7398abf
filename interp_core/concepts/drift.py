"""Whether a concept responds, in new samples, to something that it did not respond to before."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from scipy.stats import hypergeom
from torch import Tensor
from torch.nn import functional

MAX_FIRING_COUNT = 512
MIN_OLD_FIRING_COUNT = 3
NOVELTY_QUANTILE = 0.95
MIN_NOVEL_FRACTION = 0.25
MAX_P_VALUE = 1e-3

type Box = tuple[float, float, float, float]


class Responses(ABC):
    """The responses of one layer's concepts to some samples."""

    firing_fraction: ClassVar[float]
    """The strongest fraction of a concept's old responses, which defines its firing threshold."""
    strengths: Tensor
    """[N, concepts]. NaN where a concept is absent."""

    @abstractmethod
    def describe_inputs(self, concept: int, rows: Tensor) -> Tensor:
        """Return what `concept` reads where it is strongest in each of `rows`: [rows, D]."""

    @abstractmethod
    def locate_peak(self, concept: int, row: int) -> Box | None:
        """Return the region of that response, as fractions of the image. None for a table."""


@dataclass(frozen=True)
class Drift:
    novel_rows: list[int]
    """The new samples that the concept fires on and that are unlike the old, strongest first."""
    firing_count: int
    similarity: float
    """Their mean correlation with the old samples' mean input, relative to the old samples' own."""


@torch.no_grad()
def find_drift(old: Responses, new: Responses, concept: int) -> Drift | None:
    """Test whether the inputs that fire `concept` in `new` differ from those in `old`.

    An input is novel if its nearest old input is further away than `NOVELTY_QUANTILE` of the old
    inputs are from theirs. There is drift if at least `MIN_NOVEL_FRACTION` of the new inputs are
    novel, and Fisher's exact test finds that rate higher than the old one at `MAX_P_VALUE`.
    """
    threshold = old.strengths[:, concept].nanquantile(1 - old.firing_fraction)
    old_rows, new_rows = (
        (responses.strengths[:, concept] >= threshold).nonzero()[:MAX_FIRING_COUNT, 0]
        for responses in (old, new)
    )
    if len(old_rows) < MIN_OLD_FIRING_COUNT or not len(new_rows):
        return None
    old_inputs = old.describe_inputs(concept, old_rows)
    new_inputs = new.describe_inputs(concept, new_rows)
    old_distances = _compute_distances(old_inputs, old_inputs).fill_diagonal_(torch.inf).amin(1)
    limit = old_distances.quantile(NOVELTY_QUANTILE, interpolation="higher")
    is_novel = _compute_distances(new_inputs, old_inputs).amin(1) > limit
    novel_count = int(is_novel.sum())
    total_novel_count = novel_count + int((old_distances > limit).sum())
    p_value = hypergeom.sf(
        novel_count - 1, len(old_rows) + len(new_rows), total_novel_count, len(new_rows)
    )
    if novel_count < MIN_NOVEL_FRACTION * len(new_rows) or p_value > MAX_P_VALUE:
        return None
    old_units, novel_units = _standardise_rows(old_inputs), _standardise_rows(new_inputs[is_novel])
    mean = old_units.mean(0)
    similarity = (novel_units @ mean).mean() / (old_units @ mean).mean().clamp(min=1e-6)
    rows = new_rows[is_novel]
    order = new.strengths[rows, concept].argsort(descending=True, stable=True)
    return Drift(rows[order].tolist(), len(new_rows), float(similarity))


def _compute_distances(first: Tensor, second: Tensor) -> Tensor:
    """Float64 and rounding keep the distance of equal rows at 0."""
    return torch.cdist(first.double(), second.double()).round(decimals=4)


def _standardise_rows(inputs: Tensor) -> Tensor:
    return functional.normalize(inputs - inputs.mean(1, keepdim=True), dim=1)
