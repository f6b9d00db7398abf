"""The layer-wise family's entry in the registry."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from interp_core.config import ContrastConfig, PrototypeConfig, RulesConfig, RunConfig
from interp_core.data.modality import IMAGE, TABLE, get_modality, require_modality
from interp_core.data.schema import InputSchema
from interp_core.families.base import DatasetSummary, Family
from interp_core.families.image_config import derive_image_values, has_image_settings

if TYPE_CHECKING:
    import torch

    from interp_core.data.dataset import Dataset
    from interp_core.model import ConceptModel

BACKBONE_IMAGE_SIZE = 256


class LayerwiseFamily(Family):
    display_name = "layer-wise"
    concept_noun = "neuron"
    steps_module = "tasks.steps.train_layerwise"
    explainer = ("path", "interp_core.inference.attribution:compute_attributions")
    baseline_names = ("baseline", "sparse")

    def validate_config(self, config: RunConfig) -> None:
        if config.backbone.name and config.robustness.method == "certified":
            raise ValueError(
                f"backbone.name={config.backbone.name} needs robustness.method: none or adversarial"
            )
        if config.backbone.name and any(layer.lines for layer in config.layers):
            raise ValueError(
                "layers.*.lines needs pixel inputs. Set lines to 0, or remove backbone.name"
            )
        if config.backbone.name and config.contrast != ContrastConfig():
            raise ValueError("contrast needs pixel inputs. Remove contrast, or backbone.name")
        if not config.layers:
            raise ValueError("a layer-wise network needs at least one entry in layers")
        if any(layer.lines for layer in config.layers[1:]):
            raise ValueError("only layers.0 may set lines. Set lines to 0 in the other layers")
        if config.prototypes != PrototypeConfig():
            raise ValueError("prototypes.* needs family: prototypes")

    def check_compatibility(self, config: RunConfig, data: InputSchema) -> None:
        if has_image_settings(config):
            require_modality(data, IMAGE)
        elif config.auto and config.layers[0].inputs:
            require_modality(data, TABLE)

    def check_architecture(self, config: RunConfig, data: InputSchema) -> None:
        from interp_core.families.layerwise.architecture import Architecture

        Architecture.from_config(config, data)

    def build_network(self, architecture: Mapping[str, Any]) -> "ConceptModel":
        from interp_core.families.layerwise.architecture import Architecture
        from interp_core.families.layerwise.network import LayerwiseNetwork

        return LayerwiseNetwork(Architecture.model_validate(architecture))

    def create_reference_network(
        self, config: RunConfig, data: "Dataset", generator: "torch.Generator"
    ) -> "tuple[torch.nn.Module, float]":
        from interp_core.families.layerwise.rounds import create_initial_network

        layers = tuple(layer.model_copy(update={"spare": 0}) for layer in config.layers)
        unconstrained = config.model_copy(update={"layers": layers, "rules": RulesConfig()})
        network = create_initial_network(unconstrained, data)
        return network, config.training.epochs * max(layer.effort for layer in layers)

    def derive_auto_values(self, config: RunConfig, data: DatasetSummary) -> dict[str, Any]:
        if get_modality(data) is TABLE:
            return _derive_dense_values(data)
        if config.backbone.name:
            return _derive_backbone_values(config, data)
        last_width = min(128, max(config.layers[-1].neurons, len(data.classes)))
        last_width_key = f"layers.{len(config.layers) - 1}.neurons"
        return derive_image_values(config, data) | {last_width_key: last_width}

    def list_layer_widths(self, config: RunConfig) -> tuple[int | None, ...]:
        return tuple(layer.neurons for layer in config.layers)

    def describe_round(self, layer_index: int, round_index: int) -> str:
        return f"Train layer {layer_index + 1}, round {round_index + 1}"

    def has_bounds(self, config: RunConfig) -> bool:
        return not config.backbone.name

    def supports_pool(self, config: RunConfig, data: InputSchema) -> bool:
        """A detector maps pixels through its own layers, and is matched by class."""
        return get_modality(data) is IMAGE and not (
            config.backbone.name or data.preparation.is_numeric
        )


def _derive_dense_values(data: DatasetSummary) -> dict[str, Any]:
    feature_count = len(data.preparation.list_features(data.columns))
    neuron_count = min(feature_count + len(data.classes), data.train // 20)
    return {"layers.0.neurons": max(4, min(32, neuron_count), min(64, len(data.classes)))}


def _derive_backbone_values(config: RunConfig, data: DatasetSummary) -> dict[str, Any]:
    """Upsample small images towards the backbone's pretraining resolution."""
    zoom = min(8, 2 ** max(0, int(math.log2(BACKBONE_IMAGE_SIZE / max(data.input_shape[1:])))))
    grid = math.ceil(min(data.input_shape[1:]) * zoom / config.backbone.stride)
    return {
        "backbone.zoom": zoom,
        "layers.0.neurons": min(128, max(config.layers[0].neurons, len(data.classes))),
        "layers.0.pool": max(1, grid // 3),
    }
