import numpy as np
import pytest
import torch

from interp_core.data.dataset import Split
from interp_core.repair import editing, locations
from interp_core.repair.locations import Locations
from interp_core.repair.measurement import Probe
from interp_core.repair.templates import fit_template

SIDE = 32
STAMP = np.random.default_rng(1).choice([0, 255], (3, 6, 6))
LABELS = np.arange(200) % 2


@pytest.fixture
def stamped():
    """Noise with `STAMP` at a random position in class 0, and its true locations."""
    rng = np.random.default_rng(0)
    images = rng.integers(90, 170, (len(LABELS), 3, SIDE, SIDE), np.uint8)
    corners = rng.integers(0, SIDE - 6, (len(LABELS), 2))
    for image, (left, top) in zip(images[::2], corners[::2], strict=True):
        image[:, top : top + 6, left : left + 6] = STAMP
    boxes = np.hstack([corners, corners + 6]).astype(np.float32) / SIDE
    return images, Locations(LABELS == 0, boxes)


def has_stamp(images):
    return (images == 255).any((1, 2, 3))


def test_template_finds_the_whole_stamp_from_boxes_that_cover_the_image(stamped):
    images, truth = stamped
    x = torch.from_numpy(images) / 255
    template = fit_template(x[:10:2], np.array([[0, 0, 1, 1]] * 5, np.float32), x)
    scores, boxes = (tensor.numpy() for tensor in template.match_images(x))
    threshold = locations.fit_threshold(scores, scores[:10:2])
    assert threshold.ambiguity == 0
    assert np.array_equal(scores > threshold.value, truth.is_present)
    assert locations.compute_areas(boxes[::2]).max() <= (8 / SIDE) ** 2
    erased = editing.erase_concepts(images, [Locations(truth.is_present, boxes)])
    assert not has_stamp(erased).any()


def test_unimodal_scores_do_not_isolate_a_concept():
    scores = np.random.default_rng(0).normal(size=1000)
    assert locations.fit_threshold(scores, np.sort(scores)[-5:]).ambiguity > locations.MAX_AMBIGUITY


def test_randomised_stamp_says_nothing_of_the_class(stamped):
    images, truth = stamped
    is_present = has_stamp(editing.randomise_concepts(images, [truth]))
    assert locations.predicts_class(LABELS, truth.is_present)
    assert not locations.predicts_class(LABELS, is_present)
    assert is_present.mean() == pytest.approx(0.5, abs=0.1)


def test_toggling_reverses_the_presence(stamped):
    images, truth = stamped
    toggled = editing.toggle_concept(images, truth, editing.Donors(images, truth))
    assert np.array_equal(has_stamp(toggled), ~truth.is_present)


def test_resampling_balances_the_groups_if_there_are_counterexamples():
    is_present = (LABELS == 0) ^ (np.arange(200) < 10)
    rows = locations.resample_rows(locations.compute_balancing_weights(LABELS, is_present[:, None]))
    assert np.abs(locations.count_groups(LABELS[rows], is_present[rows]) - 100).max() <= 3
    assert set(rows) == set(range(200))
    assert locations.list_confounded_classes(LABELS, is_present) == []
    assert locations.list_confounded_classes(LABELS, LABELS == 0) == [0]


def test_concept_that_only_follows_the_class_is_no_carrier():
    is_present = (LABELS == 0) ^ (np.arange(200) < 20)
    probe = Probe(Split(np.zeros(200), LABELS), is_present, None, LABELS)
    activations = np.stack([LABELS == 0, is_present, ~is_present], 1).astype(float)
    assert probe.find_carriers(activations, None) == [1, 2]
