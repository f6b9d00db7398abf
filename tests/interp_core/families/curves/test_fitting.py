import numpy as np
import pytest
import torch

from interp_core.config import Budget, EvaluationConfig
from interp_core.config_file import load_config
from interp_core.data.dataset import Dataset, Split
from interp_core.data.schema import PreprocessingSpec
from interp_core.errors import InputError
from interp_core.evaluation import shard
from interp_core.evaluation.summary import summarise_outcomes
from interp_core.families.base import get_family
from interp_core.families.curves.axes import find_sentinels
from interp_core.families.curves.near_duplicates import find_near_duplicates
from interp_core.families.curves.proposal import Decisions, build_network, propose_terms
from interp_core.families.prototypes.train import train_prototypes
from review.curve_descriptions import describe_term


def build_dataset(x, labels, classes=("no", "yes")):
    is_numeric = len(classes) == 1
    rows = Split(x.astype("f4"), labels.astype("f4" if is_numeric else "i8"))
    columns, preparation = tuple("abcd"[: x.shape[1]]), PreprocessingSpec(is_numeric=is_numeric)
    return Dataset(classes, rows[:-800], rows[-800:-400], rows[-400:], columns, preparation)


def fit_network(data, *overrides):
    config = load_config("table", overrides)
    return build_network([fitted.term for fitted in propose_terms(data, config)], data, config)


def predict_test(network, data):
    return network(torch.from_numpy(data.test.values)).detach().numpy()


@pytest.fixture
def x():
    return np.random.default_rng(0).normal(size=(2400, 4))


def test_curves_and_a_pair_are_recovered_and_noise_gets_no_term(x):
    signal = 1000 + 50 * np.sin(2 * x[:, 0]) + 30 * x[:, 1] * x[:, 2]
    data = build_dataset(x, signal + np.random.default_rng(1).normal(0, 10, len(x)), ("price",))
    network = fit_network(data)
    columns = [tuple(axis.column for axis in axes) for axes in network.architecture.terms]
    assert columns[0] == (0,)
    assert (1, 2) in columns
    assert network.list_ignored_columns() == [3]
    assert np.std(predict_test(network, data)[:, 0] - signal[-400:]) < 8


def test_three_classes_are_learned(x):
    data = build_dataset(x, np.digitize(x[:, 0] + x[:, 1], [-0.7, 0.7]), ("low", "mid", "high"))
    assert (predict_test(fit_network(data), data).argmax(1) == data.test.labels).mean() > 0.95


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*range(50), *[-9] * 5, *[-8] * 5], [-9, -8]),
        ([*range(50), *[999] * 40], [999]),
        ([*range(-2, 50)] * 3, []),
        ([0] * 500 + [*range(100, 200)], []),
        ([*range(50), 999], []),
    ],
)
def test_sentinels_are_repeated_values_apart_from_the_others(values, expected):
    assert find_sentinels(np.array(values, "f4")).tolist() == expected


def test_sentinel_and_missing_cells_get_their_own_values(x):
    labels = x[:, 0] > 0
    x[:, 0] = 50 + 10 * x[:, 0]
    x[::10, 0], labels[::10] = -9, True
    x[1::10, 0], labels[1::10] = np.nan, False
    data = build_dataset(x, labels)
    assert (predict_test(fit_network(data), data).argmax(1) == data.test.labels).mean() > 0.98


@pytest.mark.parametrize("family", ["curves", "prototypes"])
def test_outliers_change_neither_accuracy_nor_tolerances(x, family):
    labels = x[:, 0] + x[:, 1] > 0
    x[::200, 0] = 1e9 + 1e5 * np.arange(12)
    data = build_dataset(x, labels)
    if family == "curves":
        network = fit_network(data)
    else:
        overrides = ["training.epochs=3", "robustness.eps=0.002", "prototypes.per_class=2"]
        network, _ = train_prototypes(data, load_config("table-prototypes", overrides))
    assert (predict_test(network, data).argmax(1) == data.test.labels).mean() > 0.93
    assert network.domain.span[0] == pytest.approx(float(network.domain.span[1]), rel=0.3)


@pytest.mark.parametrize(("key", "sign"), [("rising", 1), ("falling", -1)])
def test_constrained_column_is_monotone_in_every_row(x, key, sign):
    data = build_dataset(x, sign * (x[:, 0] + np.sin(3 * x[:, 0])) + x[:, 0] * x[:, 1] / 4, ("y",))
    rows = torch.from_numpy(data.test.values[:20]).repeat(60, 1, 1)
    rows[..., 0] = torch.linspace(-4, 4, 60)[:, None]
    free, constrained = (
        sign * fit_network(data, *overrides)(rows.flatten(0, 1)).view(60, -1).diff(dim=0)
        for overrides in ((), (f"curves.{key}=[a]",))
    )
    assert free.min() < -0.1
    assert constrained.min() > -1e-5
    assert constrained.sum(0).min() > 4


def test_removing_a_column_revises_only_the_curve_that_depended_on_it(x):
    x[:, 1] = x[:, 0] + x[:, 1] / 2
    data = build_dataset(x, x[:, :3].sum(1) + x[:, 3].clip(-0.1, 0.1)[::-1], ("y",))
    config = load_config("table", ["curves.pairs=0", "curves.forbid=[d]"])
    accepted = [
        fitted.term for fitted in propose_terms(data, config) if fitted.term.columns != (0,)
    ]
    revised = propose_terms(data, config, Decisions(accepted, frozenset({(0,)})))
    assert [fitted.term.columns for fitted in revised] == [(1,)]


@pytest.mark.parametrize(("difference_weight", "expected_count"), [(0.8, 1), (8, 2)])
def test_near_duplicate_is_kept_only_on_strong_evidence(x, difference_weight, expected_count):
    x[:, 1] = x[:, 0] + 0.1 * x[:, 2]
    target = x[:, 0] + difference_weight * (x[:, 0] - x[:, 1]) + x[:, 3]
    data = build_dataset(x[:, :2], target, ("y",))
    proposal = propose_terms(data, load_config("table"))
    assert len(proposal) == expected_count
    axes = [fitted.term.axes[0] for fitted in proposal]
    others = find_near_duplicates(axes, data.train)[axes[0].column]
    assert ("nearly repeats" in describe_term(proposal[0], data, others)) == (expected_count == 2)


def test_tolerances_are_in_the_columns_units(x):
    network = fit_network(build_dataset(x, x[:, 0] + x[:, 1] > 0), "curves.tolerances={a: 0.25}")
    radius = network.domain.get_perturbation_radius(torch.zeros(1, 4), 0.05)
    assert radius[0, :2].tolist() == pytest.approx([0.25, 0.05 * 1.35], rel=0.05)


@pytest.mark.parametrize("override", ["curves.forbid=[e]", "curves.rising=[a]"])
def test_setting_that_does_not_fit_the_data_is_refused(x, override):
    data = build_dataset(x, np.arange(len(x)) % 3, ("low", "mid", "high"))
    with pytest.raises(InputError, match=override.partition("=")[0]):
        get_family("curves").check_architecture(load_config("table", [override]), data)


@pytest.mark.parametrize("override", ["layers.0.neurons=8", "training.epochs=3"])
def test_network_setting_on_the_table_preset_selects_the_dense_network(override):
    dense = load_config("table-dense", [override])
    assert load_config("table", [override]) == dense.model_copy(update={"name": "table"})
    assert load_config("table", ["training.balance=false"], eps=0.01).family == "curves"


def test_long_test_split_has_exact_labels_and_a_sampled_explanation_attack(x, monkeypatch):
    data = build_dataset(x, x.sum(1) + np.sin(99 * x[:, 0]) > 0)
    network = fit_network(data, "curves.pairs=0").requires_grad_(False)
    config = EvaluationConfig(eps=(0.1,), k=1, budget=Budget(steps=4, auto_pgd_steps=2, queries=2))
    rows, labels = torch.from_numpy(data.test.values), torch.from_numpy(data.test.labels)
    summaries = []
    for sample_count in (400, 200):
        monkeypatch.setattr(shard, "SEARCH_SAMPLE_COUNT", sample_count)
        outcomes = shard.evaluate_shard(network, rows, labels, config, max_certificate_checks=4)
        summaries.append(summarise_outcomes(outcomes, config))
    assert [summary.searched_samples for summary in summaries] == [None, 200]
    whole, sampled = (summary.robustness[0] for summary in summaries)
    assert sampled.attacked == sampled.certified == whole.certified
    assert sampled.explanation_certified <= sampled.explanation_attacked < sampled.attacked - 0.1
    assert sampled.explanation_attacked == pytest.approx(whole.explanation_attacked, abs=0.03)
