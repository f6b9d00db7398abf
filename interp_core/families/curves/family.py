"""The curve family's entry in the registry."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from interp_core.config import PrototypeConfig, RulesConfig, RunConfig
from interp_core.data.modality import TABLE, require_modality
from interp_core.data.schema import InputSchema
from interp_core.errors import InputError
from interp_core.families.base import DatasetSummary, Family
from interp_core.families.image_config import has_image_settings

if TYPE_CHECKING:
    from interp_core.model import ConceptModel

MAX_CARD_COUNT = 1000
"""The layer's width. It only bounds the cards of all rounds: evidence decides the model's size."""
SHARD_SIZE = 250_000


class CurveFamily(Family):
    display_name = "column-curve"
    concept_noun = "curve"
    steps_module = "tasks.steps.train_curves"
    explainer = ("waterfall", "interp_core.inference.waterfall:compute_waterfall")
    closes_when_all_accepted = True

    def validate_config(self, config: RunConfig) -> None:
        has_network_settings = (
            config.layers
            or config.robustness.method != "none"
            or config.prototypes != PrototypeConfig()
            or config.rules != RulesConfig()
            or has_image_settings(config)
        )
        if has_network_settings:
            raise ValueError(
                "family=curves takes no layers, robustness.method, prototypes, rules or image "
                "settings. Remove them, or use the preset table-dense"
            )
        if config.curves.tolerances and not config.robustness.eps:
            raise ValueError("curves.tolerances hold at robustness.eps, so that must not be 0")

    def check_compatibility(self, config: RunConfig, data: InputSchema) -> None:
        require_modality(data, TABLE)

    def check_architecture(self, config: RunConfig, data: InputSchema) -> None:
        self.check_compatibility(config, data)
        curves = config.curves
        for key in ("forbid", "rising", "falling", "tolerances"):
            for name in getattr(curves, key):
                if name not in data.columns:
                    raise InputError(
                        f"curves.{key} names {name!r}, which is not an input column. "
                        f"Use one of {', '.join(map(repr, data.columns))}."
                    )
                if key != "forbid" and name in data.preparation.categories:
                    raise InputError(f"curves.{key} needs numbers, but {name!r} holds categories.")
        if (curves.rising or curves.falling) and len(data.classes) > 2:
            raise InputError(
                "curves.rising and curves.falling need two classes or a numeric target, but there "
                f"are {len(data.classes)} classes. For ordered numbers, use --task regression."
            )
        if set(curves.forbid) == set(data.columns):
            raise InputError("curves.forbid names every column. Leave at least one.")

    def build_network(self, architecture: Mapping[str, Any]) -> "ConceptModel":
        from interp_core.families.curves.architecture import CurveArchitecture
        from interp_core.families.curves.network import CurveNetwork

        return CurveNetwork(CurveArchitecture.model_validate(architecture))

    def derive_auto_values(self, config: RunConfig, data: DatasetSummary) -> dict[str, Any]:
        """ε is in units of each column's own spread, so it does not depend on the data."""
        eps = config.robustness.eps
        return {
            "robustness.eps": eps,
            "evaluation.eps": [eps, min(1, 2 * eps)],
            "evaluation.shard_size": SHARD_SIZE,
        }

    def list_layer_widths(self, config: RunConfig) -> tuple[int | None, ...]:
        return (MAX_CARD_COUNT,)
