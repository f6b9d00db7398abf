import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from interp_core.bounds.interval import Interval, bound_logit_margins, propagate_interval
from interp_core.errors import InputError
from interp_core.model import compute_top_k_gap, compute_top_k_mask
from interp_core.verification.certificates import compute_margin_bounds
from tests import builders

layer_shapes = st.fixed_dictionaries(
    {
        "neurons": st.integers(1, 5),
        "kernel": st.integers(1, 3),
        "stride": st.integers(1, 2),
        "padding": st.integers(1, 2),
        "pool": st.integers(1, 2),
    }
)


def create_linear_layer(weight, bias):
    layer = nn.Linear(len(weight[0]), len(weight))
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return layer


def test_linear_bounds_match_known_values():
    box = Interval(torch.tensor([[0.0, 1.0]]), torch.tensor([[1.0, 3.0]]))
    bounds = propagate_interval(create_linear_layer([[2.0, -1.0]], [0.5]), box)
    assert (bounds.lower.item(), bounds.upper.item()) == (-2.5, 1.5)


def test_common_class_weights_cancel_in_the_margin_bound():
    head = create_linear_layer([[5.0, 1.0], [5.0, 0.0]], [0.0, 0.0])
    box = Interval(torch.tensor([[0.0, 1.0]]), torch.tensor([[1.0, 2.0]]))
    assert bound_logit_margins(head, box, torch.tensor([0])).tolist() == [[0.0, 1.0]]


@pytest.mark.parametrize("class_count", [5, 60])
@torch.no_grad()
def test_margin_bounds_equal_the_minimum_over_all_corners(class_count):
    torch.manual_seed(0)
    head = torch.nn.Linear(3, class_count).double()
    lower = torch.randn(1, 3, dtype=torch.float64)
    corners = lower + torch.cartesian_prod(*[torch.tensor([0.0, 0.5])] * 3)
    logits = head(corners)
    bounds = bound_logit_margins(head, Interval(lower, lower + 0.5), torch.tensor([2]))
    assert torch.allclose(bounds[0], (logits[:, 2:3] - logits).amin(0))


@given(
    st.lists(layer_shapes, min_size=1, max_size=2),
    st.sampled_from([1, 3]),
    st.integers(2, 5),
    st.sampled_from([0, 1e-3, 0.05, 0.4]),
    st.integers(0, 999),
)
@torch.no_grad()
def test_bounds_contain_sampled_points(shapes, channels, classes, eps, seed):
    torch.manual_seed(seed)
    shape = (channels, 9, 12)
    model = builders.build_network(*shapes, seed=seed, input_shape=shape, classes=classes).double()
    x = torch.rand(1, *shape, dtype=torch.float64).expand(300, *shape)
    box = model.domain.get_perturbation_box(x, eps)
    labels = torch.randint(classes, (300,))
    fractions = torch.rand_like(x)
    fractions[:200] = fractions[:200].round()  # extremes lie at corners
    points = box.lower.lerp(box.upper, fractions)

    bounds = propagate_interval(model.layers, box)
    features = model.compute_features(points)
    assert (bounds.lower - 1e-12 <= features).all()
    assert (features <= bounds.upper + 1e-12).all()
    explanation = compute_top_k_mask(model.forward_with_scores(x, labels).scores, 2)
    margin_bounds = compute_margin_bounds(model, box, labels, explanation)
    output = model.forward_with_scores(points, labels)
    assert (
        output.logits.gather(1, labels[:, None]) - output.logits >= margin_bounds.label - 1e-12
    ).all()
    observed_gap = compute_top_k_gap(Interval(output.scores, output.scores), explanation)
    assert (observed_gap >= margin_bounds.explanation - 1e-12).all()


class ReluSubclass(nn.ReLU):
    def forward(self, x):
        return -2 * x


@pytest.mark.parametrize(
    "layer", [nn.GELU(), ReluSubclass(), nn.Conv2d(1, 1, 3, padding_mode="reflect")]
)
def test_unsupported_layer_raises_input_error(layer):
    x = torch.zeros(1, 1, 4, 4)
    with pytest.raises(InputError, match="no bound"):
        propagate_interval(nn.Sequential(layer), Interval(x, x))


def test_the_box_is_clipped_to_valid_pixels(robust_model):
    box = robust_model.domain.get_perturbation_box(torch.tensor([[0.0, 0.5, 1.0]]), 0.25)
    assert (box.lower.tolist(), box.upper.tolist()) == ([[0, 0.25, 0.75]], [[0.25, 0.75, 1]])
