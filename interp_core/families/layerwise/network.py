"""Convolution blocks under a dense or rule head. A neuron is one output channel of a block."""

import hashlib
import math
from collections.abc import Callable
from copy import deepcopy
from typing import cast

import torch
from torch import Tensor, nn

from interp_core.bounds.interval import Interval, bound_logit_margins, propagate_interval
from interp_core.domain import IMAGE_DOMAIN, Domain
from interp_core.families.layerwise.architecture import Architecture
from interp_core.model import ConceptModel, MarginBounds, ModelOutput, compute_top_k_gap
from interp_core.nn.backbone import Backbone
from interp_core.nn.contrast import Contrast
from interp_core.nn.input_conv import InputConv
from interp_core.nn.pooling import MaxPool
from interp_core.nn.regions import RegionPool
from interp_core.nn.rule_head import RuleHead
from interp_core.nn.standardise import Standardise
from interp_core.runtime.device import apply_in_batches


class LayerwiseNetwork(ConceptModel):
    """A logit is a bias plus one term per last-layer neuron. These terms are the concept scores.

    A regression model has one output, in the target's units. Its terms can have either sign, so
    its scores are their absolute values.
    """

    family = "layerwise"
    architecture: Architecture
    spans: Tensor
    target_mean: Tensor
    target_scale: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.classes = architecture.classes
        self.input_shape = architecture.input_shape
        self.columns = architecture.columns
        self.preparation = architecture.preparation
        self.stem: nn.Module = nn.Identity()
        self.layers = nn.Sequential()
        channels = architecture.input_shape[0]
        if architecture.backbone:
            self.stem = Backbone(architecture.backbone)
            self.has_bounds = False
            channels = self.stem.channels
        if architecture.standardises:
            self.stem = nn.Sequential(Standardise(architecture))
        if architecture.contrast:
            self.stem = Contrast(architecture.contrast.low, architecture.contrast.high)
        if self.columns:
            channels = len(self.preparation.list_features(self.columns))
            self.stem = nn.Sequential(Standardise(architecture), nn.Unflatten(1, (channels, 1, 1)))
            self.register_buffer("spans", torch.ones(len(self.columns)))
        if self.preparation.is_numeric:
            self.register_buffer("target_mean", torch.zeros(1))
            self.register_buffer("target_scale", torch.ones(1))
        for layer in architecture.layers:
            conv_class = nn.Conv2d if self.layers or self.columns else InputConv
            conv = conv_class(channels, layer.neurons, layer.kernel, layer.stride, layer.padding)
            pool = MaxPool(layer.pool) if layer.pool > 1 else nn.Identity()
            # Max-pooling and ReLU commute, and pooling first gives the ReLU a smaller input.
            self.layers.append(nn.Sequential(conv, pool, nn.ReLU()))
            channels = layer.neurons
        geometry = architecture.compute_geometry()[-1]
        self.head: nn.Linear
        if architecture.has_rule_head:
            self.get_block(-1)[1] = regions = RegionPool(geometry.grid)
            self.head = RuleHead(channels, len(self.classes), regions.names)
        else:
            self.head = nn.Linear(channels * math.prod(geometry.pooled_size), len(self.classes))
        self.layers.to(memory_format=torch.channels_last)

    @property
    def domain(self) -> Domain:
        return Domain.of_table(self.spans) if self.columns else IMAGE_DOMAIN

    @property
    def standardise(self) -> Standardise:
        """The stem's standardisation module. Raises AttributeError if the stem has none."""
        return cast(Standardise, self.get_submodule("stem.0"))

    def get_prefix(self, layer: int) -> nn.Sequential:
        """Return the modules that map raw inputs to the input of `layer`."""
        return nn.Sequential(self.stem, *self.layers.children())[: layer + 1]

    def compute_features(self, x: Tensor) -> Tensor:
        """Return the last layer's output [N, neurons, h, w] for raw inputs `x`."""
        features: Tensor = self.layers(self.stem(x))
        return features

    def apply_head(self, features: Tensor) -> Tensor:
        """Map `features` [N, neurons, h, w] to logits [N, classes], or to predictions [N, 1]."""
        # Permuting the weights to channels-last is cheaper than permuting the larger features.
        weights = self.head.weight.view(-1, *features.shape[1:]).movedim(1, -1).flatten(1)
        logits = nn.functional.linear(features.movedim(1, -1).flatten(1), weights, self.head.bias)
        if self.preparation.is_numeric:
            return logits * self.target_scale + self.target_mean
        return logits

    def forward(self, x: Tensor) -> Tensor:
        return self.apply_head(self.compute_features(x))

    def forward_with_scores(self, x: Tensor, labels: Tensor | None = None) -> ModelOutput:
        features = self.compute_features(x)
        logits = self.apply_head(features)
        weights = self._select_head_weights(
            logits.argmax(1) if labels is None else labels, features
        )
        terms = (features * weights).sum((2, 3))
        return ModelOutput(logits, terms.abs() if self.preparation.is_numeric else terms, features)

    def get_feature_extractor(self) -> nn.Module:
        return self.get_prefix(len(self.layers))

    def bound_margins(
        self, features: Interval, labels: Tensor, explanation: Tensor
    ) -> MarginBounds:
        scores = self.compute_score_bounds(features, labels)
        return MarginBounds(
            self.compute_label_margins(features, labels), compute_top_k_gap(scores, explanation)
        )

    def bound_regression(self, features: Interval) -> tuple[Interval, Interval]:
        no_labels = torch.empty(0)
        return self.compute_output_bounds(features), self.compute_score_bounds(features, no_labels)

    def disable_concept(self, layer: int, index: int) -> None:
        for parameter in self.get_conv(layer).parameters():
            parameter[index] = 0

    def build_random_concepts(
        self, x: Tensor, generator: torch.Generator
    ) -> Callable[[Tensor], Tensor]:
        """Replace the last layer's filters, in a copy. Call it without gradients."""
        network = deepcopy(self)
        conv = network.get_conv(-1)
        conv.weight.copy_(torch.randn(conv.weight.shape, generator=generator))
        preactivations = conv(self.get_prefix(len(self.layers) - 1)(x))
        cast(Tensor, conv.bias).sub_(preactivations.mean((0, 2, 3)))
        return network.compute_features

    def forward_ablated(self, x: Tensor, removed: Tensor) -> Tensor:
        return self.apply_head(self.compute_features(x) * ~removed[:, :, None, None])

    def compute_output_bounds(self, features: Interval) -> Interval:
        """Return bounds [N, 1] on a regression output, given bounds on the `features`."""
        radius = features.radius.flatten(1) @ (self.head.weight * self.target_scale).abs().T
        return Interval.from_centre_radius(self.apply_head(features.centre), radius)

    def compute_label_margins(self, features: Interval, labels: Tensor) -> Tensor:
        """Return lower bounds [N, classes] on the logit of `labels` [N] minus each logit."""
        if isinstance(self.head, RuleHead):
            return self.head.compute_margin_bounds(features.lower, features.upper, labels)
        return bound_logit_margins(self.head, propagate_interval(nn.Flatten(), features), labels)

    def compute_score_bounds(self, features: Interval, labels: Tensor) -> Interval:
        """Return bounds [N, neurons] on the concept scores for `labels` [N].

        Scores depend on disjoint features, so bounding their differences directly is no tighter.
        """
        weights = self._select_head_weights(labels, features.lower)
        radius = (features.radius * weights.abs()).sum((2, 3))
        centre = (features.centre * weights).sum((2, 3))
        if self.preparation.is_numeric:
            return Interval((centre.abs() - radius).relu(), centre.abs() + radius)
        return Interval.from_centre_radius(centre, radius)

    @torch.no_grad()
    def centre_head(self) -> None:
        """Subtract the mean over classes from the head's weights. Predictions do not change.

        Otherwise a neuron could rank first in every explanation without affecting any prediction.
        """
        if not self.preparation.is_numeric:
            self.head.weight -= self.head.weight.mean(0)

    def get_used_neurons(self, layer: int) -> Tensor:
        """Return a mask [neurons] of `layer` that is False for a neuron that is in no rule."""
        if isinstance(self.head, RuleHead) and layer == len(self.layers) - 1:
            return self.head.term_weights.detach().amax((0, 2)) > 0
        return torch.ones_like(cast(Tensor, self.get_conv(layer).bias), dtype=torch.bool)

    def get_block(self, layer: int) -> nn.Sequential:
        """Return the convolution, pooling and ReLU of `layer`."""
        return cast(nn.Sequential, self.layers[layer])

    def get_conv(self, layer: int) -> nn.Conv2d:
        return cast(nn.Conv2d, self.get_block(layer)[0])

    def compute_responses(self, layer: int, x: Tensor) -> Tensor:
        """Return the activations [N, neurons, h, w] of `layer` before pooling, for raw inputs."""
        preactivations: Tensor = self.get_conv(layer)(apply_in_batches(self.get_prefix(layer), x))
        return preactivations.relu()

    def compute_fingerprints(self, layer: int) -> list[str]:
        """Return, per neuron of `layer`, a SHA-256 of its weights, geometry and upstream layers."""
        conv = self.get_conv(layer)
        shape = self.architecture.layers[layer]
        upstream = (
            self.compute_fingerprints(layer - 1) if layer else self._compute_stem_fingerprint()
        )
        context = f"{upstream} {shape.kernel} {shape.stride} {shape.padding} {shape.pool}".encode()
        rows = torch.cat([conv.weight.flatten(1), cast(Tensor, conv.bias)[:, None]], dim=1)
        return [
            hashlib.sha256(context + row.astype("<f4").tobytes()).hexdigest()
            for row in rows.numpy(force=True)
        ]

    def compute_all_fingerprints(self) -> list[str]:
        """Return the fingerprints of all neurons, in layer order."""
        return [
            fingerprint
            for layer in range(len(self.layers))
            for fingerprint in self.compute_fingerprints(layer)
        ]

    def _compute_stem_fingerprint(self) -> list[str]:
        if not (state := self.stem.state_dict()):
            return []
        stem_fields = {"columns", "preparation", "backbone"}
        stem_json = self.architecture.model_dump_json(include=stem_fields, exclude_defaults=True)
        digest = hashlib.sha256(stem_json.encode())
        for name in sorted(state):
            digest.update(state[name].numpy(force=True).astype("<f4").tobytes())
        return [digest.hexdigest()]

    def _select_head_weights(self, labels: Tensor, features: Tensor) -> Tensor:
        """Return the head's weights for each of `labels`, broadcastable to `features`."""
        if self.preparation.is_numeric:
            return (self.head.weight * self.target_scale).view(1, *features.shape[1:])
        # A one-hot product, because the backward pass of indexing sums in nondeterministic order.
        one_hot = labels[:, None] == torch.arange(len(self.classes), device=labels.device)
        return (one_hot.to(features) @ self.head.weight).view(features.shape)
