from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import interp_core
from interp_core.concepts.detector import Detector, extract_detectors
from interp_core.concepts.matching import DetectorActivations
from interp_core.concepts.pairs import sample_neuron_pairs, sample_prototype_pairs
from interp_core.config import PoolConfig
from interp_core.data.builtin.mnist import build_cmnist
from interp_core.families.layerwise import rounds, surgery
from interp_core.families.layerwise.candidates import select_candidates
from interp_core.families.layerwise.rejections import (
    MAX_FORBIDDEN_CORRELATION,
    MAX_REJECTED_CORRELATION,
    Rejections,
)
from interp_core.nn.correlation import compute_correlations
from tests import builders

POOL = PoolConfig()
HORIZONTAL = torch.tensor([-1.0, 0, 2, 0, -1])[:, None].expand(5, 5)
DIAGONAL = 2.5 * torch.eye(5) - 0.5


def build_network(*kernels, stride=1, bias=-0.5):
    shape = (len(kernels[0]), 28, 28)
    network = builders.build_network({"neurons": len(kernels), "stride": stride}, input_shape=shape)
    surgery.copy_neuron_weights(
        network, 0, surgery.NeuronWeights(torch.stack(kernels), torch.full([len(kernels)], bias))
    )
    return network.requires_grad_(False)


def build_colour_kernel(channel):
    return torch.eye(3)[channel, :, None, None].expand(3, 5, 5)


def match_detectors(detectors, network, images, layer=0):
    """Return, per neuron, the index of the detector that matches it, or None."""
    activations = DetectorActivations(
        detectors, images, network.architecture.compute_geometry()[layer]
    )
    matches = activations.find_best_matches(network.compute_responses(layer, images), POOL)
    return [
        match.detector_index if match and match.agreement.meets_thresholds(POOL) else None
        for match in matches
    ]


@pytest.fixture(scope="module")
def colour_images(digits):
    return torch.tensor(build_cmnist(digits).train[:200].to_inputs())


def test_interpretability_definitions_match_known_values():
    a, b = torch.tensor([[0.0, 0], [0, 0], [1, 1]]), torch.tensor([[3.0, 4], [0, 4.9], [1, 1]])
    is_close = interp_core.interpretable(a, b, delta=5)
    assert is_close.tolist() == [False, True, True]
    assert interp_core.degree(is_close) == 2 / 3


OUTPUT_SEQUENCES = st.lists(st.integers(0, 2), min_size=1, max_size=5)


@given(OUTPUT_SEQUENCES, OUTPUT_SEQUENCES)
def test_a_sequence_is_interpretable_if_it_is_a_subsequence_with_the_same_end(a, b):
    expected = a[-1] == b[-1] and tuple(b[:-1]) in combinations(a[:-1], len(b) - 1)
    results = ([torch.tensor([float(value)]) for value in values] for values in (a, b))
    assert interp_core.interpretable_in_sequence(*results, delta=0.5).item() == expected


@pytest.mark.parametrize("first_layer", [{"pool": 2}, {"stride": 2, "padding": 1, "pool": 1}])
def test_deserialised_detector_reproduces_its_neuron_response(samples, first_layer):
    network = builders.build_network({"neurons": 3, **first_layer}, {"neurons": 2, "kernel": 3})
    detector = extract_detectors(network, 1, samples[0])[1]
    restored = Detector.from_bytes(detector.layers, detector.to_bytes())
    detected = restored.compute_preactivation(
        samples[0], network.architecture.compute_geometry()[1]
    ).relu()
    assert torch.allclose(detected, network.compute_responses(1, samples[0])[:, 1], atol=1e-4)


def test_a_line_matches_across_colour_stride_and_scale_but_not_one_at_45_degrees(
    colour_images, samples
):
    source = build_network(HORIZONTAL.expand(3, 5, 5), build_colour_kernel(0), stride=2)
    line, red = (extract_detectors(source, 0, colour_images)[n] for n in (0, 1))
    assert (line.is_grey, red.is_grey) == (True, False)
    grey = build_network(40 * HORIZONTAL[None], DIAGONAL[None], torch.ones(1, 5, 5), bias=-20.0)
    grey.get_conv(0).bias[1:] = -0.5
    assert match_detectors([red, line], grey, samples[0]) == [1, None, None]
    grey_line = extract_detectors(grey, 0, samples[0])[0]
    assert match_detectors([grey_line], source, colour_images) == [0, None]


def test_red_does_not_match_green(colour_images):
    red = extract_detectors(build_network(build_colour_kernel(0)), 0, colour_images)[0]
    assert match_detectors(
        [red],
        build_network(build_colour_kernel(1), 1.1 * build_colour_kernel(0), stride=2),
        colour_images,
    ) == [None, 0]


def test_dead_constant_and_random_detectors_match_nothing(robust_model, samples):
    blank = torch.zeros(1, 5, 5)
    constant_networks = [build_network(blank, bias=-1.0), build_network(blank, bias=0.7)]
    networks = constant_networks + [
        builders.build_network({"neurons": 1}, seed=seed) for seed in range(40)
    ]
    detectors = [extract_detectors(network, 0, samples[0])[0] for network in networks]
    with torch.no_grad():
        assert match_detectors(detectors, robust_model, samples[0]) == [None] * 6
    for network in constant_networks:
        assert match_detectors(detectors, network, samples[0]) == [None]


@pytest.mark.parametrize(("is_same_config", "expected_count"), [(True, 8), (False, 2)])
def test_initial_neurons_reproduce_pooled_neurons_and_limit_the_foreign_fraction(
    robust_model, samples, is_same_config, expected_count
):
    detectors = [extract_detectors(robust_model, 1, samples[0])[n] for n in range(8)] * 2
    activations = DetectorActivations(
        detectors, samples[0], robust_model.architecture.compute_geometry()[1]
    )
    neurons = activations.fit_initial_neurons(
        robust_model, 1, samples[1], POOL, max_count=8, is_same_config=[is_same_config] * 16
    )
    with torch.no_grad():
        fitted_responses = neurons.compute_preactivations(
            robust_model.get_conv(1), robust_model.layers[:1](samples[0])
        ).relu()
        original_responses = robust_model.compute_responses(1, samples[0])
    similarity = compute_correlations(fitted_responses, original_responses)
    assert (
        len(set(similarity.argmax(1).tolist()))
        == len(similarity)
        == min(expected_count, (original_responses.amax((0, 2, 3)) > 0).sum())
    )
    assert similarity.amax(1).min() > 0.999


def test_candidates_exclude_duplicate_and_rejected_neurons(samples):
    kernels = (HORIZONTAL, 1.01 * HORIZONTAL, DIAGONAL, 1.01 * DIAGONAL, HORIZONTAL.T)
    network = build_network(*(kernel[None] for kernel in kernels))
    assert sorted(select_candidates(network, 0, *samples, accepted_count=1)) in ([2, 4], [3, 4])
    rejected = surgery.NeuronWeights(DIAGONAL[None, None], torch.tensor([-0.5]))
    rejections = Rejections(rejected, torch.tensor([MAX_REJECTED_CORRELATION]))
    assert select_candidates(network, 0, *samples, accepted_count=1, rejections=rejections) == [4]


def test_training_limits_correlation_with_a_forbidden_concept(digits, samples):
    config = builders.build_config()
    small_dataset = replace(digits, train=digits.train[:1500])

    def train_first_round(rejections=None):
        start = rounds.create_initial_network(config, small_dataset)
        return rounds.train_round(
            start, small_dataset, config, layer=0, round_index=0, rejections=rejections
        )

    first = train_first_round().requires_grad_(False)
    forbidden = surgery.NeuronWeights(first.get_conv(0).weight[:1], first.get_conv(0).bias[:1])
    second = train_first_round(Rejections(forbidden, torch.tensor([MAX_FORBIDDEN_CORRELATION])))
    similarity = compute_correlations(
        second.compute_responses(0, samples[0]), first.compute_responses(0, samples[0])[:, :1]
    )
    assert similarity.max() < MAX_FORBIDDEN_CORRELATION + 0.1


def test_ridge_filters_are_colour_invariant(digits, colour_images):
    data = build_cmnist(digits)
    config = builders.build_config("layers.0.lines=2", "training.epochs=1")
    network = rounds.train_round(
        rounds.create_initial_network(config, data), data, config, layer=0, round_index=0
    )
    before, after = (
        network.compute_responses(0, x) for x in (colour_images, colour_images.roll(1, dims=1))
    )
    is_invariant = [torch.allclose(before[:, n], after[:, n], atol=1e-5) for n in range(3)]
    assert is_invariant == [True, True, False]


def test_pair_has_one_present_and_one_absent_image_of_the_same_class(samples):
    network = build_network(HORIZONTAL[None])
    images, labels = (tensor.numpy() for tensor in samples)
    response = network.compute_responses(0, samples[0])[:, 0].numpy()
    field = network.architecture.compute_geometry()[0].field
    pairs = sample_neuron_pairs(
        images, labels, response, response[:, None], field, 20, np.random.default_rng(0)
    )
    assert len({location.image_index for pair in pairs for location in pair}) == 40
    for present, absent in pairs:
        assert labels[present.image_index] == labels[absent.image_index]
        assert response[present.image_index][present.position] >= response.max() / 2
        assert response[absent.image_index][absent.position] <= response.max() / 20
        assert (
            field.extract_patches(images, (24, 24))[absent.image_index][absent.position].max() > 0
        )


def test_absent_images_exclude_prototypes_with_the_same_name():
    scores = np.eye(3, dtype=np.float32)[np.arange(60) % 3]
    labels = np.zeros(60, np.int64)
    pairs = sample_prototype_pairs(scores, 0, [0, 1], labels, 10, np.random.default_rng(0))
    assert [(present.image_index % 3, absent.image_index % 3) for present, absent in pairs] == [
        (0, 2)
    ] * 10


def test_colour_detector_from_single_hue_images_is_not_converted_to_greyscale(samples):
    red_images = samples[0] * torch.tensor([1.0, 0, 0])[:, None, None]
    red = extract_detectors(build_network(build_colour_kernel(0)), 0, red_images)[0]
    assert match_detectors(
        [red], build_network(build_colour_kernel(1)), red_images.roll(1, dims=1)
    ) == [None]


def test_colour_concept_is_paired_with_another_colour_and_not_with_the_background(digits):
    data = build_cmnist(digits).train[:400]
    network = build_network(build_colour_kernel(1), bias=-5.0)
    maps = network.compute_responses(0, torch.tensor(data.to_inputs())).numpy()
    field = network.architecture.compute_geometry()[0].field
    pairs = sample_neuron_pairs(
        data.to_inputs(), data.labels, maps[:, 0], maps, field, 20, np.random.default_rng(0)
    )
    assert [
        (data.labels[a.image_index] % 3 == 1, data.labels[b.image_index] % 3 == 1) for a, b in pairs
    ] == [(True, False)] * 20
