"""Capturing a training step as a CUDA graph, and replaying it.

The networks are so small that kernel launch overhead would otherwise dominate on a GPU.
"""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor

StepFunction = Callable[[], Tensor]
REPLAY_TOLERANCE = 0.02
"""The largest accepted error of a replayed weight update, relative to the eager update's norm."""


def supports_cuda_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class CudaGraphStep:
    """Calls `step_fn` through a CUDA graph. The next call overwrites the returned tensor.

    Call 1 warms up, call 2 captures, and call 3 validates the graph against eager execution on a
    new batch, because capture freezes all Python scalars and branches. It falls back to eager
    execution if validation fails or the step needs the host, as for data too large for the GPU.

    Args:
        step_fn: One training step, whose tensor arguments keep their shapes between calls.
        weights: The tensors whose updates are compared in validation.
        state: All tensors that `step_fn` modifies.
    """

    def __init__(
        self, step_fn: Callable[..., Tensor], weights: Sequence[Tensor], state: Sequence[Tensor]
    ) -> None:
        self._step_fn = step_fn
        self._weights = weights
        self._state = state
        self._static_inputs = list[Tensor]()
        self._call_count = 0
        self._graph_step: StepFunction | None = None

    def __call__(self, *tensors: Tensor) -> Tensor:
        if not self._static_inputs:
            device = self._weights[0].device
            self._static_inputs = [torch.empty_like(tensor, device=device) for tensor in tensors]
        for static_input, tensor in zip(self._static_inputs, tensors, strict=True):
            static_input.copy_(tensor, non_blocking=True)
        eager_step = partial(self._step_fn, *self._static_inputs)
        self._call_count += 1
        if self._call_count == 1:
            return run_warmup_step(eager_step)
        if self._call_count == 2:
            try:
                self._graph_step = capture_graph(eager_step)
            except RuntimeError as error:
                self._disable_graph(str(error))
            return eager_step()
        if self._call_count == 3 and self._graph_step:
            return self._validate_graph(self._graph_step, eager_step)
        return (self._graph_step or eager_step)()

    def _validate_graph(self, graph_step: StepFunction, eager_step: StepFunction) -> Tensor:
        """Run both steps from the same state, and keep the eager step's update and result."""
        saved_state = [tensor.detach().clone() for tensor in self._state]
        initial_weights = self._flatten_weights()
        graph_step()
        graph_weights = self._flatten_weights()
        for tensor, saved_value in zip(self._state, saved_state, strict=True):
            tensor.detach().copy_(saved_value)
        result = eager_step()
        eager_weights = self._flatten_weights()
        error_norm = (graph_weights - eager_weights).norm()
        if not error_norm <= REPLAY_TOLERANCE * (eager_weights - initial_weights).norm():
            self._disable_graph("the replayed update differs from the eager update")
        return result

    def _flatten_weights(self) -> Tensor:
        return torch.cat([weight.detach().flatten() for weight in self._weights])

    def _disable_graph(self, reason: str) -> None:
        logging.getLogger("interp").info("Training without a CUDA graph: %s", reason)
        self._graph_step = None


def run_warmup_step(step: StepFunction) -> Tensor:
    """Run `step` on the capture stream, since libraries must not initialise during capture."""
    stream = _get_capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        result = step()
    torch.cuda.current_stream().wait_stream(stream)
    return result


def capture_graph(step: StepFunction) -> StepFunction:
    """Capture `step` without executing it, and return a function that replays it."""
    graph = torch.cuda.CUDAGraph()
    stream = _get_capture_stream()
    # The outer context restores the current stream even if the capture fails.
    with (
        torch.cuda.stream(stream),
        torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
    ):
        result = step()

    def replay_graph() -> Tensor:
        graph.replay()
        return result

    return replay_graph


@cache
def _get_capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
