"""The simulated reviewer's calibration, on which every result that uses it depends."""

import numpy as np
import pytest

from benchmarks.reviewer_calibration import compare_judgements, load_digit_images
from interp_core.data.builtin.mnist import build_cmnist
from interp_core.families.prototypes import train
from interp_core.families.prototypes.embeddings import find_nearest_rows
from interp_core.nn.receptive_field import ReceptiveField
from review.evidence import Evidence, PrototypeEvidence, RowEvidence
from review.reviewer import ReviewBatch
from review.simulated.column_rules import fit_column_rules
from review.simulated.contrast import score_patch_contrasts
from review.simulated.prototype_similarity import score_prototype_similarity
from review.simulated.reviewer import (
    BACKBONE_CONTRAST_THRESHOLD,
    COLUMN_RULE_THRESHOLD,
    PROTOTYPE_THRESHOLD,
    SimulatedReviewer,
)
from review.verdicts import Card
from tests import builders

FIELD = ReceptiveField(5)
VERTICAL_FILTER = np.tile(np.float32([-1, 0.4, 1.2, 0.4, -1]), (5, 1))


def apply_filter(images, weights, threshold=3):
    patches = FIELD.extract_patches(images, (24, 24)).max(3)
    return (np.tensordot(patches, weights, 2) - threshold).clip(0)


def review_neurons(images, responses, *, accepted=None, names=(), kind="strokes"):
    cards = [Card(layer=0, round=0, neuron=i, fingerprint="") for i in range(len(responses))]
    accepted = np.stack(accepted, 1) if accepted else None
    evidence = Evidence(images, np.stack(responses, 1), FIELD, accepted).to_bytes()
    batch = ReviewBatch(cards, lambda name: evidence, accepted_names=names)
    return SimulatedReviewer(kind).review_batch(batch)


@pytest.fixture(scope="module")
def images(digits):
    return digits.train[:128].to_inputs()


def test_verdicts_agree_with_80_percent_of_the_model_labelled_digit_cards():
    comparisons = list(compare_judgements(load_digit_images()))
    assert len(comparisons) >= 100
    assert np.mean([comparison.agrees for comparison in comparisons]) >= 0.8
    assert not any(c.verdict.accepted for c in comparisons if c.judgement in ("ink", "brightness"))


def test_accepted_neurons_are_named_and_marked_as_simulated(digits):
    images = build_cmnist(digits).train[:128].to_inputs()
    green = apply_filter(images[:, 1:2], np.ones((5, 5), np.float32))
    verdicts = review_neurons(images, [green, apply_filter(images, VERTICAL_FILTER)])
    assert [verdict.name for verdict in verdicts] == ["green", "vertical line"]
    assert {(verdict.source, verdict.votes[0].by) for verdict in verdicts} == {
        ("simulated", "simulated reviewer")
    }


def test_an_idea_is_accepted_once_a_layer_even_if_shifted_or_renamed(images):
    vertical, horizontal = (apply_filter(images, f) for f in (VERTICAL_FILTER, VERTICAL_FILTER.T))
    verdicts = review_neurons(images, [vertical, np.roll(vertical, 1, axis=2), horizontal])
    assert [verdict.name for verdict in verdicts] == ["vertical line", "", "horizontal line"]
    verdicts = review_neurons(images, [vertical, horizontal], accepted=[vertical], names=["stem"])
    assert [verdict.name for verdict in verdicts] == ["", "horizontal line"]
    assert verdicts[0].votes[0].remark == "the same as “stem”"


def test_evidence_without_accepted_responses_is_compared_by_name(images):
    responses = [apply_filter(images, f) for f in (VERTICAL_FILTER, VERTICAL_FILTER.T)]
    verdicts = review_neurons(images, responses, names=["vertical line"])
    assert [verdict.name for verdict in verdicts] == ["", "horizontal line"]


@pytest.mark.parametrize("kind", ["strokes", "photographs"])
def test_brightness_border_noise_and_dead_neurons_are_rejected(images, kind):
    brightness = apply_filter(images, np.ones((5, 5), np.float32))
    noise = np.random.default_rng(0).normal(size=brightness.shape).astype(np.float32).clip(0)
    border = noise * (np.arange(24) == 0)
    verdicts = review_neurons(images, [brightness, border, noise, 0 * noise], kind=kind)
    assert not any(verdict.accepted for verdict in verdicts)
    for verdict, reason in zip(verdicts, ("brightness", "border", "needs"), strict=False):
        assert reason in verdict.votes[0].remark


def score_prototypes(network, digits):
    rows = find_nearest_rows(network, digits.train, 6).numpy()
    evidence = PrototypeEvidence(
        decoded=network.decoder(network.vectors).detach().numpy(),
        nearest=np.stack([digits.train[indices].to_inputs() for indices in rows]),
        others=digits.validation[:128].to_inputs(),
        spread=network.standardise.scale.numpy(),
        columns=(),
    )
    return np.array(score_prototype_similarity(evidence))


def test_trained_prototypes_pass_and_untrained_prototypes_fail(prototype_model, digits):
    assert (score_prototypes(prototype_model, digits) >= PROTOTYPE_THRESHOLD).mean() >= 0.9
    untrained = [
        train.create_initial_network(builders.build_prototype_config(f"seed={seed}"), digits)
        for seed in range(4)
    ]
    scores = np.concatenate([score_prototypes(network, digits) for network in untrained])
    assert (scores >= PROTOTYPE_THRESHOLD).mean() <= 0.25


@pytest.mark.parametrize(("column_count", "min_rate", "max_rate"), [(3, 0.9, 1), (12, 0, 0.25)])
def test_three_column_rules_are_accepted_and_random_dense_neurons_are_rejected(
    column_count, min_rate, max_rate
):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(512, 12))
    weights = rng.uniform(-1, 1, (12, 40))
    weights[column_count:] *= 0.03
    responses = (rows @ weights - 0.3).clip(0)
    evidence = RowEvidence(rows, responses, weights.T, tuple("abcdefghijkl"), (False,) * 12)
    acceptance_rate = np.mean(
        [rule.score >= COLUMN_RULE_THRESHOLD for rule in fit_column_rules(evidence)]
    )
    assert min_rate <= acceptance_rate <= max_rate


def test_contrast_score_separates_a_pattern_from_a_shuffled_response(digits):
    images = digits.validation[:128].to_inputs() / 2 + 0.25
    field = ReceptiveField(5)
    bright = (field.extract_patches(images, (24, 24)).mean((3, 4, 5)) - 0.4).clip(0)
    shuffled = np.random.default_rng(0).permutation(bright.ravel()).reshape(bright.shape)
    pattern, noise = score_patch_contrasts(Evidence(images, np.stack([bright, shuffled], 1), field))
    assert pattern.score >= BACKBONE_CONTRAST_THRESHOLD > 0.7 > noise.score
