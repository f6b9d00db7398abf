"""CUDA graph capture, simulated on the CPU. The tests that need a GPU are in tests/gpu."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from interp_core.training import cuda_graph, loader, loop
from tests.recipes import train_all_stages

HOST_SYNC_OPERATORS = ("_local_scalar_dense", "nonzero", "lift_fresh", "masked_select")


@pytest.mark.parametrize(
    "preset",
    [
        "mnist",
        "mnist-paper",
        "cmnist-paper",
        "mnist-adversarial",
        "mnist-prototypes",
        "table-dense",
    ],
)
def test_traced_step_has_no_host_sync_and_matches_eager_training(preset, monkeypatch):
    """Tracing, like CUDA graph capture, freezes all Python scalars and branches."""

    def trace_step(step_fn, *_):
        traces = []

        def run_traced_step(*tensors):
            if not traces:
                traces.append(make_fx(lambda *arguments: step_fn(*arguments))(*tensors))
                assert not [name for name in HOST_SYNC_OPERATORS if name in traces[0].code]
                return torch.zeros(())
            with torch.no_grad():
                return traces[0](*tensors)

        return run_traced_step

    monkeypatch.setattr(loader, "fits_on_device", lambda *_: True)
    monkeypatch.setattr(loop, "supports_cuda_graphs", lambda _: True)
    monkeypatch.setattr(loop, "CudaGraphStep", lambda step_fn, *_: step_fn)
    eager_weights = train_all_stages(preset, 150)
    monkeypatch.setattr(loop, "CudaGraphStep", trace_step)
    assert torch.allclose(train_all_stages(preset, 150), eager_weights, atol=1e-4)


@pytest.mark.parametrize(
    ("capture_result", "expected_replay_count"), [("valid", 3), ("stale", 1), ("error", 0)]
)
def test_graph_is_used_only_if_it_matches_the_eager_step(
    monkeypatch, capture_result, expected_replay_count
):
    total = torch.zeros(())
    step_count = torch.zeros(())
    replay_count = 0

    def add_amount(amount):
        step_count.add_(1)
        return total.add_(amount)

    def capture_fake_graph(step):
        if capture_result == "error":
            raise RuntimeError("operation not permitted when stream is capturing")

        def replay_graph():
            nonlocal replay_count
            replay_count += 1
            return add_amount(2) if capture_result == "stale" else step()

        return replay_graph

    monkeypatch.setattr(cuda_graph, "run_warmup_step", lambda step: step())
    monkeypatch.setattr(cuda_graph, "capture_graph", capture_fake_graph)
    graph_step = cuda_graph.CudaGraphStep(add_amount, [total], [total, step_count])
    assert [graph_step(amount).item() for amount in torch.arange(1.0, 6)] == [1, 3, 6, 10, 15]
    assert (step_count, replay_count) == (5, expected_replay_count)
