"""Anchored neurons, the contrast stage and the rule head, trained together."""

import math
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional

from interp_core import attack, certify
from interp_core.concepts.detector import Detector, extract_detectors
from interp_core.config import AugmentationConfig
from interp_core.config_file import load_config
from interp_core.errors import InputError
from interp_core.families.base import get_family
from interp_core.families.layerwise import rounds, surgery
from interp_core.families.layerwise.anchors import ClusterAnchors
from interp_core.families.layerwise.candidates import select_candidates
from interp_core.families.layerwise.losses import compute_duplicate_loss
from interp_core.families.layerwise.rejections import Rejections
from interp_core.families.onnx_export import export_onnx
from interp_core.families.serialization import deserialise_model, serialise_model
from interp_core.nn.correlation import compute_shifted_correlations
from interp_core.nn.rule_head import RuleHead
from interp_core.runtime.seeding import create_generator
from interp_core.training.augmentation import Augmentation
from tests import builders

LAYERS = (
    "layers=[{neurons: 5, kernel: 7, stride: 2, pool: 1, anchor: 0.9, selectivity: 0.8},"
    " {neurons: 10, spare: 4, anchor: 0.6, selectivity: 1.2, effort: 3}]"
)
OVERRIDES = [LAYERS, "rules.terms=5", "contrast={low: 0.3, high: 0.5}", "training.sparsity=0"]


@pytest.fixture(scope="module")
def data(digits):
    return replace(digits, train=digits.train[:640])


@pytest.fixture(scope="module")
def config():
    return builders.build_config(*OVERRIDES)


@pytest.fixture(scope="module")
def model(data, config):
    network = rounds.create_initial_network(config, data)
    for layer in range(2):
        network = rounds.train_round(network, data, config, layer=layer, round_index=0)
    return network.cpu().eval()


def test_rules_fit_the_limits_and_alone_give_the_logits(model, samples):
    x, labels = samples
    terms = model.head.get_rules()
    assert max(np.bincount([term.class_index for term in terms])) <= 5
    assert len({term.concept_index for term in terms}) <= 10
    with torch.no_grad():
        responses, regions = model.compute_responses(1, x), model.get_block(1)[1]
        logits = model.head.bias.repeat(len(x), 1)
        for term in terms:
            rows, columns = regions.get_slices(term.region_index)
            peak = responses[:, term.concept_index, rows, columns].amax((1, 2))
            logits[:, term.class_index] += term.weight * peak
        torch.testing.assert_close(logits, model(x), atol=1e-4, rtol=1e-4)
    assert (logits.argmax(1) == labels).float().mean() > 0.6


def test_only_neurons_in_a_rule_are_candidates(model, samples):
    candidates = select_candidates(model, 1, *samples, accepted_count=0, is_anchored=True)
    assert candidates
    assert set(candidates) <= {term.concept_index for term in model.head.get_rules()}


def test_no_certified_prediction_is_broken(model, samples):
    x = samples[0]
    is_certified = certify(model, x, eps=0.05).prediction
    is_broken = attack(model, x, model(x).argmax(1), method="pgd", eps=0.05).broken
    assert is_certified.float().mean() > 0.3
    assert is_broken.any()
    assert not (is_certified & is_broken).any()


def test_saved_and_onnx_models_match(model, samples):
    x = samples[0][:8]
    loaded = deserialise_model(serialise_model(model))
    assert loaded.compute_all_fingerprints() == model.compute_all_fingerprints()
    outputs = onnxruntime.InferenceSession(export_onnx(loaded)).run(None, {"input": x.numpy()})
    expected = model.forward_with_scores(x)
    np.testing.assert_allclose(outputs[0], expected.logits.detach(), atol=1e-4)
    np.testing.assert_allclose(outputs[1], expected.scores.detach(), atol=1e-4)


def test_fingerprints_cover_the_contrast_levels(model):
    changed = deserialise_model(serialise_model(model))
    changed.stem.levels[0] += 0.01
    assert set(changed.compute_all_fingerprints()).isdisjoint(model.compute_all_fingerprints())


@pytest.mark.parametrize("layer", [0, 1])
def test_stored_detectors_include_the_contrast_stage(model, samples, layer):
    x, geometry = samples[0][:8], model.architecture.compute_geometry()[layer]
    detector = extract_detectors(model, layer, x)[1]
    detected = Detector.from_bytes(detector.layers, detector.to_bytes()).compute_preactivation(
        x, geometry
    )
    expected = model.compute_responses(layer, x)[:, 1]
    torch.testing.assert_close(detected.relu(), expected, atol=1e-4, rtol=1e-4)


def test_retry_keeps_accepted_neurons_and_the_limits(model, data, config):
    accepted = model.get_used_neurons(1).nonzero().flatten().tolist()[:3]
    fingerprints = [model.compute_fingerprints(1)[index] for index in accepted]
    retried = rounds.train_round(model, data, config, layer=1, round_index=1, accepted=accepted)
    final = rounds.refit_head(surgery.select_neurons(retried, 1, range(6)), data, config)
    assert final.compute_fingerprints(1)[:3] == fingerprints
    assert (final.head.weight >= 0).all()
    assert (final.head.weight > 0).sum(1).max() <= 5


def test_reference_network_has_a_dense_head(data, config):
    network, _ = get_family("layerwise").create_reference_network(config, data, create_generator(0))
    assert not isinstance(network.head, RuleHead)


def anchor_first_layer(images, neuron_count=4, **options):
    network = builders.build_network({"neurons": neuron_count, "kernel": 7})
    anchors = ClusterAnchors(network, 0, images, create_generator(0), min_cosine=0.8, **options)
    return network, anchors


def test_first_layer_clusters_are_lines_of_different_directions(samples):
    kernels = anchor_first_layer(samples[0], 8)[0].get_conv(0).weight.detach()[:, 0]
    y, x = torch.meshgrid(torch.arange(-3.0, 4), torch.arange(-3.0, 4), indexing="ij")
    angles = torch.arange(4)[:, None, None] * math.pi / 4
    bars = ((x * angles.cos() + y * angles.sin()).abs() < 1.3).float()
    responses = kernels.flatten(1) @ bars.flatten(1).T
    assert set(responses.argmax(1).tolist()) == {0, 1, 2, 3}
    assert (responses.amax(1) > kernels.sum((1, 2))).all()


def test_projection_restores_the_minimum_cosine_and_keeps_near_kernels(samples):
    network, anchors = anchor_first_layer(samples[0])
    weight = network.get_conv(0).weight.detach()
    initial = weight.clone()
    noise = torch.randn(weight.shape, generator=create_generator(1))
    weight += noise * torch.tensor([0.001, 5, 5, 5])[:, None, None, None]
    near = weight[0].clone()
    anchors.project_weights()
    cosines = functional.cosine_similarity(weight.flatten(1), initial.flatten(1))
    torch.testing.assert_close(cosines[1:], torch.full((3,), 0.8))
    torch.testing.assert_close(weight[0], near)


@torch.no_grad()
def test_new_clusters_avoid_rejected_neurons(samples):
    x = samples[0]
    first, _ = anchor_first_layer(x, 2)
    rejected = surgery.NeuronWeights(*first.get_conv(0).parameters())
    second, _ = anchor_first_layer(x, 2, rejections=Rejections(rejected, torch.ones(2)))
    responses = torch.cat([first.compute_responses(0, x), second.compute_responses(0, x)], 1)
    assert compute_shifted_correlations(responses, 2)[:2, 2:].max() < 0.85


def test_blank_images_give_finite_weights():
    network, _ = anchor_first_layer(torch.zeros(4, 1, 28, 28))
    assert all(parameter.isfinite().all() for parameter in network.parameters())


@torch.no_grad()
def test_a_shifted_copy_is_no_candidate(samples):
    network, _ = anchor_first_layer(samples[0], 2)
    conv = network.get_conv(0)
    conv.weight[0, ..., -1] = 0
    conv.weight[1], conv.bias[1] = conv.weight[0].roll(1, -1), conv.bias[0]
    with torch.enable_grad():
        assert select_candidates(network, 0, *samples, accepted_count=1) == []


def test_brightness_augmentation_scales_whole_images():
    augmentation = Augmentation(AugmentationConfig(brightness=0.25), (1, 4, 4), create_generator(0))
    gains = 2 * augmentation(torch.full((200, 1, 4, 4), 0.5), augmentation.sample_parameters(200))
    assert (gains == gains[:, :, :1, :1]).all()
    assert 0.75 <= gains.min() < 0.8
    assert 1.2 < gains.max() <= 1.25


@pytest.mark.parametrize(
    ("preset", "override", "message"),
    [
        ("mnist", "contrast.low=0.9", "must exceed low=0.9"),
        ("mnist-prototypes", "rules.terms=3", "family: layerwise"),
    ],
)
def test_invalid_settings_are_refused(preset, override, message):
    with pytest.raises(InputError, match=message):
        load_config(preset, [override])


def test_duplicate_loss_penalises_a_copy_that_is_two_positions_away():
    peaks = (torch.rand(16, 2, 12, 12, generator=create_generator(0)) > 0.97).float()
    shifted_copy = torch.cat([peaks[:, :1], peaks[:, :1].roll(2, 3)], dim=1)
    assert compute_duplicate_loss(peaks) == 0
    assert compute_duplicate_loss(shifted_copy) > 0.1
