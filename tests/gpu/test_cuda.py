"""GPU tests, run by `make gpu`. They depend only on pytest and `interp_core`."""

import logging
from contextlib import suppress
from copy import deepcopy

import pytest
import torch

from interp_core import attack_at_each, certify
from interp_core.config_file import load_config
from interp_core.families.layerwise import rounds
from interp_core.runtime import device
from interp_core.training import checkpoint_store, loader, loop
from tests.recipes import SHAPES, build_bar_dataset, train_all_stages

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA is not available.")


class InterruptingCheckpointStore:
    """Requests a checkpoint after every step, and interrupts training after every 29th save."""

    interval_seconds = 0

    def __init__(self):
        self._contents = {}
        self._save_count = 0
        self.interruption_count = 0

    def load_checkpoint(self, name):
        return self._contents.get(name)

    def save_checkpoint(self, name, step, content):
        self._contents[name] = content
        self._save_count += 1
        if self._save_count % 29 == 0:
            self.interruption_count += 1
            raise InterruptedError


@pytest.fixture(scope="module")
def training_result():
    config = load_config("mnist", ["robustness.eps=0.02"])
    data = build_bar_dataset(samples=2400)
    network = rounds.create_initial_network(config, data)
    for layer in (0, 1):
        network = rounds.train_round(network, data, config, layer=layer, round_index=0)
    return config, data, network.eval()


@pytest.mark.parametrize("preset", SHAPES)
def test_cuda_graph_training_is_bit_identical_to_eager_training(preset, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "interp")
    replayed = train_all_stages(preset)
    assert "without a CUDA graph" not in caplog.text

    def create_eager_step(step_fn, *_):
        return lambda *tensors: step_fn(*(tensor.cuda() for tensor in tensors))

    monkeypatch.setattr(loop, "CudaGraphStep", create_eager_step)
    assert torch.equal(replayed, train_all_stages(preset))


@pytest.mark.parametrize("preset", ["mnist", "mnist-adversarial"])
def test_training_from_host_memory_is_bit_identical(preset, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "interp")
    expected = train_all_stages(preset)
    monkeypatch.setattr(loader, "MAX_GPU_MEMORY_FRACTION", 0)
    assert torch.equal(expected, train_all_stages(preset))
    assert "without a CUDA graph" in caplog.text


@pytest.mark.parametrize("preset", ["mnist-paper", "mnist-adversarial", "mnist-prototypes"])
def test_resumed_training_is_bit_identical(preset):
    expected = train_all_stages(preset)
    store = InterruptingCheckpointStore()
    resumed = None
    with checkpoint_store.use_checkpoint_store(store):
        while resumed is None:
            with suppress(InterruptedError):
                resumed = train_all_stages(preset)
    assert store.interruption_count
    assert torch.equal(resumed, expected)


def test_frozen_neurons_stay_bit_identical(training_result):
    config, data, before = training_result
    after = rounds.train_round(
        deepcopy(before), data, config, layer=1, round_index=1, accepted=[3, 0]
    )
    assert after.head.weight.is_cuda
    assert after.compute_fingerprints(0) == before.compute_fingerprints(0)
    assert after.compute_fingerprints(1)[:2] == [before.compute_fingerprints(1)[n] for n in (3, 0)]
    assert not set(after.compute_fingerprints(1)[2:]) & set(before.compute_fingerprints(1))


def test_gpu_logits_match_cpu_logits(training_result):
    _, data, model = training_result
    cpu_logits, gpu_logits = (
        torch.cat(list(loader.iterate_split_outputs(network, data.test))).cpu()
        for network in (deepcopy(model).cpu(), model)
    )
    assert torch.allclose(cpu_logits, gpu_logits, rtol=0, atol=1e-4)


def test_gpu_certificates_match_cpu_certificates_and_hold_under_pgd(training_result):
    _, data, model = training_result
    x = torch.tensor(data.test.to_inputs())
    outcomes = set()
    for eps in (0.005, 0.02, 0.2):
        cpu_certificate = certify(deepcopy(model).cpu(), x, eps=eps)
        gpu_certificate = certify(model, x.cuda(), eps=eps)
        assert torch.equal(cpu_certificate.prediction, gpu_certificate.prediction.cpu())
        assert torch.equal(cpu_certificate.explanation, gpu_certificate.explanation.cpu())
        outcomes |= set(cpu_certificate.prediction.tolist())
        certified_inputs = x.cuda()[gpu_certificate.prediction]
        skip_mask = certified_inputs.new_zeros(len(certified_inputs), 1, dtype=torch.bool)
        sweep = attack_at_each(
            model,
            certified_inputs,
            model(certified_inputs).argmax(1),
            eps=[eps],
            methods=["pgd"],
            certified=skip_mask,
        )
        assert sweep.standing.all()
    assert outcomes == {True, False}


def test_certificates_are_unchanged_after_an_out_of_memory_retry(training_result, caplog):
    _, data, model = training_result
    x = torch.tensor(data.test.to_inputs()).cuda().repeat(50, 1, 1, 1)
    expected = certify(model, x, eps=0.02).prediction
    torch.cuda.empty_cache()
    memory_limit = torch.cuda.memory_reserved() + 2**28
    torch.cuda.set_per_process_memory_fraction(memory_limit / torch.cuda.mem_get_info()[1])
    try:
        actual = device.retry_on_out_of_memory(lambda: certify(model, x, eps=0.02).prediction)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "halving the batch" in caplog.text
    assert torch.equal(actual, expected)
