"""The output of the frozen layers, which is the input of the first trainable layer."""

import torch
from torch import Tensor

from interp_core.bounds.interval import Interval, propagate_interval
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.runtime.device import choose_batch_size
from interp_core.training.gradients import StepScalar
from interp_core.training.loader import BatchLoader, DeviceArray

MAX_CACHE_BYTES = 2**33


class FrozenLayers:
    """The output of all modules before `layer`, with its IBP bounds at `eps` unless `eps` is 0.

    If `inputs_repeat` (every epoch has the same inputs), the output is computed once and cached in
    half precision, up to `MAX_CACHE_BYTES`. For a table, recomputing is too cheap to need a cache.
    """

    def __init__(
        self,
        network: LayerwiseNetwork,
        layer: int,
        loader: BatchLoader,
        eps: float,
        *,
        inputs_repeat: bool,
    ) -> None:
        self._layers = network.get_prefix(layer)
        self._domain = network.domain
        self._eps = eps
        self._cache = None
        architecture = network.architecture
        sample = loader.get_first_inputs(1)
        sample_outputs = self._compute_outputs(sample)
        is_expensive = (layer or architecture.backbone) and not architecture.columns
        byte_count = 2 * len(sample_outputs) * sample_outputs[0].numel() * len(loader)
        if inputs_repeat and is_expensive and byte_count <= MAX_CACHE_BYTES:
            batches = torch.arange(len(loader), device=loader.device).split(
                choose_batch_size(sample)
            )
            chunks = (
                torch.stack(
                    [output.movedim(1, -1) for output in self._compute_outputs(loader[rows])], 1
                )
                for rows in batches
            )
            self._cache = DeviceArray.from_chunks(
                (chunk.half() for chunk in chunks), byte_count, loader.device
            )

    @property
    def is_cached(self) -> bool:
        return self._cache is not None

    def get_batch(self, rows: Tensor, inputs: Tensor, ramp: StepScalar) -> tuple[Tensor, Interval]:
        """Return the clean output [N, C, h, w] and its bounds.

        Args:
            rows: The samples' indices [N], used if the output is cached.
            inputs: The samples [N, ...], used otherwise.
            ramp: The fraction of their width to which the bounds shrink around the clean output.
        """
        if self._cache is None:
            clean, *bounds = self._compute_outputs(inputs)
        else:
            clean, *bounds = (
                output.float().movedim(-1, 1) for output in self._cache[rows].unbind(1)
            )
        if isinstance(ramp, Tensor) or ramp < 1:
            bounds = [clean.lerp(bound, ramp) for bound in bounds]
        return clean, Interval(*(bounds or (clean, clean)))

    @torch.no_grad()
    def _compute_outputs(self, inputs: Tensor) -> list[Tensor]:
        if not self._eps:
            return [self._layers(inputs)]
        box = propagate_interval(self._layers, self._domain.get_perturbation_box(inputs, self._eps))
        return [self._layers(inputs), box.lower, box.upper]
