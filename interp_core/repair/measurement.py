"""The effect of a forbidden concept on a model's labels and on its other concepts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from interp_core.data.dataset import Split
from interp_core.evaluation.tasks import get_task
from interp_core.model import ConceptModel
from interp_core.repair.locations import MIN_GROUP_SIZE, count_groups, to_groups
from interp_core.training.loader import iterate_split_outputs

MIN_CARRIER_RATIO = 1.5
"""A concept carries the forbidden one if that multiplies its mean activation by this much."""


@dataclass(frozen=True)
class Reliance:
    overall: float
    worst_direction: float
    """The larger of the rates for adding and for erasing. `overall` hides the rarer of the two."""


@dataclass(frozen=True)
class Probe:
    """Held-out images, whether each has a concept, and a copy in which that is reversed."""

    split: Split
    is_present: NDArray[np.bool_]
    toggled: NDArray[np.uint8] | None
    """None if the concept is not local. Images of the same class are compared instead."""
    train_labels: NDArray[Any]

    def measure_reliance(self, model: ConceptModel) -> Reliance | None:
        """Return how often toggling changes the label, or None without comparable images.

        Without `toggled`, it is the total variation distance between a class's predicted labels
        with and without the concept, averaged over classes: a lower bound on the rate of change.
        """
        predicted = self._predict_labels(model, self.split)
        if self.toggled is not None:
            toggled_split = Split(self.toggled, self.split.labels)
            is_changed = predicted != self._predict_labels(model, toggled_split)
            groups = [is_changed[self.is_present], is_changed[~self.is_present]]
            rates = [float(group.mean()) for group in groups if len(group) >= MIN_GROUP_SIZE]
            return Reliance(float(is_changed.mean()), max(rates, default=0))
        one_hot = np.eye(predicted.max() + 1)[predicted]
        if (means := self._compute_class_means(one_hot)) is None:
            return None
        distances = np.abs(means[:, 1] - means[:, 0]).sum(1) / 2
        return Reliance(float(distances.mean()), float(distances.mean()))

    def find_carriers(self, activations: NDArray[Any], toggled: NDArray[Any] | None) -> list[int]:
        """Return the columns of `activations` [N, concepts] that follow the forbidden concept.

        `toggled` holds the activations on `self.toggled`.
        """
        if toggled is not None:
            is_present = self.is_present[:, None]
            with_concept = np.where(is_present, activations, toggled).mean(0)
            without_concept = np.where(is_present, toggled, activations).mean(0)
        elif (means := self._compute_class_means(activations)) is not None:
            # One background's absence is another's presence, so both directions count.
            without_concept, with_concept = np.sort(means.mean(0), axis=0)
        else:
            return []
        return np.flatnonzero(with_concept > MIN_CARRIER_RATIO * without_concept + 1e-6).tolist()

    def _predict_labels(self, model: ConceptModel, split: Split) -> NDArray[np.int64]:
        outputs = torch.cat(list(iterate_split_outputs(model, split))).numpy(force=True)
        return to_groups(get_task(model).decode_outputs(outputs), self.train_labels)

    def _compute_class_means(self, values: NDArray[Any]) -> NDArray[Any] | None:
        """Return the mean of `values` [N, K] without and with the concept: [classes, 2, K]."""
        labels = to_groups(self.split.labels, self.train_labels)
        comparable = np.flatnonzero(count_groups(labels, self.is_present).min(1) >= MIN_GROUP_SIZE)
        means = [
            [values[(labels == label) & (self.is_present == flag)].mean(0) for flag in (0, 1)]
            for label in comparable
        ]
        return np.array(means) if means else None
