"""A complete model family in one module: one concept per class, which is its mean image."""

import hashlib

import torch
from torch import nn

from interp_core.bounds.interval import Interval, bound_logit_margins
from interp_core.config import ConfigSection
from interp_core.data.modality import IMAGE, require_modality
from interp_core.families.base import Family
from interp_core.families.serialization import serialise_model
from interp_core.model import ConceptModel, MarginBounds, ModelOutput, compute_top_k_gap
from review.drawing import encode_png, to_pil_image
from review.reviewer import get_card_file_name
from review.verdicts import Card
from tasks.datasets.storage import load_run_data
from tasks.runs.model_io import build_model_record, compute_split_accuracy, load_round_network
from tasks.runs.records import RoundRecord
from tasks.runs.review_state import load_accepted_concepts


class CentroidArchitecture(ConfigSection):
    input_shape: tuple[int, ...]
    classes: tuple[str, ...]


class CentroidNetwork(ConceptModel):
    family = "centroids"

    def __init__(self, architecture):
        super().__init__()
        self.architecture = architecture
        self.input_shape = architecture.input_shape
        self.classes = architecture.classes
        self.linear = nn.Linear(torch.Size(self.input_shape).numel(), len(self.classes))

    def forward(self, x):
        return self.linear(x.flatten(1))

    def forward_with_scores(self, x, labels=None):
        logits = self(x)
        return ModelOutput(logits, logits.clone())

    def forward_ablated(self, x, ablation_mask):
        return self(x).masked_fill(ablation_mask, -1e4)

    def disable_concept(self, layer, index):
        self.linear.bias[index] = -1e4

    def get_feature_extractor(self):
        return nn.Flatten()

    def bound_margins(self, features, labels, explanation):
        radius = features.radius @ self.linear.weight.abs().T
        scores = Interval.from_centre_radius(self.linear(features.centre), radius)
        return MarginBounds(
            bound_logit_margins(self.linear, features, labels),
            compute_top_k_gap(scores, explanation),
        )

    def compute_all_fingerprints(self):
        rows = self.linear.weight.detach().numpy()
        return [hashlib.sha256(row.tobytes()).hexdigest() for row in rows]


class CentroidFamily(Family):
    display_name = "nearest-centroid"
    concept_noun = "centroid"
    steps_module = __name__
    default_reviewer = "none"

    def validate_config(self, config):
        if config.layers:
            raise ValueError("family=centroids has no layers")

    def check_compatibility(self, config, data):
        require_modality(data, IMAGE)

    check_architecture = check_compatibility

    def build_network(self, architecture):
        return CentroidNetwork(CentroidArchitecture.model_validate(architecture))

    def create_reference_network(self, config, data, generator):
        return CentroidNetwork(
            CentroidArchitecture(input_shape=data.input_shape, classes=data.classes)
        ), 1


@torch.no_grad()
def train_round(run, step):
    data = load_run_data(run)
    network = CentroidNetwork(
        CentroidArchitecture(input_shape=data.input_shape, classes=data.classes)
    )
    x, labels = torch.tensor(data.train.to_inputs()), torch.tensor(data.train.labels)
    centroids = torch.stack([x[labels == label].mean(0) for label in range(len(data.classes))])
    network.linear.weight.copy_(centroids.flatten(1))
    network.linear.bias.copy_(-centroids.flatten(1).square().sum(1) / 2)
    cards = tuple(
        Card(layer=0, round=step.number, neuron=index, fingerprint=fingerprint)
        for index, fingerprint in enumerate(network.compute_all_fingerprints())
    )
    images = {
        get_card_file_name(card): encode_png(to_pil_image(centroid.numpy()))
        for card, centroid in zip(cards, centroids, strict=True)
    }
    accuracy = compute_split_accuracy(network, data.validation)
    return RoundRecord(cards=cards, validation_accuracy=accuracy), serialise_model(network) | images


def finish_model(run, step):
    network = load_round_network(run, 0, 0, CentroidNetwork)
    concepts = load_accepted_concepts(run)
    network.concept_names = tuple(concept.name for concept in concepts)
    return build_model_record(concepts), serialise_model(network)
