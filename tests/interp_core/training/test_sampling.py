import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from interp_core.config import RunConfig, TrainingConfig
from interp_core.config_file import PRESETS, load_config
from interp_core.runtime.seeding import create_generator
from interp_core.training.loop import fit
from interp_core.training.sampling import compute_class_weights, sample_epoch_indices


def record_sampled_indices(labels, *, balance):
    weight = torch.nn.Parameter(torch.zeros(1))
    batches = []

    def compute_loss(batch):
        batches.append(batch.rows.clone())
        return weight.sum()

    fit(
        [weight],
        compute_loss,
        sample_count=len(labels),
        labels=labels,
        epochs=2,
        config=TrainingConfig(batch_size=100, balance=balance),
        generator=create_generator(0),
        description="Sampling",
    )
    return torch.cat(batches)


def create_labels(*class_sizes):
    return torch.repeat_interleave(torch.tensor(class_sizes))


def test_strongly_imbalanced_classes_are_sampled_equally_often():
    labels = create_labels(950, 50)
    assert labels[record_sampled_indices(labels, balance=False)].sum() == 100
    assert abs(labels[record_sampled_indices(labels, balance=True)].sum() - 1000) < 30


@pytest.mark.parametrize(
    "labels", [create_labels(500, 500), create_labels(800, 0, 200), create_labels(950, 50).float()]
)
def test_mild_imbalance_and_regression_are_sampled_as_without_balancing(labels):
    balanced, plain = (record_sampled_indices(labels, balance=flag) for flag in (True, False))
    assert torch.equal(balanced, plain)


def test_several_rare_classes_share_the_rate_of_the_largest():
    labels = create_labels(600, 300, 60, 40)
    fractions = labels[record_sampled_indices(labels, balance=True)].bincount() / 2000
    assert fractions.tolist() == pytest.approx([0.4, 0.2, 0.2, 0.2], abs=0.02)


@pytest.mark.parametrize("preset", ["table", "table-dense", "table-prototypes"])
def test_table_presets_oversample_a_tiny_class_only_if_it_is_one_of_two(preset):
    config = load_config(preset).training
    weights = compute_class_weights(create_labels(7, 40, 480, 450, 19), config)
    assert weights.tolist() == [1, 4, 1, 1, 1]
    assert compute_class_weights(create_labels(480, 450, 19), config) is None
    assert compute_class_weights(create_labels(480, 12), config).tolist() == [1, 40]


def test_a_single_sample_does_not_dominate_an_epoch():
    labels = create_labels(999, 1)
    assert 0.05 < labels[record_sampled_indices(labels, balance=True)].float().mean() < 0.12


@given(weights=st.lists(st.integers(1, 50), min_size=1, max_size=40), seed=st.integers(0, 99))
def test_each_index_occurs_its_expected_number_of_times(weights, seed):
    weights = torch.tensor(weights, dtype=torch.float64)
    indices = sample_epoch_indices(len(weights), weights, create_generator(seed))
    expected_counts = len(weights) * weights / weights.sum()
    assert (indices.bincount(minlength=len(weights)) - expected_counts).abs().max() < 1


def test_new_runs_balance_and_stored_configs_do_not():
    assert all(load_config(preset).training.balance for preset in PRESETS)
    assert not load_config("table", ["training.balance=false"]).training.balance
    assert not RunConfig.model_validate({"layers": [{"neurons": 1}]}).training.balance
