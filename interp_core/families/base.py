"""The interface between a model family and the rest of the pipeline.

Configs are validated through it, so a `Family` subclass imports torch only inside its methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from interp_core.config import ReviewerName, RunConfig
from interp_core.data.ingestion_report import DatasetStatistics
from interp_core.data.schema import InputSchema
from interp_core.errors import InputError
from interp_core.registry import create_family

if TYPE_CHECKING:
    import torch

    from interp_core.data.dataset import Dataset
    from interp_core.model import ConceptModel


class DatasetSummary(InputSchema, Protocol):
    @property
    def train(self) -> int: ...
    @property
    def survey(self) -> DatasetStatistics: ...


class Family(ABC):
    """Everything that differs between kinds of model. Register a subclass in `FAMILIES`."""

    display_name: ClassVar[str]
    concept_noun: ClassVar[str]
    """What one card shows, such as "neuron"."""
    steps_module: ClassVar[str]
    """The module with `train_round(run, step)`, which returns a network and its cards, and
    `finish_model(run, step)`. It may replace the shared `train_reference` and `store_concepts`."""
    explainer: ClassVar[tuple[str, str] | None] = None
    """A key of an explanation, and the import path of `(model, x, names_by_layer) → value`."""
    default_reviewer: ClassVar[ReviewerName] = "label-studio"
    baseline_names: ClassVar[tuple[Literal["baseline", "sparse"], ...]] = ()
    """The comparison models that `finish_model` trains for `evaluation.baselines`."""
    closes_when_all_accepted: ClassVar[bool] = False
    """Whether a round proposes a whole model, so that only a rejection calls for another."""
    caches_features: ClassVar[bool] = False
    """Whether the backbone's features are computed and stored before the other steps."""

    @abstractmethod
    def validate_config(self, config: RunConfig) -> None:
        """Raise ValueError if the family does not support a setting of `config`."""

    @abstractmethod
    def check_compatibility(self, config: RunConfig, data: InputSchema) -> None:
        """Raise InputError if `config` is for another modality or task than `data`."""

    @abstractmethod
    def check_architecture(self, config: RunConfig, data: InputSchema) -> None:
        """Raise InputError if the network of the resolved `config` does not fit `data`."""

    @abstractmethod
    def build_network(self, architecture: Mapping[str, Any]) -> "ConceptModel":
        """Build an untrained network from the `architecture` of a model.json."""

    def create_reference_network(
        self, config: RunConfig, data: "Dataset", generator: "torch.Generator"
    ) -> "tuple[torch.nn.Module, float]":
        """Return an untrained, unconstrained network of the same size, and its epoch count."""
        raise InputError(f"family={config.family} has no reference network. Set compare=false.")

    def derive_auto_values(self, config: RunConfig, data: DatasetSummary) -> dict[str, Any]:
        """Return the family's values for `auto: true`, by dotted config key."""
        return {}

    def list_layer_widths(self, config: RunConfig) -> tuple[int | None, ...]:
        """Return the maximum number of concepts in each reviewed layer.

        A layer of width None keeps every accepted concept, has no card budget, and closes as soon
        as a model can be built.
        """
        return (None,)

    def describe_round(self, layer_index: int, round_index: int) -> str:
        """Return the title of a training step, given zero-based indices."""
        return f"Train {self.concept_noun}s, round {round_index + 1}"

    def has_bounds(self, config: RunConfig) -> bool:
        """Return whether the model can be certified."""
        return True

    def supports_pool(self, config: RunConfig, data: InputSchema) -> bool:
        """Return whether the concepts can be stored as detectors in the concept pool."""
        return False


def get_family(name: str) -> Family:
    """Return the family registered as `name`. Raise ValueError if there is none."""
    family: Family = create_family(name)
    return family
