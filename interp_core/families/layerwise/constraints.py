"""The constraints that a layer-wise network's weights meet after every training step."""

from collections.abc import Callable

import torch
from torch import Tensor

from interp_core.config import RunConfig
from interp_core.families.layerwise.anchors import ClusterAnchors
from interp_core.families.layerwise.input_pruning import prune_inputs_by_magnitude
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.layerwise.rejections import Rejections
from interp_core.families.layerwise.ridge_filters import RidgeFilters
from interp_core.nn.rule_head import RuleHead
from interp_core.training.gradients import StepScalar
from interp_core.training.rule_pruning import RulePruner


class Constraints:
    """The head's constraint, and those that `constrain_layer` adds.

    A dense head is centred. A rule head is kept non-negative, and pruned if `is_head_final`.
    Under a layer that will be replaced, a rule head keeps all its terms.
    """

    def __init__(
        self,
        network: LayerwiseNetwork,
        config: RunConfig,
        *,
        is_head_final: bool,
        frozen_count: int = 0,
    ) -> None:
        self._network, self._config = network, config
        self._projections: list[Callable[[StepScalar], object]] = []
        self._pruner = None
        self.state: list[Tensor] = []
        """The tensors that `apply` modifies, apart from the weights."""
        head = network.head
        self.sparse_parameters = [head.weight] if isinstance(head, RuleHead) else []
        if not isinstance(head, RuleHead):
            self._projections.append(lambda _: network.centre_head())
        elif not is_head_final:
            self._projections.append(lambda _: head.weight.clamp_(min=0))
        else:
            self._pruner = RulePruner(
                head,
                max_terms=config.rules.terms,
                max_concepts=config.layers[-1].neurons,
                protected_count=frozen_count,
            )
            self._projections.append(self._pruner.step)
            self.state = self._pruner.state

    def anchor_layers(
        self,
        layer: int,
        images: Tensor,
        generator: torch.Generator,
        *,
        frozen_count: int = 0,
        rejections: Rejections | None = None,
        end_to_end: bool = False,
    ) -> None:
        """Restart each layer from `layer` on that sets `anchor` from clusters of `images`' patches.

        Only `layer` is held near its clusters, unless `end_to_end`: the later ones are restarted
        again in their own rounds. `frozen_count` and `rejections` apply to `layer`.
        """
        network = self._network
        for index, layer_config in list(enumerate(self._config.layers))[layer:]:
            kept_count = frozen_count if index == layer else 0
            width = network.get_conv(index).out_channels
            if not layer_config.is_anchored or kept_count == width:
                continue
            anchors = ClusterAnchors(
                network,
                index,
                images,
                generator,
                min_cosine=layer_config.anchor,
                frozen_count=kept_count,
                rejections=rejections if index == layer else None,
            )
            if index == layer or end_to_end:
                self._projections.append(anchors.project_weights)
            if index == len(network.layers) - 1:
                network.head.weight.detach().unflatten(1, (width, -1))[:, kept_count:] = 0

    def constrain_layer(self, layer: int, *, frozen_count: int, round_index: int) -> None:
        """Add the `lines` and `inputs` of `layer`, and freeze its first `frozen_count` neurons."""
        layer_config, conv = self._config.layers[layer], self._network.get_conv(layer)
        frozen_values = [
            (parameter, parameter[:frozen_count].detach().clone())
            for parameter in conv.parameters()
        ]
        if layer_config.lines:
            ridge_filters = RidgeFilters(
                conv,
                target_count=layer_config.lines,
                frozen_count=frozen_count,
                round_index=round_index,
            )
            self._projections.append(lambda _: ridge_filters.project_weights())
        if layer_config.inputs:
            self._projections.append(
                lambda progress: prune_inputs_by_magnitude(
                    conv.weight, layer_config.inputs, progress
                )
            )

        # Masking the gradient is insufficient: weight decay and momentum also change weights.
        def restore_frozen_values(_: StepScalar) -> None:
            for parameter, original in frozen_values:
                parameter[:frozen_count] = original

        self._projections.append(restore_frozen_values)

    @torch.no_grad()
    def apply(self, progress: StepScalar) -> None:
        """Project the weights onto every constraint, at `progress` from 0 to 1."""
        for projection in self._projections:
            projection(progress)

    def finish(self) -> None:
        """Enforce a rule head's final limits, which a very short training does not reach."""
        if self._pruner:
            self._pruner.prune()
