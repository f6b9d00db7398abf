"""The training loss of a layer-wise network."""

import math

import torch
from torch import Tensor

from interp_core.bounds.interval import Interval, propagate_interval
from interp_core.config import RunConfig
from interp_core.families.layerwise import losses
from interp_core.families.layerwise.frozen import FrozenLayers
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.layerwise.regularisers import InterpretabilityRegulariser
from interp_core.families.layerwise.rejections import Rejections
from interp_core.model import compute_top_k_gap, compute_top_k_mask
from interp_core.training.adversarial import WarmStartPgd
from interp_core.training.augmentation import Augmentation
from interp_core.training.gradients import Batch, StepScalar, clamp_to_unit_interval
from interp_core.training.loader import BatchLoader
from interp_core.training.loop import (
    EXPLANATION_MARGIN,
    compute_generalised_cross_entropy,
    compute_per_sample_loss,
)

REJECTION_PENALTY_WEIGHT = 4
"""The loss weight of excess correlation with a rejected neuron."""
SELECTIVITY_IMAGE_COUNT, DUPLICATE_IMAGE_COUNT = 32, 32
"""The number of images per batch on which each penalty is estimated."""


class Objective:
    """The prediction loss, robust as configured, plus regularisers on the unaccepted neurons.

    Args:
        network: The network to train.
        loader: The training samples.
        config: The loss weights and robustness settings.
        generator: The random generator for augmentation.
        layer: The first trained layer. An index past the last layer trains only the head.
        accepted_count: The number of leading neurons of `layer` that are frozen.
        ramp_fraction: The fraction of the steps over which ε and the sparsity weight rise from 0.
            At full strength from the start, they would leave neurons dead before they learn.
        end_to_end: Whether the sparsity loss applies to every trained layer, or only to `layer`.
        rejections: Neurons that the candidates of `layer` must not correlate with.
    """

    def __init__(
        self,
        network: LayerwiseNetwork,
        loader: BatchLoader,
        config: RunConfig,
        generator: torch.Generator,
        *,
        layer: int,
        accepted_count: int = 0,
        ramp_fraction: float,
        end_to_end: bool = False,
        rejections: Rejections | None = None,
    ) -> None:
        self._rejections = rejections and rejections.to(loader.device)
        self._network = network
        self._loader = loader
        self._config = config
        self.augmentation = Augmentation(config.augmentation, network.input_shape, generator)
        self._layer = layer
        self._accepted_count = accepted_count
        self._ramp_fraction = ramp_fraction
        self._end_to_end = end_to_end
        conditioning = config.resolve_conditioning()
        self._has_cubic_ramp = conditioning.cubic_eps_ramp and not network.columns
        self._regularisers = {
            index: InterpretabilityRegulariser(config.layers[index], geometry, loader)
            for index, geometry in enumerate(network.architecture.compute_geometry())
            if index >= layer
            and (
                config.layers[index].coherence
                or config.layers[index].simplicity
                or (conditioning.dead_neuron_penalty and not network.columns)
            )
        }
        self._eps = config.robustness.eps * config.robustness.overshoot
        ibp_eps = self._eps if config.robustness.method == "certified" else 0.0
        self._frozen_layers = FrozenLayers(
            network, layer, loader, ibp_eps, inputs_repeat=self.augmentation.is_identity
        )
        # If the frozen layers' output is cached, only the regularisers need raw inputs.
        regulariser_image_count = max(
            (regulariser.image_count for regulariser in self._regularisers.values()), default=0
        )
        self._input_slice = slice(
            regulariser_image_count if self._frozen_layers.is_cached else None
        )
        self._target_scale = float(network.target_scale) if network.preparation.is_numeric else 1
        self.state: list[Tensor] = []
        """The tensors that a call mutates, which a checkpoint must include."""
        if config.robustness.method == "adversarial":
            self._adversary = WarmStartPgd(network, loader, config.robustness.attack_steps)
            self.state.append(self._adversary.perturbations)

    def __call__(self, batch: Batch) -> Tensor:
        robustness = self._config.robustness
        rows = batch.rows
        ramp = self._compute_ramp(batch.progress)
        inputs = self.augmentation(
            self._loader[rows[self._input_slice]], batch.augmentation_parameters
        )
        clean, box = self._frozen_layers.get_batch(rows, inputs, ramp)
        labels = self._loader.labels[rows]
        # If the robust loss has the larger weight, a quarter of the batch estimates the clean loss.
        is_robust_dominant = robustness.method != "none" and robustness.clean_share <= 0.5
        is_subsampled = is_robust_dominant and inputs.ndim == 4
        clean_count = max(2, math.ceil(len(rows) / 4)) if is_subsampled else len(rows)
        features, penalty = self._compute_features_and_penalty(
            clean[:clean_count], inputs[:clean_count], ramp, batch.progress
        )
        clean_loss = self._compute_prediction_loss(
            self._network.apply_head(features), labels[:clean_count], ramp
        )
        if robustness.method == "none":
            return clean_loss + penalty
        if robustness.method == "certified":
            robust_loss = self._compute_ibp_loss(box, labels, ramp)
        else:
            adversarial_inputs = self._adversary.generate_examples(rows, ramp * self._eps)
            robust_loss = self._compute_prediction_loss(
                self._network(adversarial_inputs), labels, ramp
            )
        return robust_loss.lerp(clean_loss, robustness.clean_share) + penalty

    def _compute_ramp(self, progress: StepScalar) -> StepScalar:
        """The ramp is cubic on photographs, where loose early bounds would leave neurons dead."""
        ramp = clamp_to_unit_interval(progress / self._ramp_fraction) if self._ramp_fraction else 1
        return ramp**3 if self._has_cubic_ramp else ramp

    def _compute_prediction_loss(self, outputs: Tensor, labels: Tensor, ramp: StepScalar) -> Tensor:
        sample_losses = compute_per_sample_loss(outputs, labels)
        if self._target_scale != 1:
            sample_losses = sample_losses / self._target_scale**2
        return compute_generalised_cross_entropy(sample_losses, self._compute_gce_exponent(ramp))

    def _compute_gce_exponent(self, ramp: StepScalar) -> StepScalar:
        """Return q of the generalised cross-entropy (GCE)."""
        return self._config.training.triage and ramp * self._config.training.triage

    def _compute_features_and_penalty(
        self, x: Tensor, inputs: Tensor, ramp: StepScalar, progress: StepScalar
    ) -> tuple[Tensor, Tensor]:
        """Run the trained layers on `x`. Return their output and the weighted regularisers' sum."""
        loss_weights = self._config.training
        penalty = x.new_zeros(())
        for layer in range(self._layer, len(self._network.layers)):
            conv, pool, relu = self._network.get_block(layer)
            frozen_count = self._accepted_count if layer == self._layer else 0
            kernels = self._network.get_conv(layer).weight
            if frozen_count == len(kernels):
                x = relu(pool(conv(x)))
                continue
            if layer == self._layer and self._rejections:
                subsample = x[:32]
                responses = conv(x[:32])[:, frozen_count:].relu()
                excess = self._rejections.compute_excess_correlation(
                    self._network.get_conv(layer), subsample, responses
                )
                penalty = penalty + REJECTION_PENALTY_WEIGHT * excess.mean()
            preactivations = conv(x)
            if regulariser := self._regularisers.get(layer):
                # A slice's gradient is as large as the batch, so a small sample is recomputed.
                is_small_sample = 8 * regulariser.image_count < len(x)
                sampled = conv(x[: regulariser.image_count]) if is_small_sample else preactivations
                sampled = _slice_maps(sampled, regulariser.image_count, frozen_count)
                interpretability_penalty = regulariser.compute_penalty(
                    kernels[frozen_count:] if frozen_count else kernels,
                    sampled,
                    inputs[: regulariser.image_count],
                    progress,
                )
                penalty = penalty + loss_weights.clarity * interpretability_penalty
            penalty = penalty + self._compute_distinctness_penalty(
                layer, preactivations, frozen_count
            )
            x = relu(pool(preactivations))
            if loss_weights.sparsity and (layer == self._layer or self._end_to_end):
                penalty = penalty + ramp * loss_weights.sparsity * losses.compute_sparsity_loss(
                    _slice_maps(x, len(x), frozen_count)
                )
            if layer == self._layer and loss_weights.correlation:
                penalty = penalty + loss_weights.correlation * losses.compute_correlation_loss(
                    x, frozen_count
                )
        return x, penalty

    def _compute_distinctness_penalty(
        self, layer: int, preactivations: Tensor, frozen_count: int
    ) -> Tensor | float:
        """Return the hinges on neurons of `layer` that fire too often, or duplicate another."""
        layer_config = self._config.layers[layer]
        penalty: Tensor | float = 0
        if layer_config.selectivity:
            candidates = _slice_maps(preactivations, SELECTIVITY_IMAGE_COUNT, frozen_count)
            penalty = losses.compute_selectivity_loss(candidates, layer_config.selectivity)
        if layer_config.is_anchored and (layer == self._layer or self._end_to_end):
            responses = _slice_maps(preactivations, DUPLICATE_IMAGE_COUNT, 0).relu()
            is_used = self._network.get_used_neurons(layer)
            penalty = penalty + losses.compute_duplicate_loss(responses * is_used[:, None, None])
        return penalty

    def _compute_ibp_loss(self, box: Interval, labels: Tensor, ramp: StepScalar) -> Tensor:
        """Return the loss of the worst-case outputs over `box`, plus the top-k margin's hinge."""
        network = self._network
        explanation_weight = self._config.robustness.explanation
        box = propagate_interval(network.layers[self._layer :], box)
        if network.preparation.is_numeric:
            bounds = network.compute_output_bounds(box)
            worst_outputs = bounds.upper.where(bounds.centre > labels[:, None], bounds.lower)
        else:
            worst_outputs = -network.compute_label_margins(box, labels)
        loss = self._compute_prediction_loss(worst_outputs, labels, ramp)
        if explanation_weight and self._layer >= len(self._network.layers) - 1:
            scores = network.compute_score_bounds(box, labels)
            margin = compute_top_k_gap(
                scores, compute_top_k_mask(scores.centre, self._config.evaluation.k)
            )
            violations = (EXPLANATION_MARGIN - margin / self._target_scale).relu()
            hinge = compute_generalised_cross_entropy(violations, self._compute_gce_exponent(ramp))
            loss = loss + ramp * explanation_weight * hinge
        return loss


def _slice_maps(maps: Tensor, image_count: int, first_neuron: int) -> Tensor:
    """Return maps[:image_count, first_neuron:] with a channels-last gradient and no no-op slice."""
    maps = maps.movedim(1, -1)
    maps = maps[:image_count] if image_count < len(maps) else maps
    return (maps[..., first_neuron:] if first_neuron else maps).movedim(-1, 1)
