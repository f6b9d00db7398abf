from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from interp_core import attack, attack_at_each
from interp_core.config import LABEL_ATTACKS, Budget
from interp_core.errors import InputError

BUDGET = Budget(steps=10, auto_pgd_steps=10, queries=150)
EPS = 0.05
WEIGHTS = torch.tensor([3.0, -2.0, 1.0, -2.0])
X = 0.2 + 0.6 * torch.rand(60, 4, generator=torch.Generator().manual_seed(0))
LABELS = (X @ WEIGHTS > 0).long()
EXPECTED_BROKEN = (X @ WEIGHTS).abs() < EPS * WEIGHTS.abs().sum()


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def compute_logits(x):
    margin = x.flatten(1) @ WEIGHTS.to(x)
    return torch.stack([-margin, margin], 1) / 2


def run_attack(model, method="pgd", x=X, labels=LABELS):
    return attack(model, x, labels, method=method, eps=EPS, budget=BUDGET)


SUPPORTED_MODELS = {
    "confident softmax": lambda x: (30 * compute_logits(x)).softmax(1),
    "log-softmax": lambda x: (30 * compute_logits(x)).log_softmax(1),
    "large logits": lambda x: 1e4 * compute_logits(x),
    "single logit": lambda x: x @ WEIGHTS[:, None],
    "squeezed logit": lambda x: (x @ WEIGHTS).squeeze(),
    "trailing dimensions": lambda x: compute_logits(x)[..., None, None],
    "dict": lambda x: {"logits": compute_logits(x)},
    "attribute": lambda x: SimpleNamespace(logits=compute_logits(x)),
    "in-place input": lambda x: compute_logits(x.sub_(0.5)),
}


@pytest.mark.parametrize("method", LABEL_ATTACKS)
@pytest.mark.parametrize("name", SUPPORTED_MODELS)
def test_attack_is_exact_for_every_output_format(name, method):
    x = X.clone()
    result = run_attack(Lambda(SUPPORTED_MODELS[name]), method, x)
    assert 10 < EXPECTED_BROKEN.sum() < 50
    assert torch.equal(result.broken, EXPECTED_BROKEN)
    assert torch.equal(x, X)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: (1e4 * compute_logits(x)).softmax(1), "saturated"),
        (lambda x: (1e2 * x).sigmoid(), "saturated"),
        (lambda x: (x @ WEIGHTS).sigmoid(), "final sigmoid"),
        (lambda x: compute_logits(x) * torch.nan, "NaN"),
        (lambda x: compute_logits(x).argmax(1), "not a float tensor"),
        (lambda x: (x, compute_logits(x)), "returns tuple"),
        (lambda x: x[:, :, None] * x[:, None], r"shape \[60, 4, 4\]"),
        (lambda x: compute_logits(x) + torch.randn(len(x), 2), "random"),
        (nn.BatchNorm1d(4, track_running_stats=False), "rest of the batch"),
        (lambda x: compute_logits(x.detach()), "needs gradients"),
        (lambda x: compute_logits((255 * x).round() / 255), "needs gradients"),
        (nn.Linear(4, 2).double(), "fails on inputs .* torch.float32"),
    ],
)
def test_a_model_that_would_give_a_wrong_figure_is_rejected(function, message):
    with pytest.raises(InputError, match=message):
        run_attack(Lambda(function))


def test_square_needs_no_gradient_and_perturbs_features_of_any_shape():
    model = Lambda(lambda x: compute_logits(x.detach()))
    assert torch.equal(run_attack(model, "square", X[:, None]).broken, EXPECTED_BROKEN)


def test_a_model_in_train_mode_is_attacked_in_eval_mode_and_left_unchanged():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), Lambda(compute_logits))
    model[2].eval()
    state = deepcopy(model.state_dict())
    assert torch.equal(run_attack(model).broken, EXPECTED_BROKEN)
    sweep = attack_at_each(model, X, LABELS, eps=[EPS], budget=BUDGET)
    assert torch.equal(sweep.standing[:, 0], ~EXPECTED_BROKEN)
    assert [module.training for module in model] == [True, True, False]
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("method", LABEL_ATTACKS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_results_are_within_eps_and_misclassified(dtype, method):
    x = X.to(dtype)
    result = run_attack(Lambda(compute_logits), method, x)
    assert result.inputs.dtype == dtype
    assert (result.inputs.double() - x.double()).abs().max() <= EPS
    assert torch.equal(result.broken, compute_logits(result.inputs).argmax(1) != LABELS)
    assert result.broken.sum() >= EXPECTED_BROKEN.sum() - 3


@pytest.mark.parametrize("grad_mode", [torch.inference_mode, torch.no_grad, torch.enable_grad])
def test_attack_works_in_every_grad_mode(grad_mode):
    model = Lambda(compute_logits)
    with grad_mode():
        x = X.clone().requires_grad_()
        assert torch.equal(run_attack(model, x=x, labels=LABELS.clone()).broken, EXPECTED_BROKEN)
        sweep = attack_at_each(model, x, LABELS.clone(), eps=[EPS], budget=BUDGET)
    assert torch.equal(sweep.standing[:, 0], ~EXPECTED_BROKEN)


def test_arguments_of_the_wrong_type_are_rejected():
    model = Lambda(compute_logits)
    with pytest.raises(InputError, match="x must be a tensor, not ndarray"):
        run_attack(model, x=X.numpy())
    with pytest.raises(InputError, match="labels must be a tensor, not list"):
        run_attack(model, labels=LABELS.tolist())
    with pytest.raises(InputError, match="eps must be a number"):
        attack(model, X, LABELS, method="pgd", eps=[EPS] * len(X))
