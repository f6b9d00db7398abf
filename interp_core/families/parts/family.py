"""The parts family's entry in the registry."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from interp_core.config import RunConfig
from interp_core.data.modality import IMAGE, require_modality
from interp_core.data.schema import InputSchema
from interp_core.errors import InputError
from interp_core.families.base import DatasetSummary, Family
from interp_core.families.layerwise.family import LayerwiseFamily

if TYPE_CHECKING:
    from interp_core.model import ConceptModel

MIN_CONCEPT_COUNT = 12
MAX_CONCEPT_COUNT = 300
REGRESSION_VALUES = {
    "family": "layerwise",
    "backbone.name": "resnet18.a1_in1k",
    "backbone.stride": 16,
    "layers.0.anchor": 0,
    "rules.terms": 0,
}
"""A rule head scores classes, so a numeric target gets a dense head over a convolutional map."""


class PartsFamily(Family):
    display_name = "part-based"
    concept_noun = "part"
    steps_module = "tasks.steps.train_parts"
    explainer = ("path", "interp_core.inference.part_attribution:compute_part_attributions")
    closes_when_all_accepted = True
    caches_features = True

    def validate_config(self, config: RunConfig) -> None:
        if not (config.backbone.name and config.rules.terms and len(config.layers) == 1):
            raise ValueError(
                "family=parts needs backbone.name, rules.terms and one entry in layers"
            )
        if config.robustness.method != "none" or config.augmentation.model_dump(
            exclude_defaults=True
        ):
            raise ValueError(
                "family=parts trains on cached features, so it has no robustness.method or "
                "augmentation. Remove them, or use family: layerwise with a convolutional backbone"
            )

    def check_compatibility(self, config: RunConfig, data: InputSchema) -> None:
        require_modality(data, IMAGE)

    def check_architecture(self, config: RunConfig, data: InputSchema) -> None:
        """This downloads the backbone, so that a missing model is reported before a run exists."""
        from interp_core.nn.patch_backbone import PatchBackbone

        self.check_compatibility(config, data)
        if data.preparation.is_numeric:
            raise InputError(
                "family=parts needs classes. For a numeric target, use family: layerwise."
            )
        PatchBackbone(config.backbone, data.input_shape[1:], pretrained=True)

    def build_network(self, architecture: Mapping[str, Any]) -> "ConceptModel":
        from interp_core.families.parts.network import PartsArchitecture, PartsNetwork

        return PartsNetwork(PartsArchitecture.model_validate(architecture))

    def derive_auto_values(self, config: RunConfig, data: DatasetSummary) -> dict[str, Any]:
        if data.preparation.is_numeric:
            backbone = config.backbone.model_copy(update={"stride": 16})
            dense_config = config.model_copy(update={"backbone": backbone})
            return LayerwiseFamily().derive_auto_values(dense_config, data) | REGRESSION_VALUES
        class_count = len(data.classes)
        budget = min(2 * class_count + 6, MAX_CONCEPT_COUNT)
        return {"layers.0.neurons": max(MIN_CONCEPT_COUNT, budget, math.ceil(class_count / 2))}

    def list_layer_widths(self, config: RunConfig) -> tuple[int | None, ...]:
        return (config.layers[0].neurons,)

    def has_bounds(self, config: RunConfig) -> bool:
        return False

    def supports_pool(self, config: RunConfig, data: InputSchema) -> bool:
        return True
