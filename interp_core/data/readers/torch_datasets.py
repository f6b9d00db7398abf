"""The reader for a torch Dataset of (input, label) pairs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from interp_core.data.readers.arrays import convert_array_inputs, convert_array_labels
from interp_core.data.readers.images import compute_median_size, convert_channels, convert_to_pixels
from interp_core.data.samples import Inputs, ReadContext, Samples, encode_labels
from interp_core.data.schema import PreprocessingSpec
from interp_core.errors import InputError
from interp_core.runtime.memmap import concatenate_to_memmap


def read_torch_dataset(dataset: Any, context: ReadContext) -> Samples:
    """Read a map-style or iterable dataset whose inputs are PIL images or tensors of one shape.

    `dataset.classes`, if present, names the integer labels.

    Raises:
        InputError: The dataset is empty, an item is not a pair, or the inputs are invalid.
    """
    is_map_style = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    items = (dataset[index] for index in range(len(dataset))) if is_map_style else iter(dataset)
    labels = []
    first_input: Any = None

    def iter_inputs() -> Iterator[NDArray[Any]]:
        nonlocal first_input
        for index, item in enumerate(items):
            if (
                not isinstance(item, tuple | list)
                or len(item) != 2
                or np.size(_to_numpy(item[1])) != 1
            ):
                raise InputError(
                    f"Item {index} of the Dataset is not a pair of an input and a scalar label."
                )
            x, label = item
            labels.append(np.asarray(_to_numpy(label)).item())
            if index == 0:
                first_input = x
            if isinstance(x, Image.Image) and isinstance(first_input, Image.Image):
                first_size = ImageOps.exif_transpose(first_input).size
                size = compute_median_size([first_size], context.options.side)
                yield convert_to_pixels(x, size, PreprocessingSpec().white)[None]
                continue
            array = np.asarray(_to_numpy(x))
            first = np.asarray(_to_numpy(first_input))
            if (array.shape, array.dtype) != (first.shape, first.dtype) or array.dtype.hasobject:
                raise InputError(
                    f"Item {index} of the Dataset has dtype {array.dtype} and shape {array.shape}; "
                    f"item 0 has {first.dtype} and {first.shape}. "
                    "Return numeric tensors of one dtype and shape, or PIL images."
                )
            yield array[None]
        if not labels:
            raise InputError("The Dataset is empty. Pass one with samples.")

    values = concatenate_to_memmap(iter_inputs())
    if isinstance(first_input, Image.Image):
        inputs = Inputs(convert_channels(values, context.reference_schema))
    else:
        inputs = convert_array_inputs([values], "The Dataset's input")
    y = np.array(labels)
    classes = getattr(dataset, "classes", None)
    if classes is not None and y.dtype.kind in "iu" and 0 <= y.min() <= y.max() < len(classes):
        return Samples(inputs, encode_labels([str(classes[label]) for label in y]))
    if context.options.task == "auto" and y.dtype.kind in "iu":
        options = context.options.model_copy(update={"task": "classification"})
        context = replace(context, options=options)
    return Samples(inputs, convert_array_labels(y, "the Dataset", context))


def _to_numpy(value: Any) -> Any:
    return value.numpy(force=True) if hasattr(value, "numpy") else value
