"""The training loss of a prototype network."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from interp_core.bounds.interval import Interval, propagate_interval
from interp_core.config import RunConfig
from interp_core.data.dataset import Split
from interp_core.families.prototypes import losses
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.families.prototypes.prototypes import compute_squared_distances
from interp_core.model import compute_top_k_mask
from interp_core.runtime.device import use_mixed_precision
from interp_core.training.augmentation import Augmentation
from interp_core.training.gradients import Batch, StepScalar, clamp_to_unit_interval
from interp_core.training.loader import BatchLoader
from interp_core.training.loop import EXPLANATION_MARGIN, compute_generalised_cross_entropy

RAMP_FRACTION = 0.4
"""ε rises quadratically over this fraction of the steps, because early IBP bounds are loose."""


class Objective:
    """Eq. 8 of Huai et al. (2022), plus an IBP loss on the prediction."""

    def __init__(
        self,
        network: PrototypeNetwork,
        train: Split,
        config: RunConfig,
        generator: torch.Generator,
    ) -> None:
        self._network = network
        self._loader = BatchLoader(train)
        self._config = config
        self.augmentation = Augmentation(config.augmentation, network.input_shape, generator)

    def __call__(self, batch: Batch) -> Tensor:
        x = self.augmentation(self._loader[batch.rows], batch.augmentation_parameters)
        if x.ndim == 4:
            x = x.contiguous(memory_format=torch.channels_last)
        return self.compute_loss(x, self._loader.labels[batch.rows], batch.progress)

    def compute_loss(self, x: Tensor, labels: Tensor, progress: StepScalar) -> Tensor:
        """Return the scalar loss of `x` [N, ...] and `labels` [N] at `progress` in [0, 1]."""
        robustness = self._config.robustness
        clean_loss, penalty = self._compute_clean_losses(x, labels)
        if robustness.method == "none":
            return clean_loss + penalty
        ramp = clamp_to_unit_interval(progress / RAMP_FRACTION) ** 2
        robust_loss, hinge = self._compute_ibp_losses(x, labels, ramp)
        hinge = ramp * robustness.explanation * hinge
        return robust_loss.lerp(clean_loss, robustness.clean_share) + hinge + penalty

    def _compute_clean_losses(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cross-entropy, and the weighted sum of the interpretability regularisers."""
        network = self._network
        weights = self._config.prototypes
        with self._create_autocast(x):
            features = network.body(x)
        z = network.embed(features.float())
        distances = compute_squared_distances(z, network.vectors)
        same_class = network.owners == labels[:, None]
        reconstruction_loss = losses.compute_reconstruction_loss(
            network.decoder(z), network.standardise.encode_features(x), network.standardise.scale
        )
        clean_loss = losses.compute_classification_loss(
            network.log_weights - distances, same_class
        ).mean()
        penalty = (
            weights.reconstruction * reconstruction_loss
            + weights.anchoring * losses.compute_anchoring_loss(distances, same_class)
            + weights.clustering * losses.compute_clustering_loss(distances, same_class).mean()
            + weights.diversity * losses.compute_diversity_loss(network.vectors, weights.distance)
        )
        return clean_loss, penalty

    def _compute_ibp_losses(
        self, x: Tensor, labels: Tensor, ramp: StepScalar
    ) -> tuple[Tensor, Tensor]:
        """Return the worst-case cross-entropy, and the hinge loss on both top-k margins."""
        network = self._network
        config = self._config
        eps = ramp * config.robustness.eps * config.robustness.overshoot
        with self._create_autocast(x):
            box = propagate_interval(network.body, network.domain.get_perturbation_box(x, eps))
        box = Interval(box.lower.float(), box.upper.float())
        with torch.no_grad():
            distances = compute_squared_distances(network.embed(box.centre), network.vectors)
            explanation = compute_top_k_mask(network.log_weights - distances, config.evaluation.k)
        bounds = network.compute_margins_from_features(
            box, labels, explanation, config.evaluation.k
        )
        assert bounds.similarity is not None
        violations = (EXPLANATION_MARGIN - bounds.explanation.minimum(bounds.similarity)).relu()
        sample_losses = cross_entropy(-bounds.label, labels, reduction="none")
        gce_exponent = config.training.triage and ramp * config.training.triage
        return compute_generalised_cross_entropy(
            sample_losses, gce_exponent
        ), compute_generalised_cross_entropy(violations, gce_exponent)

    @staticmethod
    def _create_autocast(x: Tensor) -> torch.autocast:
        """Enable mixed precision for images only.

        A table's network is too small to benefit, and its values may differ in the third digit.
        """
        return use_mixed_precision(x.device, enabled=x.ndim == 4)
