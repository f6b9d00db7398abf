from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from interp_core.bounds import interval
from interp_core.config import Budget, EvaluationConfig
from interp_core.errors import UnsoundBoundError
from interp_core.evaluation.explanation_metrics import compute_mean_overlap
from interp_core.evaluation.outcomes import Outcomes
from interp_core.evaluation.shard import evaluate_shard
from interp_core.evaluation.summary import summarise_outcomes
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.nn.input_conv import InputConv

CONFIG = EvaluationConfig(eps=(0, 0.1, 0.2), budget=Budget(auto_pgd_steps=20, queries=150))


@pytest.fixture(scope="module")
def outcomes(robust_model, samples):
    return evaluate_shard(robust_model, *samples, CONFIG, max_certificate_checks=50)


def test_certified_accuracy_is_at_most_robust_accuracy_is_at_most_clean_accuracy(
    outcomes, robust_model, samples
):
    summary = summarise_outcomes(outcomes, CONFIG)
    zero, small, large = summary.robustness
    is_correct = robust_model(samples[0]).argmax(1) == samples[1]
    assert zero.attacked == zero.certified == summary.accuracy == is_correct.double().mean()
    assert 0 < small.explanation_certified <= small.certified <= small.attacked < zero.attacked
    assert small.explanation_certified <= small.explanation_attacked <= small.attacked
    assert large.certified <= large.attacked < small.attacked
    assert sum(large.broken_by.values()) == round(200 * (small.attacked - large.attacked))
    assert summary.certificates_attacked == 50


def test_outcomes_round_trip_through_serialisation_and_concatenation(outcomes):
    concatenated = Outcomes.concatenate_shards([Outcomes.from_bytes(outcomes.to_bytes())] * 2)
    assert np.array_equal(concatenated.broken_by[200:], outcomes.broken_by)
    assert summarise_outcomes(concatenated, CONFIG).samples == 400


def test_unsound_layer_bound_raises(robust_model, samples, monkeypatch):
    def compute_unsound_bounds(layer, box):
        sound = interval._propagate_convolution(layer, box)
        return interval.Interval.from_centre_radius(sound.centre, 0.8 * sound.radius)

    for layer_type in (InputConv, nn.Conv2d):
        monkeypatch.setitem(interval._PROPAGATION_RULES, layer_type, compute_unsound_bounds)
    with pytest.raises(UnsoundBoundError, match="pgd attack broke"):
        evaluate_shard(robust_model, *samples, CONFIG, max_certificate_checks=50)


def test_unsound_score_bound_raises(robust_model, samples, monkeypatch):
    compute_sound_bounds = LayerwiseNetwork.compute_score_bounds

    def compute_zero_width_bounds(*arguments):
        return interval.Interval.from_centre_radius(compute_sound_bounds(*arguments).centre, 0)

    monkeypatch.setattr(LayerwiseNetwork, "compute_score_bounds", compute_zero_width_bounds)
    with pytest.raises(UnsoundBoundError, match="explanation attack broke"):
        evaluate_shard(robust_model, *samples, CONFIG, max_certificate_checks=50)


def test_gradient_masking_is_reported(robust_model, samples):
    masked = deepcopy(robust_model)
    masked.register_forward_pre_hook(lambda _, inputs: (inputs[0] * 255).round() / 255)
    masked_outcomes = evaluate_shard(masked, *samples, CONFIG, max_certificate_checks=0)
    warnings = " ".join(summarise_outcomes(masked_outcomes, CONFIG).warnings)
    assert "Square broke" in warnings
    assert "Gradients are zero" in warnings


def test_overlap_is_the_mean_over_all_pairs():
    order = torch.rand(12, 7, generator=torch.Generator().manual_seed(0)).argsort(1)
    masks = (order < 3).numpy()
    pair_overlaps = [
        (mask & other).sum() / 3 for index, mask in enumerate(masks) for other in masks[:index]
    ]
    assert compute_mean_overlap(masks) == pytest.approx(np.mean(pair_overlaps))


def test_confidence_interval_is_the_wilson_interval(outcomes):
    summary = summarise_outcomes(outcomes, CONFIG).model_copy(update={"samples": 100})
    assert summary.compute_confidence_interval(0.5) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert summary.compute_confidence_interval(1) == pytest.approx((0.9630, 1), abs=1e-4)


def test_shard_without_optional_arrays_can_be_summarised(outcomes):
    minimal_shard = Outcomes.from_bytes(
        replace(outcomes, first=None, falls=None, intersection=None).to_bytes()
    )
    summary = summarise_outcomes(Outcomes.concatenate_shards([minimal_shard, outcomes]), CONFIG)
    assert summary.accuracy == summarise_outcomes(outcomes, CONFIG).accuracy
    assert (summary.meaning, summary.robustness[0].intersection) == (None, None)
