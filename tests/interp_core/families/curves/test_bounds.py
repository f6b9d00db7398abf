from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from interp_core.attacks.api import attack
from interp_core.data.schema import PreprocessingSpec
from interp_core.families.curves.architecture import Axis, CurveArchitecture
from interp_core.families.curves.network import CurveNetwork
from interp_core.inference.waterfall import compute_waterfall, find_counterexample
from interp_core.model import compute_top_k_mask
from interp_core.verification.certificates import bound_output, certify

A = Axis(column=0, levels=(-2,), knots=(0, 1, 2, 4, 5), spread=1)
B = Axis(column=1, knots=(0, 2, 3, 5), spread=1)
C = Axis(column=2, levels=(7,), knots=(0, 1, 3, 5), spread=1)
COLOUR = Axis(column=3, levels=(-1, 0, 1))
COARSE_A = A.model_copy(update={"knots": (0, 2, 5)})
TERMS = ((A,), (B,), (C,), (COLOUR,), (B, COARSE_A), (COLOUR, C), (A, COLOUR))


def build_random_network(seed, class_count, terms=TERMS):
    preparation = PreprocessingSpec(
        categories={"colour": ("red", "blue")}, is_numeric=class_count == 1
    )
    architecture = CurveArchitecture(
        columns=("a", "b", "c", "colour"),
        classes=tuple("wxyz"[:class_count]),
        preparation=preparation,
        terms=terms,
        spans=(4, 4, 4, 0),
    )
    network = CurveNetwork(architecture).requires_grad_(False)
    network.values.normal_(generator=torch.Generator().manual_seed(seed))
    return network.double()


def list_neighbours(row, radius):
    """Enumerate the threat model on a grid of halves, which holds every knot and every end."""
    steps = torch.arange(-radius, radius + 0.25, 0.5).tolist()
    choices = [
        [cell] if cell != cell or cell == code else [min(5, max(0, cell + step)) for step in steps]
        for cell, code in zip(row[:3], (-2, None, 7), strict=True)
    ]
    return torch.tensor(list(product(*choices, row[3:])), dtype=torch.float64)


NUMBERS = [index / 2 for index in range(11)]
ROWS = st.tuples(
    st.sampled_from([*NUMBERS, -2.0]),
    st.sampled_from([*NUMBERS, torch.nan]),
    st.sampled_from([*NUMBERS, 7.0]),
    st.sampled_from([-1.0, 0.0, 1.0, torch.nan]),
)
RADII = st.sampled_from([0, 0.5, 1, 2.5])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000), st.integers(2, 4), ROWS, RADII)
def test_label_certificate_equals_brute_force_and_top_k_is_sound(seed, class_count, row, radius):
    network = build_random_network(seed, class_count)
    x, eps = torch.tensor([row], dtype=torch.float64), radius / 4
    clean = network.forward_with_scores(x)
    labels = clean.logits.argmax(1)
    neighbours = network.forward_with_scores(list_neighbours(row, radius))
    is_stable = bool((neighbours.logits.argmax(1) == labels).all())

    certificate = certify(network, x, eps=eps, k=2)
    assert bool(certificate.prediction) == is_stable
    assert bool(attack(network, x, labels, method="exact", eps=eps).broken) != is_stable
    assert (find_counterexample(network, x, eps) is None) == is_stable
    if certificate.explanation:
        expected = compute_top_k_mask(clean.scores, 2)
        assert (compute_top_k_mask(neighbours.scores, 2) == expected).all()


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000), ROWS, RADII)
def test_regression_bounds_equal_brute_force(seed, row, radius):
    network = build_random_network(seed, 1)
    bounds = bound_output(network, torch.tensor([row], dtype=torch.float64), eps=radius / 4)
    outputs = network(list_neighbours(row, radius))
    assert [bounds.lower.item(), bounds.upper.item()] == pytest.approx(
        [outputs.min().item(), outputs.max().item()]
    )


def test_chain_of_numeric_pairs_is_refused():
    with pytest.raises(ValueError, match="at most one pair"):
        build_random_network(0, 2, ((A, B), (B, C)))


def test_waterfall_and_smallest_change_match_a_case_worked_by_hand():
    network = build_random_network(0, 2, ((A,), (B,))).float()
    network.get_table(0)[:, 0, 0] = torch.tensor([0, 9, -2, -1, 0, 2, 3])  # a − 2
    network.get_table(1)[:, 0, 0] = torch.tensor([0, 0, 0.2, 0.3, 0.5])  # b / 10
    network.bias.fill_(0.25)
    waterfall = compute_waterfall(network, torch.tensor([[4.0, 2, 0, 0]]), [["a", "b"]])
    assert [step.contribution for step in waterfall.steps] == pytest.approx([2, 0.2])
    assert (waterfall.base, waterfall.total) == pytest.approx((0.25, 2.45))
    assert str(waterfall.smallest_change) == "a 4 → 1 gives w"
