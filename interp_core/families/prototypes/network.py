"""An encoder, class-specific prototypes in its latent space, and a decoder to visualise them."""

import hashlib
from typing import cast

import torch
from torch import Tensor, nn

from interp_core.bounds.interval import Interval
from interp_core.domain import IMAGE_DOMAIN, Domain
from interp_core.families.prototypes.architecture import PrototypeArchitecture
from interp_core.families.prototypes.autoencoder import Decoder, build_encoder_body
from interp_core.families.prototypes.prototypes import (
    MASKED_SCORE,
    Prototypes,
    compute_squared_distances,
)
from interp_core.model import ConceptModel, MarginBounds, ModelOutput, compute_top_k_mask
from interp_core.nn.standardise import Standardise

DISABLED_LOG_WEIGHT = -1e4
"""Low enough that no distance offsets it, and finite so that sums do not overflow."""


class PrototypeNetwork(ConceptModel):
    """A prototype's score is its log-weight minus its squared distance from the encoded input.

    The importances are the softmax of the scores, and a class's probability is the sum of its
    prototypes' importances. The prediction therefore depends on the input only via the scores.
    """

    family = "prototypes"
    architecture: PrototypeArchitecture
    owners: Tensor  # [M]: `architecture.owners` as a tensor

    def __init__(self, architecture: PrototypeArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.classes = architecture.classes
        self.input_shape = architecture.input_shape
        self.body = build_encoder_body(architecture)
        self.embed = nn.Linear(
            (architecture.feature_count, *architecture.hidden)[-1], architecture.latent
        )
        self.decoder = Decoder(architecture)
        self.columns = architecture.columns
        self.preparation = architecture.preparation
        prototype_count = len(architecture.owners)
        self.vectors = nn.Parameter(torch.randn(prototype_count, architecture.latent) / 2)
        self.log_weights = nn.Parameter(torch.zeros(prototype_count))
        self.register_buffer("owners", torch.tensor(architecture.owners), persistent=False)

    @property
    def domain(self) -> Domain:
        if not self.columns:
            return IMAGE_DOMAIN
        return Domain.of_table(self.standardise.compute_column_spans(self.decoder.span))

    @property
    def standardise(self) -> Standardise:
        return cast(Standardise, self.body[0])

    @property
    def prototypes(self) -> Prototypes:
        return Prototypes(self.vectors, self.log_weights, self.owners)

    def set_prototypes(self, prototypes: Prototypes) -> None:
        """Replace the network's prototypes with copies of `prototypes`."""
        self.vectors = nn.Parameter(prototypes.vectors.detach().clone())
        self.log_weights = nn.Parameter(prototypes.log_weights.detach().clone())
        self.owners = prototypes.class_indices.clone()
        self.architecture = self.architecture.model_copy(
            update={"owners": tuple(self.owners.tolist())}
        )

    def encode_inputs(self, x: Tensor) -> Tensor:
        """Return the latent vectors [N, latent] of raw inputs `x`."""
        z: Tensor = self.embed(self.body(x))
        return z

    def distances(self, x: Tensor) -> Tensor:
        """Return the similarity layer's squared distances [N, prototypes] for raw inputs `x`."""
        return compute_squared_distances(self.encode_inputs(x), self.vectors)

    def importances(self, x: Tensor) -> Tensor:
        """Return the softmax [N, prototypes] of the concept scores for raw inputs `x`."""
        return self.concept_scores(x).softmax(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_with_scores(x).logits

    def forward_with_scores(self, x: Tensor, labels: Tensor | None = None) -> ModelOutput:
        scores = self.log_weights - self.distances(x)
        return ModelOutput(self._aggregate_by_class(scores), scores)

    def forward_ablated(self, x: Tensor, removed: Tensor) -> Tensor:
        return self._aggregate_by_class(self.concept_scores(x).masked_fill(removed, MASKED_SCORE))

    def disable_concept(self, layer: int, index: int) -> None:
        self.log_weights[index] = DISABLED_LOG_WEIGHT

    def get_feature_extractor(self) -> nn.Module:
        return self.body

    def bound_margins(
        self, features: Interval, labels: Tensor, explanation: Tensor
    ) -> MarginBounds:
        k = int(explanation[:1].sum()) or 1
        return self.compute_margins_from_features(features, labels, explanation, k)

    def compute_margins_from_features(
        self, features: Interval, labels: Tensor, explanation: Tensor, k: int
    ) -> MarginBounds:
        """Return lower bounds on the label, explanation and similarity margins.

        d(z, q)² − d(z, p)² is affine in z, and so in the features, with weights 2(p − q)ᵀW. Each
        pair's difference is bounded directly. With G[m, n] ≤ score m − score n for all pairs,
        logit y − logit c ≥ log Σ_{m in y} 1 / Σ_{n in c} exp(−G[m, n]), which is exact at ε = 0.

        Args:
            features: Bounds [N, F] on the input of the encoder's last layer.
            labels: The class indices [N].
            explanation: A mask [N, M] of the k most important prototypes.
            k: The number of nearest prototypes for the similarity margin.
        """
        directions = 2 * self.vectors @ self.embed.weight
        differences = (directions[:, None] - directions).abs().flatten(0, 1)
        pair_radii = (features.radius @ differences.T).unflatten(1, (len(directions),) * 2)
        similarities = -compute_squared_distances(self.embed(features.centre), self.vectors)
        similarity_margins = similarities[:, :, None] - similarities[:, None] - pair_radii
        score_margins = similarity_margins + self.log_weights[:, None] - self.log_weights

        same_class = self.owners == labels[:, None]
        class_margins = -self._aggregate_by_class(-score_margins)
        label_margins = class_margins.masked_fill(~same_class[:, :, None], MASKED_SCORE).logsumexp(
            1
        )
        # A set that is certified nearest over the box is also the nearest set at the input.
        nearest = compute_top_k_mask(similarities, k)
        return MarginBounds(
            label=label_margins.scatter(1, labels[:, None], 0),
            explanation=_compute_min_margin(score_margins, explanation),
            similarity=_compute_min_margin(similarity_margins, nearest),
        )

    def compute_all_fingerprints(self) -> list[str]:
        """Return, per prototype, a SHA-256 of its vector and class, the encoder and decoder."""
        # Defaults are excluded, so that fields added in later versions do not change the hash.
        trained_classes = self.classes[: len(self.classes) - self.architecture.added_class_count]
        trained = self.architecture.model_copy(update={"classes": trained_classes})
        architecture_json = trained.model_dump_json(
            exclude={"owners", "added_class_count"}, exclude_defaults=True
        )
        common_hash = hashlib.sha256(architecture_json.encode())
        for name, tensor in sorted(self.state_dict().items()):
            if name not in ("vectors", "log_weights"):
                common_hash.update(tensor.numpy(force=True).astype("<f4").tobytes())
        rows = torch.cat([self.vectors, self.owners[:, None]], dim=1).numpy(force=True)
        return [
            hashlib.sha256(common_hash.digest() + row.astype("<f4").tobytes()).hexdigest()
            for row in rows
        ]

    def _aggregate_by_class(self, scores: Tensor) -> Tensor:
        """Take the log-sum-exp over each class's prototypes: [..., prototypes] → [..., classes]."""
        membership = (
            self.owners[:, None] == torch.arange(len(self.classes), device=scores.device)
        ).to(scores)
        # ONNX lacks this scatter_reduce. Without pairwise bounds, the dense form is small enough.
        if torch.compiler.is_exporting():
            return scores[..., None].masked_fill(membership == 0, MASKED_SCORE).logsumexp(-2)
        indices = self.owners.expand_as(scores)
        zeros = scores.new_zeros(*scores.shape[:-1], len(self.classes))
        maxima = zeros.scatter_reduce(-1, indices, scores.detach(), "amax", include_self=False)
        return maxima + ((scores - maxima.gather(-1, indices)).exp() @ membership).log()


def _compute_min_margin(pair_margins: Tensor, mask: Tensor) -> Tensor:
    """Return the minimum [N] of pair_margins[:, m, n] over m in `mask` [N, M] and n outside it."""
    is_crossing_pair = mask[:, :, None] & ~mask[:, None]
    return pair_margins.masked_fill(~is_crossing_pair, torch.inf).amin((1, 2))
