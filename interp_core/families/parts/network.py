"""A frozen backbone, part concepts and a rule head."""

import torch
from torch import Tensor, nn

from interp_core.bounds.interval import Interval
from interp_core.config import BackboneConfig, ConfigSection
from interp_core.data.schema import PreprocessingSpec
from interp_core.errors import InputError
from interp_core.families.parts.concepts import (
    Parts,
    compute_cosines,
    compute_scores,
    normalise_patches,
)
from interp_core.model import ConceptModel, MarginBounds, ModelOutput
from interp_core.nn.patch_backbone import PatchBackbone
from interp_core.nn.rule_head import RuleHead

DISABLED_THRESHOLD = 100
"""Far above any cosine, so that the activation rounds to 0."""


class PartsArchitecture(ConfigSection):
    input_shape: tuple[int, ...]
    classes: tuple[str, ...]
    preparation: PreprocessingSpec = PreprocessingSpec()
    backbone: BackboneConfig
    concept_count: int


class PartsNetwork(ConceptModel):
    """A logit is a bias plus a few non-negative terms, one for each part in the class's rule."""

    family = "parts"
    has_bounds = False
    architecture: PartsArchitecture
    token_mean: Tensor

    def __init__(self, architecture: PartsArchitecture, *, pretrained: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.classes = architecture.classes
        self.input_shape = architecture.input_shape
        self.preparation = architecture.preparation
        self.backbone = PatchBackbone(
            architecture.backbone, architecture.input_shape[1:], pretrained=pretrained
        )
        concept_count = architecture.concept_count
        self.register_buffer("token_mean", torch.zeros(self.backbone.feature_count))
        self.directions = nn.Parameter(torch.zeros(concept_count, self.backbone.feature_count))
        self.thresholds = nn.Parameter(torch.zeros(concept_count))
        self.head = RuleHead(concept_count, len(self.classes))

    @property
    def parts(self) -> Parts:
        return Parts(self.directions, self.thresholds)

    def compute_cosines(self, x: Tensor) -> Tensor:
        """Return each concept's cosine at each position of `backbone.grid`: [N, concepts, P]."""
        patches = normalise_patches(self.backbone(x), self.token_mean)
        return compute_cosines(patches, self.directions)

    def compute_features(self, x: Tensor) -> Tensor:
        """Return the concepts' activations [N, concepts] for raw images `x`."""
        return self.parts.compute_activations(compute_scores(self.compute_cosines(x)))

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.compute_features(x))
        return logits

    def forward_with_scores(self, x: Tensor, labels: Tensor | None = None) -> ModelOutput:
        scores = compute_scores(self.compute_cosines(x))
        activations = self.parts.compute_activations(scores)
        logits = self.head(activations)
        terms = self.head.compute_terms(activations, logits.argmax(1) if labels is None else labels)
        # Activations saturate, so the familiarity test reads the scores.
        return ModelOutput(logits, terms.sum(2), features=scores)

    def forward_ablated(self, x: Tensor, ablation_mask: Tensor) -> Tensor:
        logits: Tensor = self.head(self.compute_features(x) * ~ablation_mask)
        return logits

    def disable_concept(self, layer: int, index: int) -> None:
        self.thresholds[index] = DISABLED_THRESHOLD

    def get_feature_extractor(self) -> nn.Module:
        return self.backbone

    def bound_margins(
        self, features: Interval, labels: Tensor, explanation: Tensor
    ) -> MarginBounds:
        raise InputError("There is no bound for a backbone, so this model cannot be certified.")

    def compute_all_fingerprints(self) -> list[str]:
        return self.parts.compute_fingerprints(self.backbone.compute_digest(), self.token_mean)
