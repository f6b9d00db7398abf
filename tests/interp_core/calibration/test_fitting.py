from copy import deepcopy
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

from interp_core.calibration.assessment import assess_inputs
from interp_core.calibration.fitting import fit_calibration, fit_probability_scaling
from interp_core.config import TrainingConfig
from interp_core.config_file import load_config
from interp_core.data.dataset import Dataset, Split
from interp_core.data.schema import OTHER_CATEGORY, PreprocessingSpec
from interp_core.evaluation.scores import compute_calibration_error
from interp_core.families.layerwise.rounds import create_initial_network
from interp_core.families.onnx_export import export_onnx
from interp_core.families.serialization import deserialise_model, serialise_model


def calibrate_copy(model, data):
    model = deepcopy(model).eval().requires_grad_(False)
    model.calibration = fit_calibration(model, data, TrainingConfig())
    return model


def compute_abstention_rate(model, x):
    return assess_inputs(model, torch.as_tensor(x)).abstained.float().mean()


@pytest.fixture(scope="module", params=["robust_model", "prototype_model"])
def uncalibrated_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def model(uncalibrated_model, digits):
    return calibrate_copy(uncalibrated_model, digits)


def test_model_abstains_on_foreign_images_and_rarely_on_test_images(model, digits):
    x = torch.tensor(digits.test.to_inputs())
    blank_frames = torch.linspace(0, 1, 20).view(-1, 1, 1, 1).expand(-1, 1, 28, 28)
    noise = torch.rand(50, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    assert compute_abstention_rate(model, x) <= 0.02
    for foreign in (blank_frames, noise, 1 - x[:50]):
        assert compute_abstention_rate(model, foreign) == 1


@pytest.mark.parametrize("start", range(0, 300, 60))
def test_small_splits_keep_abstentions_under_five_percent(robust_model, digits, start):
    small = replace(
        digits, train=digits.train[start : start + 60], validation=digits.validation[start:][:6]
    )
    model = calibrate_copy(robust_model, small)
    assert compute_abstention_rate(model, digits.test.to_inputs()) <= 0.05
    assert compute_abstention_rate(model, torch.zeros(1, 1, 28, 28)) == 1


def test_calibration_is_stored_and_changes_no_logit_or_fingerprint(
    model, uncalibrated_model, samples
):
    x = torch.cat([samples[0], 1 - samples[0]])
    loaded = deserialise_model(serialise_model(model))
    assert loaded.compute_all_fingerprints() == uncalibrated_model.compute_all_fingerprints()
    assert torch.equal(loaded(x), uncalibrated_model(x))
    expected, actual = assess_inputs(model, x), assess_inputs(loaded, x)
    assert torch.equal(actual.abstained, expected.abstained)
    assert torch.equal(actual.probabilities, expected.probabilities)
    assert not assess_inputs(uncalibrated_model, x).abstained.any()


def test_onnx_gives_the_same_abstentions_and_probabilities(model, samples):
    x = torch.cat([samples[0][:20], 1 - samples[0][:20]])
    session = onnxruntime.InferenceSession(export_onnx(model))
    abstained, probabilities = session.run(["abstained", "probabilities"], {"input": x.numpy()})
    expected = assess_inputs(model, x)
    assert abstained.tolist() == expected.abstained.tolist()
    assert 20 <= abstained.sum() < 25
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=1e-4)


@pytest.mark.parametrize("scale", [0.25, 1, 4])
def test_temperature_recovers_the_scale_of_the_logits(scale):
    generator = torch.Generator().manual_seed(0)
    true_logits = 2 * torch.randn(4000, 3, generator=generator)
    labels = true_logits.softmax(1).multinomial(1, generator=generator)[:, 0]
    scaling = fit_probability_scaling(scale * true_logits, labels, torch.zeros(3))
    assert scaling.temperature.item() == pytest.approx(scale, rel=0.1)


def test_a_few_correct_validation_samples_do_not_give_certainty():
    logits = torch.tensor([[1.0, 0.0]]).repeat(8, 1)
    scaling = fit_probability_scaling(logits, torch.zeros(8, dtype=torch.int64), torch.zeros(2))
    assert 0.75 < scaling.compute_probabilities(logits)[0, 0] < 0.97


def test_calibration_error_weights_the_bins_by_size():
    confidence = np.array([0.55, 0.55, 0.55, 0.55, 1.0])
    is_correct = np.array([True, True, True, False, False])
    assert compute_calibration_error(confidence, is_correct) == pytest.approx(0.8 * 0.2 + 0.2 * 1)


def test_heavy_tails_and_frequent_rare_categories_do_not_cause_abstentions():
    rng = np.random.default_rng(0)
    values = rng.lognormal(0, 1.5, (2130, 22)).astype(np.float32)
    values[:, 0] = rng.choice([OTHER_CATEGORY, 0, 1], len(values), p=[0.2, 0.4, 0.4])
    values[:, 1] = rng.integers(2, size=len(values))
    rows = Split(values, rng.integers(2, size=len(values)))
    columns = tuple(f"c{index}" for index in range(22))
    preparation = PreprocessingSpec(categories={"c0": ("a", "b"), "c1": ("a", "b")})
    data = Dataset(("no", "yes"), rows[:115], rows[115:130], rows[130:], columns, preparation)
    model = calibrate_copy(create_initial_network(load_config("table-dense"), data), data)
    assert compute_abstention_rate(model, data.test.values) <= 0.05
    unknown_category = data.test.values.copy()
    unknown_category[:, 1] = OTHER_CATEGORY
    assert compute_abstention_rate(model, unknown_category) == 1
    limits = model.calibration.columns
    assert not np.isin(torch.cat([limits.lower[2:], limits.upper[2:]]), values).any()
