"""Loading batches onto the training device, from arrays that may be larger than memory."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from interp_core.data.dataset import Split
from interp_core.runtime.device import apply_in_batches, get_default_device
from interp_core.runtime.memmap import concatenate_to_memmap, iterate_chunks

MAX_GPU_MEMORY_FRACTION = 0.25
"""The largest fraction of free GPU memory that one array may occupy."""


def fits_on_device(device: torch.device, byte_count: int) -> bool:
    """Return whether `device` is a GPU with enough free memory for `byte_count` bytes."""
    return (
        device.type == "cuda"
        and byte_count <= MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info()[0]
    )


class DeviceArray:
    """An array indexed by row on `device`. It stays on the host unless it fits the GPU."""

    def __init__(self, values: NDArray[Any] | Tensor, device: torch.device) -> None:
        if not isinstance(values, Tensor) and fits_on_device(device, values.nbytes):
            values = torch.cat(
                [torch.tensor(chunk, device=device) for chunk in iterate_chunks(values)]
            )
        self._values = values
        self._device = device

    @classmethod
    def from_chunks(
        cls, parts: Iterable[Tensor], byte_count: int, device: torch.device
    ) -> "DeviceArray":
        """Concatenate `parts`, `byte_count` bytes in total, on the GPU or in a temporary file."""
        if fits_on_device(device, byte_count):
            return cls(torch.cat(list(parts)), device)
        return cls(concatenate_to_memmap(part.numpy(force=True) for part in parts), device)

    def __getitem__(self, indices: Tensor) -> Tensor:
        if isinstance(self._values, Tensor):
            return self._values.index_select(0, indices)
        return torch.from_numpy(self._values.take(indices.numpy(force=True), 0)).to(self._device)


class BatchLoader:
    """Serves the inputs and labels of a split by sample index, on the default device."""

    def __init__(self, split: Split) -> None:
        self.device = get_default_device()
        self.labels = torch.tensor(split.labels, device=self.device)
        self._values = DeviceArray(split.values, self.device)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Tensor) -> Tensor:
        """Return the inputs at `indices`, with uint8 pixels scaled to [0, 1]."""
        values = self._values[indices]
        if values.dtype != torch.uint8:
            return values
        return values.contiguous(memory_format=torch.channels_last) / 255

    def get_first_inputs(self, count: int) -> Tensor:
        return self[torch.arange(min(count, len(self)), device=self.device)]


@torch.no_grad()
def iterate_split_outputs(network: nn.Module, split: Split) -> Iterator[Tensor]:
    """Yield the outputs of `network` on `split`, one batch at a time, on the network's device."""
    device = next(network.parameters()).device
    for batch in split.iter_batches():
        yield apply_in_batches(network, torch.from_numpy(batch).to(device))
