from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from interp_core import certify
from interp_core.attacks.intersection import compute_min_intersection
from interp_core.config import AugmentationConfig, Budget, EvaluationConfig
from interp_core.data.dataset import BATCH_SIZE, Split
from interp_core.errors import InputError
from interp_core.evaluation.shard import evaluate_shard
from interp_core.evaluation.summary import summarise_outcomes
from interp_core.families.prototypes import losses
from interp_core.families.prototypes.architecture import PrototypeArchitecture
from interp_core.families.prototypes.embeddings import Embeddings, find_nearest_rows
from interp_core.families.prototypes.growth import grow_prototypes
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.families.prototypes.prototypes import Prototypes
from interp_core.families.prototypes.pruning import find_redundant_prototypes
from interp_core.families.prototypes.train import train_prototypes
from interp_core.families.serialization import deserialise_model, serialise_model
from interp_core.model import compute_top_k_mask
from interp_core.runtime.seeding import create_generator
from interp_core.training.augmentation import Augmentation
from interp_core.verification.certificates import compute_margin_bounds
from tests import builders

FAST_EVALUATION = EvaluationConfig(
    eps=(0.02, 0.3), budget=Budget(steps=10, auto_pgd_steps=5, queries=20)
)


def build_random_network(seed, *, table, batch_norm) -> PrototypeNetwork:
    torch.manual_seed(seed)
    network = PrototypeNetwork(
        PrototypeArchitecture(
            input_shape=(4,) if table else (1, 6, 6),
            columns=tuple("abcd") if table else (),
            classes=("a", "b", "c"),
            layers=() if table else ({"neurons": 3, "kernel": 3, "padding": 1},),
            hidden=(7,),
            latent=3,
            margin=0 if table else 0.1,
            batch_norm=batch_norm,
            owners=(0, 1, 0, 2, 2, 0),
        )
    )
    for parameter in network.parameters():
        parameter.data.normal_()
    network.standardise.fit_statistics(
        Split(torch.rand(9, *network.input_shape).numpy(), torch.zeros(9))
    )
    return network.double().eval().requires_grad_(False)


@given(st.integers(0, 999), st.booleans(), st.booleans(), st.sampled_from([0, 1e-3, 0.03]))
def test_margin_bounds_are_sound_and_exact_at_zero_eps(seed, table, batch_norm, eps):
    network = build_random_network(seed, table=table, batch_norm=batch_norm)
    x = torch.rand(5, *network.input_shape, dtype=torch.float64)
    labels = network(x).argmax(1)
    box = network.domain.get_perturbation_box(x, eps)
    explanation = compute_top_k_mask(network.concept_scores(x), 2)
    nearest = compute_top_k_mask(-network.distances(x), 2)
    bounds = compute_margin_bounds(network, box, labels, explanation)

    def compute_margin(values, mask):
        return values[mask].view(5, -1).amin(1) - values[~mask].view(5, -1).amax(1)

    for _ in range(20):
        point = box.lower.where(torch.rand(x.shape) < 0.5, box.upper)
        output = network.forward_with_scores(point)
        label_margins = output.logits.gather(1, labels[:, None]) - output.logits
        for bound, actual in (
            (bounds.label, label_margins),
            (bounds.explanation, compute_margin(output.scores, explanation)),
            (
                bounds.similarity.clamp(min=0),
                compute_margin(-network.distances(point), nearest).clamp(min=0),
            ),
        ):
            assert (bound <= actual + 1e-7).all()
            assert eps or torch.allclose(bound, actual, atol=1e-7)


def test_class_probability_is_the_sum_of_prototype_importances(prototype_model, samples):
    importances = prototype_model.importances(samples[0])
    summed = torch.zeros(200, 10).index_add(1, prototype_model.owners, importances)
    assert torch.allclose(summed, prototype_model(samples[0]).softmax(1), atol=1e-5)


def test_tied_prototypes_are_not_certified():
    network = build_random_network(0, table=True, batch_norm=False)
    network.set_prototypes(network.prototypes[[0, 0, 0, 1, 3]])
    network.log_weights.data[:3] += 1e4
    certificate = certify(network, torch.rand(4, 4), eps=0, k=2)
    assert certificate.prediction.all()
    assert not certificate.explanation.any()


def test_prototype_losses_match_known_values():
    distances = torch.tensor([[1.0, 4, 0], [9, 2, 0]])
    same_class = torch.tensor([[True, True, False]] * 2)
    assert losses.compute_anchoring_loss(distances, same_class) == (1 + 2) / 2
    assert losses.compute_clustering_loss(distances, same_class).tolist() == [1, 2]
    vectors = torch.tensor([[0.0], [0.5], [9]])
    assert losses.compute_diversity_loss(vectors, 2) == pytest.approx(1.5**2 / 3)


def sample_clusters(seed):
    """Class 0 has one cluster, class 1 two and class 2 four."""
    cluster_indices = torch.arange(1400) % 7
    z = (
        4 * torch.eye(7)[cluster_indices]
        + torch.randn(1400, 7, generator=create_generator(seed)) / 2
    )
    return Embeddings(z, torch.tensor([0, 1, 1, 2, 2, 2, 2])[cluster_indices])


def run_growth(*overrides) -> tuple[Prototypes, list]:
    start = Prototypes(torch.zeros(3, 7), torch.zeros(3), torch.arange(3))
    config = builders.build_prototype_config(
        "robustness.explanation=0", "prototypes.step=1", *overrides
    )
    return grow_prototypes(
        start, sample_clusters(0), sample_clusters(1), config, create_generator(0)
    )


def test_growth_recovers_the_cluster_count_per_class():
    prototypes, steps = run_growth()
    assert prototypes.class_indices.bincount().tolist() == [1, 2, 4]
    assert [step.prototypes for step in steps] == list(range(3, 11))


def test_growth_respects_a_fixed_count_per_class():
    assert run_growth("prototypes.per_class=3")[0].class_indices.bincount().tolist() == [3, 3, 3]


def test_pruning_marks_unused_and_duplicate_prototypes_and_keeps_one_per_class():
    centres = 4 * torch.eye(7)
    vectors = torch.stack(
        [centres[0] + 99, *centres[1:3], centres[2] + 0.1, centres[3], -centres[4]]
    )
    prototypes = Prototypes(vectors, torch.zeros(6), torch.tensor([0, 1, 1, 1, 2, 2]))
    prototypes.log_weights[5] = -99
    unused, duplicates = find_redundant_prototypes(prototypes, sample_clusters(0), distance=1.5)
    assert unused.nonzero().flatten().tolist() == [5]
    assert duplicates.nonzero().flatten().tolist() in ([2], [3])
    assert (
        sum(
            find_redundant_prototypes(prototypes, sample_clusters(0), distance=1.5, min_count=5)
        ).sum()
        == 1
    )


def test_batched_nearest_row_search_matches_brute_force(prototype_model, digits):
    train = digits.train[: 3 * BATCH_SIZE + 5]
    distances = prototype_model.distances(torch.tensor(train.to_inputs())).T
    nearest_distances = distances.gather(1, find_nearest_rows(prototype_model, train, 4))
    assert torch.allclose(nearest_distances, distances.topk(4, largest=False).values, atol=1e-4)


def test_training_is_deterministic_and_serialisation_round_trips(prototype_model, digits, samples):
    torch.manual_seed(123)
    files = serialise_model(train_prototypes(digits, builders.build_prototype_config())[0])
    assert files == serialise_model(prototype_model)
    assert torch.equal(deserialise_model(files)(samples[0]), prototype_model(samples[0]))


def evaluate_model(model, samples):
    return summarise_outcomes(
        evaluate_shard(model, *samples, FAST_EVALUATION, max_certificate_checks=30), FAST_EVALUATION
    )


def test_trained_explanations_are_certified_and_pass_the_sanity_checks(prototype_model, samples):
    summary = evaluate_model(prototype_model, samples)
    small, large = summary.robustness
    assert summary.accuracy > 0.88
    assert 0.3 < small.explanation_certified <= small.explanation_attacked <= small.attacked
    assert 0.3 < small.similarity_certified <= small.certified
    assert large.intersection < 0.3 < 0.8 < small.intersection
    assert summary.overlap < 0.3
    assert summary.meaning.fall_without_top > 0.5 > summary.meaning.fall_without_random
    assert summary.meaning.doubts == []


class ConstantExplanationNetwork(PrototypeNetwork):
    """Has unchanged predictions, but a constant top 3 that is always certified."""

    def forward_with_scores(self, x, labels=None):
        output = super().forward_with_scores(x)
        return type(output)(output.logits, 0 * output.scores - torch.arange(len(self.owners)))

    def forward_ablated(self, x, removed):
        return self._aggregate_by_class(
            super().forward_with_scores(x).scores.masked_fill(removed, -1e30)
        )

    def bound_margins(self, features, labels, explanation):
        bounds = super().bound_margins(features, labels, explanation)
        return type(bounds)(bounds.label, torch.ones_like(bounds.explanation))


def test_sanity_checks_detect_a_constant_explanation(prototype_model, samples):
    constant = deepcopy(prototype_model)
    constant.__class__ = ConstantExplanationNetwork
    summary = evaluate_model(constant, samples)
    assert summary.robustness[0].explanation_certified == summary.robustness[0].certified > 0.5
    assert (summary.overlap, summary.distinct_explanations) == (1, 1)
    assert summary.meaning.in_use == 1 / len(constant.owners)
    assert summary.meaning.fall_without_top < 0.2
    assert "the same for every input" in summary.meaning.doubts[0]
    assert "ever come first" in summary.meaning.doubts[1]


def test_certified_explanation_has_full_top_k_intersection(prototype_model, samples):
    is_certified = certify(prototype_model, samples[0], eps=0.02).explanation
    intersections = compute_min_intersection(prototype_model, samples[0], eps=0.02)
    assert (intersections[is_certified] == 1).all()
    assert (intersections[~is_certified] < 1).any()


def test_shift_and_mirror_augmentation_does_not_interpolate_pixels():
    images = torch.zeros(64, 1, 9, 12)
    images[:, 0, 4, 3] = 1
    config = AugmentationConfig(shift=1, mirror=True)
    augmentation = Augmentation(config, images.shape[1:], create_generator(0))
    augmented = augmentation(images, augmentation.sample_parameters(64))
    _, _, rows, columns = np.nonzero(augmented.numpy())
    assert augmented.sum() == len(rows) == 64
    assert (set(rows), set(columns)) == ({3, 4, 5}, {2, 3, 4, 7, 8, 9})


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("robustness.method=adversarial", "certified or none"),
        ("prototypes.batch_norm=true", "needs robustness.method: none"),
        ("prototypes.per_class=4", "10 classes need 40 prototypes"),
        ("family=layerwise", "needs family: prototypes"),
    ],
)
def test_incompatible_config_raises_input_error(digits, override, message):
    with pytest.raises(InputError, match=message):
        PrototypeArchitecture.from_config(builders.build_prototype_config(override), digits)
