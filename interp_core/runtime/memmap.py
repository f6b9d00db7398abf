"""Memory-mapped arrays in temporary files, for data that may be larger than memory."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

CHUNK_BYTES = 2**23


def concatenate_to_memmap(parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate one or more `parts` along axis 0 into a read-only memory-mapped array.

    The temporary file is deleted when the last view of the array is released.
    """
    with tempfile.TemporaryFile() as file:
        row_count = 0
        for part in parts:
            file.write(part.tobytes())
            row_count += len(part)
        file.flush()
        if not file.tell():
            return part
        return np.asarray(np.memmap(file, part.dtype, "r", shape=(row_count, *part.shape[1:])))


def iterate_chunks(
    values: NDArray[Any], rows: NDArray[np.intp] | None = None
) -> Iterator[NDArray[Any]]:
    """Yield `values`, or only the given `rows`, in chunks of about CHUNK_BYTES."""
    chunk_rows = max(1, CHUNK_BYTES // max(1, values.itemsize * math.prod(values.shape[1:])))
    for start in range(0, max(1, len(values if rows is None else rows)), chunk_rows):
        yield (
            values[start : start + chunk_rows]
            if rows is None
            else values[rows[start : start + chunk_rows]]
        )
