from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from interp_core import attack, certify
from interp_core.config import TrainingConfig
from interp_core.config_file import load_config
from interp_core.errors import InputError
from interp_core.families.layerwise import frozen, losses, rounds, surgery
from interp_core.families.layerwise.candidates import select_candidates
from interp_core.nn.pooling import MaxPool
from interp_core.runtime.seeding import create_generator
from interp_core.training.loader import BatchLoader
from interp_core.training.loop import compute_generalised_cross_entropy, fit
from tests import builders


@pytest.fixture(scope="module")
def small_dataset(digits):
    return replace(digits, train=digits.train[:256])


def test_head_refit_recovers_accuracy_after_many_rejections(small_dataset):
    overrides = ["robustness.method=none", "training.epochs=30", "training.head_epochs=40"]
    config = load_config("images", [*overrides, "rules.terms=0"])
    network = rounds.train_end_to_end(
        rounds.create_initial_network(config, small_dataset), small_dataset, config
    )
    x, labels = (
        torch.tensor(small_dataset.train.to_inputs()),
        torch.tensor(small_dataset.train.labels),
    )

    def compute_accuracy(model):
        return (model.cpu()(x).argmax(1) == labels).float().mean()

    full_accuracy = compute_accuracy(network)
    pruned = surgery.select_neurons(network, 2, range(6))
    assert compute_accuracy(pruned) < full_accuracy - 0.15
    assert compute_accuracy(rounds.refit_head(pruned, small_dataset, config)) > full_accuracy - 0.05


@pytest.mark.parametrize("method", ["none", "certified", "adversarial"])
def test_accepted_neurons_stay_bit_identical(small_dataset, method):
    config = builders.build_config(f"robustness.method={method}")
    first = rounds.train_round(
        rounds.create_initial_network(config, small_dataset),
        small_dataset,
        config,
        layer=0,
        round_index=0,
    )
    weights = first.get_conv(0).weight[[2, 0]].clone()
    fingerprints = first.compute_fingerprints(0)

    second = rounds.train_round(
        first, small_dataset, config, layer=0, round_index=1, accepted=[2, 0]
    )
    assert second.compute_fingerprints(0)[2] not in fingerprints
    deeper = rounds.train_round(
        surgery.select_neurons(second, 0, [0, 1]), small_dataset, config, layer=1, round_index=0
    )
    deeper_fingerprints = deeper.compute_fingerprints(1)
    final = rounds.refit_head(deeper, small_dataset, config)

    assert torch.equal(final.get_conv(0).weight, weights)
    assert final.compute_fingerprints(0) == [fingerprints[2], fingerprints[0]]
    assert final.compute_fingerprints(1) == deeper_fingerprints


def test_model_depends_only_on_the_seed(small_dataset):
    def train_and_fingerprint(seed):
        config = builders.build_config(f"seed={seed}")
        torch.rand(3)
        network = rounds.create_initial_network(config, small_dataset)
        return rounds.train_round(
            network, small_dataset, config, layer=0, round_index=0
        ).compute_fingerprints(1)

    assert train_and_fingerprint(1) == train_and_fingerprint(1) != train_and_fingerprint(2)


def test_robust_training_improves_robust_and_certified_accuracy(digits, samples):
    x, labels = samples
    attacked, certified = {}, {}
    for method in ("none", "adversarial", "certified"):
        config = builders.build_config(f"robustness.method={method}", "robustness.eps=0.2")
        model = rounds.train_end_to_end(
            rounds.create_initial_network(config, digits), digits, config
        ).cpu()
        is_robust = ~attack(model, x, labels, method="pgd", eps=0.2).broken
        attacked[method] = is_robust.float().mean()
        certified[method] = (is_robust & certify(model, x, eps=0.2).prediction).float().mean()
    assert attacked["adversarial"] > attacked["none"] + 0.15
    assert certified["certified"] > certified["none"] + 0.3


@pytest.mark.parametrize("layer", [0, 1])
@torch.no_grad()
def test_removing_a_neuron_equals_zeroing_its_output(samples, layer):
    network = builders.build_network({"neurons": 4}, {"neurons": 4})
    smaller = surgery.select_neurons(network, layer, [3, 0, 1])
    network.get_conv(layer).bias[2] = -1e9
    assert torch.allclose(smaller(samples[0]), network(samples[0]), atol=1e-6)


@torch.no_grad()
def test_fingerprint_covers_upstream_weights():
    network = builders.build_network({"neurons": 2}, {"neurons": 2})
    first, second = network.compute_fingerprints(0), network.compute_fingerprints(1)
    network.get_conv(0).bias[1] += 1e-6
    assert [a == b for a, b in zip(first, network.compute_fingerprints(0), strict=True)] == [
        True,
        False,
    ]
    assert set(second).isdisjoint(network.compute_fingerprints(1))


def test_candidates_exclude_dead_and_accepted_neurons(samples):
    network = builders.build_network({"neurons": 4})
    network.get_conv(0).bias.data = torch.tensor([0.1, 0.1, -100, 0.1])
    assert sorted(select_candidates(network, 0, *samples, accepted_count=1)) == [1, 3]


@torch.no_grad()
def test_concept_scores_sum_to_the_predicted_logit(robust_model, samples):
    logits, predicted = robust_model(samples[0]).max(1)
    total = robust_model.concept_scores(samples[0]).sum(1) + robust_model.head.bias[predicted]
    assert torch.allclose(total, logits, atol=1e-4)


def test_cached_frozen_layers_match_computed_ones(robust_model, digits):
    rows = torch.tensor([7, 3, 150])
    loader = BatchLoader(digits.test)
    variants = [
        frozen.FrozenLayers(robust_model, 1, loader, 0.1, inputs_repeat=use_cache)
        for use_cache in (True, False)
    ]
    (clean, box), (exact, exact_box) = (
        layers.get_batch(rows, loader[rows], 1) for layers in variants
    )
    assert [layers.is_cached for layers in variants] == [True, False]
    for cached, computed in (
        (clean, exact),
        (box.lower, exact_box.lower),
        (box.upper, exact_box.upper),
    ):
        assert torch.allclose(cached, computed, rtol=1e-3, atol=1e-6)


def test_the_correlation_loss_is_mean_absolute_pearson():
    maps = torch.rand(6, 5, 4, 4, generator=torch.Generator().manual_seed(0))
    pearson = np.corrcoef(maps.transpose(0, 1).flatten(1).numpy())
    assert losses.compute_correlation_loss(maps, 2).item() == pytest.approx(
        abs(pearson[:2, 2:]).mean(), rel=1e-4
    )
    assert losses.compute_correlation_loss(maps, 0) == losses.compute_correlation_loss(maps, 5) == 0


def test_receptive_field_equals_the_gradient_support():
    shapes = {"neurons": 2, "kernel": 3, "padding": 1}, {"neurons": 2, "kernel": 4, "stride": 2}
    network = builders.build_network(*shapes)
    for parameter in network.parameters():
        parameter.data.fill_(1)
    network.get_block(0)[1] = torch.nn.AvgPool2d(2)
    x = torch.ones(1, 1, 28, 28, requires_grad=True)
    network.compute_responses(1, x)[0, 0, 2, 2].backward()
    field = network.architecture.compute_geometry()[1].field
    start = field.start + 2 * field.stride
    assert x.grad[0, 0].any(0).nonzero().flatten().tolist() == [*range(start, start + field.size)]


def test_oversized_layer_error_names_the_layer():
    with pytest.raises(InputError, match="Layer 3 does not fit its input of 4×4"):
        builders.build_network(*[{"neurons": 2}] * 3)


@given(st.integers(1, 4), st.integers(4, 11), st.integers(4, 11))
def test_max_pool_matches_torch(side, height, width):
    x = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    assert torch.equal(MaxPool(side)(x), torch.nn.MaxPool2d(side)(x))


def test_soap_converges_faster_than_adam_on_correlated_inputs():
    def compute_final_loss(optimiser):
        generator = create_generator(0)
        x = torch.randn(512, 1, generator=generator) + 0.03 * torch.randn(
            512, 16, generator=generator
        )
        y = x @ torch.randn(16, 4, generator=generator)
        weights = torch.zeros(4, 16, requires_grad=True)

        def compute_loss(batch):
            return (x[batch.rows] @ weights.T - y[batch.rows]).square().mean()

        config = TrainingConfig(optimiser=optimiser, learning_rate=0.05)
        fit(
            [weights],
            compute_loss,
            sample_count=512,
            epochs=60,
            config=config,
            generator=generator,
            description="",
        )
        return (x @ weights.T - y).square().mean().item()

    assert compute_final_loss("soap") < compute_final_loss("adam") / 10


def test_generalised_cross_entropy_matches_its_formula():
    p = torch.tensor([0.9, 0.2])
    assert compute_generalised_cross_entropy(-p.log(), 0.5) == pytest.approx(
        ((1 - p**0.5) / 0.5).mean()
    )
    assert compute_generalised_cross_entropy(-p.log(), 0) == -p.log().mean()
