import foolbox
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from interp_core import attack, certify
from interp_core.attacks import api
from interp_core.attacks.auto_pgd import compute_checkpoint_schedule
from interp_core.attacks.base import AdversarialCandidate
from interp_core.config import LABEL_ATTACKS, Budget
from interp_core.domain import Domain
from interp_core.errors import InputError
from interp_core.model import compute_top_k_mask

SMALL_BUDGET = Budget(steps=10, auto_pgd_steps=10, queries=100)
parametrize_method = pytest.mark.parametrize("method", LABEL_ATTACKS)


@parametrize_method
def test_broken_samples_are_misclassified_and_within_eps(robust_model, samples, method):
    x, labels = samples
    result = attack(robust_model, x, labels, method=method, eps=0.2, budget=SMALL_BUDGET)
    assert torch.equal(result.broken, robust_model(result.inputs).argmax(1) != labels)
    assert result.broken.sum() > (robust_model(x).argmax(1) != labels).sum()
    assert (result.inputs - x).abs().max() <= 0.2 + 1e-6
    assert 0 <= result.inputs.min() <= result.inputs.max() <= 1


@parametrize_method
def test_eps_zero_gives_the_clean_accuracy(robust_model, samples, method):
    x, labels = samples
    result = attack(robust_model, x, labels, method=method, eps=0)
    assert torch.equal(result.broken, robust_model(x).argmax(1) != labels)
    assert torch.equal(result.inputs, x)


@parametrize_method
@given(seed=st.integers(0, 999), shift=st.sampled_from([0, -100]))
@torch.no_grad()
def test_attack_is_exact_on_a_binary_linear_tabular_model(method, seed, shift):
    """A row can be broken if and only if its margin is less than ε · span · |weights|."""
    torch.manual_seed(seed)
    x = torch.randn(40, 4) * torch.tensor([1, 50, 0.01, 1])
    model = nn.Linear(4, 2)
    domain = Domain.of_table(x.std(0) * torch.tensor([4, 4, 4, 0]))
    model.weight /= x.std(0)
    model.bias += shift
    top = model(x).topk(2)
    worst_margin = top.values[:, 0] - top.values[:, 1]
    worst_margin -= 0.1 * (model.weight[0] - model.weight[1]).abs() @ domain.span
    result = attack(
        model, x, top.indices[:, 0], method=method, eps=0.1, budget=SMALL_BUDGET, domain=domain
    )
    is_unambiguous = worst_margin.abs() > 1e-3
    assert torch.equal(result.broken[is_unambiguous], (worst_margin < 0)[is_unambiguous])
    assert torch.equal(result.inputs[:, 3], x[:, 3])


@parametrize_method
def test_missing_values_are_not_perturbed(method):
    class ImputingLinear(nn.Linear):
        def forward(self, x):
            return super().forward(x.nan_to_num())

    torch.manual_seed(0)
    x = torch.randn(50, 3)
    model = ImputingLinear(3, 3)
    x[::2, 1] = torch.nan
    labels = model(x).argmax(1)
    domain = Domain.of_table(torch.full((3,), 4.0))
    result = attack(model, x, labels, method=method, eps=0.3, budget=SMALL_BUDGET, domain=domain)
    assert result.broken[::2].any()
    assert torch.equal(result.inputs.isnan(), x.isnan())


def test_candidates_outside_eps_are_clipped_and_verified(robust_model, samples, monkeypatch):
    def run_unbounded_attack(model, batch, budget, generator):
        yield AdversarialCandidate(batch.rows, 1 - batch.x)

    monkeypatch.setitem(api.ATTACKS, "pgd", run_unbounded_attack)
    x, labels = samples
    is_certified = certify(robust_model, x, eps=0.02).prediction & (
        robust_model(x).argmax(1) == labels
    )
    result = attack(robust_model, x, labels, method="pgd", eps=0.02)
    assert is_certified.any()
    assert not result.broken[is_certified].any()


def test_the_explanation_attack_changes_the_top_k_and_keeps_the_label(robust_model, samples):
    x, labels = samples
    result = attack(robust_model, x, labels, method="explanation", eps=0.15)
    before, after = (
        robust_model.forward_with_scores(inputs[result.broken]) for inputs in (x, result.inputs)
    )
    assert result.broken.sum() > 20
    assert torch.equal(after.logits.argmax(1), labels[result.broken])
    assert (
        (compute_top_k_mask(before.scores, 3) != compute_top_k_mask(after.scores, 3)).any(1).all()
    )


@pytest.mark.parametrize("method", [*LABEL_ATTACKS, "explanation"])
def test_no_attack_breaks_a_certified_sample(robust_model, digits, method):
    x = torch.tensor(digits.test.to_inputs())
    certificate = certify(robust_model, x, eps=0.1)
    x = x[certificate.explanation if method == "explanation" else certificate.prediction][:100]
    assert len(x) > 10
    assert not attack(
        robust_model, x, robust_model(x).argmax(1), method=method, eps=0.1
    ).broken.any()


@pytest.mark.parametrize("eps", [0.1, 0.2])
def test_pgd_is_as_strong_as_foolbox(robust_model, digits, eps):
    x, labels = torch.tensor(digits.test.to_inputs()), torch.tensor(digits.test.labels)
    torch.manual_seed(0)
    foolbox_model = foolbox.PyTorchModel(robust_model, bounds=(0, 1), device="cpu")
    foolbox_attack = foolbox.attacks.LinfPGD(steps=40, rel_stepsize=Budget().step_fraction)
    # With one random start per sample, the success rate varies by as much as the tolerance.
    x, labels = x.repeat(4, 1, 1, 1), labels.repeat(4)
    foolbox_broken = foolbox_attack(foolbox_model, x, labels, epsilons=eps)[2]
    pgd_broken = attack(robust_model, x, labels, method="pgd", eps=eps).broken
    assert pgd_broken.float().mean() >= foolbox_broken.float().mean() - 0.005


def test_auto_pgd_checkpoints_match_croce_and_hein():
    assert list(compute_checkpoint_schedule(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


def test_invalid_arguments_raise_input_error(robust_model, samples):
    x, labels = samples
    with pytest.raises(InputError, match="Unknown attack method 'deepfool'"):
        attack(robust_model, x, labels, method="deepfool", eps=0.1)
    with pytest.raises(InputError, match="between 0 and 9"):
        attack(robust_model, x, labels + 1, method="pgd", eps=0.1)
    with pytest.raises(InputError, match="one per input"):
        attack(robust_model, x, labels[1:], method="pgd", eps=0.1)
