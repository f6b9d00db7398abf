import pytest
import torch

import interp_core
from interp_core.errors import InputError
from tests import builders


def test_certificates_shrink_with_eps_and_the_explanation_implies_the_label(robust_model, samples):
    small, large = (interp_core.certify(robust_model, samples[0], eps=eps) for eps in (0.02, 0.1))
    assert 0 < large.explanation.sum() < large.prediction.sum() < small.prediction.sum()
    assert not (large.prediction & ~small.prediction).any()
    assert not (large.explanation & ~large.prediction).any()


@pytest.mark.parametrize("k", [None, 3])
def test_the_radius_is_the_largest_certified_eps(robust_model, samples, k):
    radius = interp_core.certified_radius(robust_model, samples[0], k=k)
    at_radius, above_radius = (
        interp_core.certify(robust_model, samples[0], eps=radius + offset) for offset in (0, 2**-9)
    )
    field = "explanation" if k else "prediction"
    assert radius.median() > 0.02
    assert getattr(at_radius, field)[radius > 0].all()
    assert not getattr(above_radius, field).any()


@torch.no_grad()
def test_tied_outputs_are_not_certified(samples):
    model = builders.build_network({"neurons": 4})
    model.head.weight.zero_()
    model.head.bias.zero_()
    assert not interp_core.certify(model, samples[0], eps=0).prediction.any()
    model.head.bias[0] = 1
    certificate = interp_core.certify(model, samples[0], eps=0.3)
    assert certificate.prediction.all()
    assert not certificate.explanation.any()


@pytest.mark.parametrize(
    ("corrupt_input", "eps", "message"),
    [
        (lambda x: x * 255, 0.1, r"lie in \[0, 1\]"),
        (lambda x: x * torch.nan, 0.1, "finite"),
        (lambda x: x.byte(), 0.1, "floats"),
        (lambda x: x[0], 0.1, "shape"),
        (lambda x: x, -0.1, "eps"),
    ],
)
def test_invalid_input_raises_input_error(robust_model, samples, corrupt_input, eps, message):
    with pytest.raises(InputError, match=message):
        interp_core.certify(robust_model, corrupt_input(samples[0]), eps=eps)
