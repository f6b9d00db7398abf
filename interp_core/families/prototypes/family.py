"""The prototype family's entry in the registry."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from interp_core.config import MAX_PROTOTYPES, RunConfig
from interp_core.data.modality import IMAGE, TABLE, get_modality, require_modality
from interp_core.data.schema import InputSchema
from interp_core.errors import InputError
from interp_core.families.base import DatasetSummary, Family
from interp_core.families.image_config import derive_image_values, has_image_settings

if TYPE_CHECKING:
    import torch

    from interp_core.data.dataset import Dataset
    from interp_core.model import ConceptModel


class PrototypeFamily(Family):
    display_name = "prototype"
    concept_noun = "prototype"
    steps_module = "tasks.steps.train_prototypes"
    explainer = (
        "prototypes",
        "interp_core.inference.prototype_similarity:compute_prototype_similarities",
    )
    default_reviewer = "none"
    baseline_names = ("baseline",)

    def validate_config(self, config: RunConfig) -> None:
        if config.backbone.name:
            raise ValueError(f"backbone.name={config.backbone.name} needs family: layerwise")
        if config.model_dump(include={"contrast", "rules"}, exclude_defaults=True):
            raise ValueError("contrast.* and rules.* need family: layerwise")
        if config.robustness.method == "adversarial":
            raise ValueError("robustness.method must be certified or none for prototypes")
        if config.robustness.method == "certified" and config.prototypes.batch_norm:
            raise ValueError("prototypes.batch_norm needs robustness.method: none")

    def check_compatibility(self, config: RunConfig, data: InputSchema) -> None:
        if config.layers or has_image_settings(config):
            require_modality(data, IMAGE, preset_suffix="-prototypes")
        elif config.auto:
            require_modality(data, TABLE, preset_suffix="-prototypes")
        if data.preparation.is_numeric:
            raise InputError(
                f"The target {data.classes[0]!r} is numeric, but family=prototypes supports only "
                f"classification. Use the preset {get_modality(data).preset_name}, "
                "or pass --task classification."
            )

    def check_architecture(self, config: RunConfig, data: InputSchema) -> None:
        from interp_core.families.prototypes.architecture import PrototypeArchitecture

        PrototypeArchitecture.from_config(config, data)

    def build_network(self, architecture: Mapping[str, Any]) -> "ConceptModel":
        from interp_core.families.prototypes.architecture import PrototypeArchitecture
        from interp_core.families.prototypes.network import PrototypeNetwork

        return PrototypeNetwork(PrototypeArchitecture.model_validate(architecture))

    def create_reference_network(
        self, config: RunConfig, data: "Dataset", generator: "torch.Generator"
    ) -> "tuple[torch.nn.Module, float]":
        """A linear layer replaces the prototypes."""
        from torch import nn

        from interp_core.families.prototypes.train import create_initial_network

        encoder = create_initial_network(config, data)
        head = nn.Linear(config.prototypes.latent, len(data.classes))
        nn.init.uniform_(head.weight, -0.1, 0.1, generator)
        nn.init.zeros_(head.bias)
        return nn.Sequential(encoder.body, encoder.embed, head), config.training.epochs

    def derive_auto_values(self, config: RunConfig, data: DatasetSummary) -> dict[str, Any]:
        values: dict[str, Any] = {
            "prototypes.most": min(MAX_PROTOTYPES, max(200, 2 * len(data.classes))),
            "prototypes.latent": min(128, max(config.prototypes.latent, len(data.classes))),
        }
        if get_modality(data) is IMAGE:
            values |= derive_image_values(config, data, min_stride=2)
        return values

    def describe_round(self, layer_index: int, round_index: int) -> str:
        return (
            f"Find new prototypes, round {round_index + 1}" if round_index else "Train prototypes"
        )
