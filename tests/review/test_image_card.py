import numpy as np
import pytest
import torch

from interp_core.inference.ablation import ablate_concepts
from interp_core.inference.effects import (
    AblationEffect,
    compute_ablation_effects,
    compute_pixel_causes,
)
from review.descriptions import describe_effect
from review.drawing import draw_close_up, draw_marks
from review.sample_selection import select_rows
from tests import builders


@pytest.mark.parametrize("layer", [0, 1])
def test_effects_equal_those_of_an_ablated_model(robust_model, samples, layer):
    x, _ = samples
    (effect,) = compute_ablation_effects(robust_model, layer, x, [2])
    with torch.no_grad():
        logits, ablated = (
            m(x).double() for m in (robust_model, ablate_concepts(robust_model, [(layer, 2)]))
        )
    labels = logits.argmax(1)
    before, after = (z.softmax(1)[range(len(x)), labels].logit() for z in (logits, ablated))
    assert effect.support.any()
    np.testing.assert_allclose(effect.support, before - after, atol=1e-3)
    np.testing.assert_array_equal(effect.changes_label, ablated.argmax(1) != labels)


def test_marks_lie_on_the_cause_and_not_on_the_centre_of_the_field():
    network = builders.build_network({"neurons": 1, "kernel": 7}).requires_grad_(False)
    conv = network.get_conv(0)
    conv.weight.zero_()[0, 0, 0, 6] = 1
    conv.bias.zero_()
    x = torch.zeros(1, 1, 28, 28)
    x[0, 0, 10, 20] = 1
    (causes,) = compute_pixel_causes(network, 0, 0, x, network.compute_responses(0, x)[:, 0])
    assert np.argwhere(causes).tolist() == [[10, 20]]
    tile = np.array(draw_marks(x[0].numpy(), causes, (56, 56)), int)
    assert (np.argwhere(tile[..., 0] - tile[..., 1] > 100) // 2 == [10, 20]).all()
    assert tile[20, 40].tolist() == [255, 32, 32]


def test_colour_image_is_outlined_and_not_dimmed():
    marks = np.zeros((48, 48), np.float32)
    marks[16:32, 16:32] = 1
    tile = np.array(draw_marks(np.full((3, 48, 48), 0.2, np.float32), marks))
    assert tile[0, 0].tolist() == tile[48, 48].tolist() == [51] * 3
    assert [255, 32, 32] in tile[48].tolist()


def test_close_up_hatches_the_area_outside_the_image():
    tile = np.array(draw_close_up(np.zeros((1, 28, 28), np.float32), (-0.25, 0, 0.25, 0.5)))
    assert not tile[2:-2, 50:-2].any()
    assert tile[2:-2, 2:46].min() > 100
    assert len(np.unique(tile[2:-2, 2:46].reshape(-1, 3), axis=0)) == 2


def test_decisive_rows_follow_the_effect_and_not_the_response():
    peaks = np.float32([9, 8, 1, 2, 3, 0, 0])
    support = np.float32([0.1, -5, 4, 3.9, 3.8, 0, 0])
    effect = AblationEffect(np.array([0, 2, 0, 0, 1, 2, 2]), support, support > 3.85)
    selected = select_rows(peaks, effect, 2)
    assert (selected.clearest.tolist(), selected.decisive.tolist()) == ([0, 1], [2, 4])
    assert selected.weaker.tolist() == [2, 6]
    assert describe_effect(effect, "abc") == (
        "It speaks for “b”, “a”. Without it, 2 of 7 answers (29%) would change."
    )
