"""Validation and conversion of arrays from an .npz file or a torch Dataset."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from interp_core.data.readers.table import Table
from interp_core.data.readers.table_numbers import MAX_MAGNITUDE
from interp_core.data.readers.table_targets import parse_labels
from interp_core.data.samples import Inputs, Labels, ReadContext
from interp_core.data.schema import PreprocessingSpec
from interp_core.errors import InputError
from interp_core.runtime.memmap import concatenate_to_memmap, iterate_chunks


def convert_array_inputs(arrays: list[NDArray[Any]], source_name: str) -> Inputs:
    """Concatenate `arrays` into float32 rows [N, columns] or uint8 images [N, C, H, W].

    Args:
        arrays: One array per split: rows [N, columns], or images [N, H, W], [N, C, H, W] or
            [N, H, W, C] with 1 or 3 channels and values in [0, 1] or [0, 255].
        source_name: The name of the arrays in error messages.

    Raises:
        InputError: A dtype, shape or value range is unsupported.
    """
    for x in arrays:
        if x.dtype.kind not in "biuf" or x.ndim not in (2, 3, 4) or not x.size:
            raise InputError(
                f"{source_name} has dtype {x.dtype} and shape {x.shape}. "
                "Pass a non-empty numeric array of rows or images."
            )
        if x.shape[1:] != arrays[0].shape[1:]:
            raise InputError(
                f"The splits of {source_name} have the sample shapes {arrays[0].shape[1:]} and "
                f"{x.shape[1:]}. Use one shape."
            )
    if arrays[0].ndim == 2:
        return _convert_rows(arrays, source_name)
    arrays = [x[:, None] if x.ndim == 3 else x for x in arrays]
    arrays = [x.transpose(0, 3, 1, 2) if x.shape[3] in (1, 3) else x for x in arrays]
    ranges = np.array(
        [(chunk.min(), chunk.max()) for x in arrays for chunk in iterate_chunks(x)], float
    )
    if arrays[0].shape[1] not in (1, 3) or not 0 <= ranges.min() <= ranges.max() <= 255:
        raise InputError(
            f"{source_name} has {arrays[0].shape[1]} channels and values from {ranges.min():g} to "
            f"{ranges.max():g}. Pass images with 1 or 3 channels, in [0, 1] or [0, 255], "
            "and not normalised."
        )

    def to_uint8(pixels: NDArray[Any]) -> NDArray[np.uint8]:
        if ranges.max() <= 1:
            pixels = (pixels * np.float32(255)).round()
        elif pixels.dtype.kind == "f" and (pixels != pixels.round()).any():
            raise InputError(
                f"{source_name} has non-integer values and the maximum {ranges.max():g}. "
                "Scale pixels to floats in [0, 1] or integers in [0, 255]."
            )
        return pixels.astype(np.uint8)

    return Inputs(
        concatenate_to_memmap(to_uint8(chunk) for x in arrays for chunk in iterate_chunks(x))
    )


def convert_array_labels(y: NDArray[Any], source_name: str, context: ReadContext) -> Labels:
    """Parse `y` [N] as a table's target column; raise `InputError` for NaN or infinity."""
    if y.dtype.kind in "iuf" and not np.isfinite(y).all():
        index = np.isfinite(y).argmin()
        raise InputError(
            f"Label {index + 1} of {source_name} is {y[index]}. Replace it with a finite number."
        )
    y = np.char.decode(y, errors="replace") if y.dtype.kind == "S" else y
    cells = pd.DataFrame({"y": y.astype(float if y.dtype.kind in "iuf" else str)})
    context.report.target = "y"
    table = Table(Path(source_name), cells.set_axis(cells.index + 1), "label")
    return parse_labels(table, "y", context)


def _convert_rows(arrays: list[NDArray[Any]], source_name: str) -> Inputs:
    has_missing = np.zeros(arrays[0].shape[1], bool)
    for rows in (chunk for x in arrays for chunk in iterate_chunks(x)):
        if (abs(rows.astype(float)) >= MAX_MAGNITUDE).any():
            raise InputError(
                f"{source_name} has a value of magnitude 1e30 or more. "
                "Replace it; use NaN for a missing value."
            )
        has_missing |= (rows != rows).any(0)
    columns = tuple(f"column {index + 1}" for index in range(len(has_missing)))
    return Inputs(
        concatenate_to_memmap(
            chunk.astype(np.float32) + np.float32(0) for x in arrays for chunk in iterate_chunks(x)
        ),
        columns,
        PreprocessingSpec(
            with_empties=tuple(columns[index] for index in np.flatnonzero(has_missing))
        ),
    )
