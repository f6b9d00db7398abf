"""A base class for dataclasses of arrays that are stored as safetensors."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import safetensors.numpy


class ArrayRecord:
    """Serialises each field under its own name, and omits fields that are None."""

    def to_bytes(self) -> bytes:
        arrays = {
            name: np.ascontiguousarray(array)
            for name, array in vars(self).items()
            if array is not None
        }
        return safetensors.numpy.save(arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**safetensors.numpy.load(content))

    @classmethod
    def concatenate_shards(cls, shards: Sequence[Self]) -> Self:
        """Concatenate each field along axis 0. A field that any shard lacks is omitted."""
        fields = {name: [getattr(shard, name) for shard in shards] for name in vars(shards[0])}
        return cls(
            **{
                name: np.concatenate(arrays)
                for name, arrays in fields.items()
                if all(array is not None for array in arrays)
            }
        )
