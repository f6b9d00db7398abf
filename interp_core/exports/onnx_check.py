"""Comparison of an export's ONNX file with its model, on synthetic inputs."""

import json
import os
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from interp_core.data.schema import OTHER_CATEGORY, PreprocessingSpec
from interp_core.exports.manifest import ONNX_FILE
from interp_core.exports.reader import DamagedExportError, Export
from interp_core.families.curves.network import CurveNetwork
from interp_core.families.onnx_export import OnnxOutputs, list_output_names
from interp_core.model import ConceptModel
from interp_core.nn.standardise import Standardise

DIGEST_METADATA_KEY = "model_digest"
IMAGE_COUNT = 16
ROW_COUNT = 256


@torch.no_grad()
def check_onnx_file(export: Export) -> int:
    """Compare the ONNX file's metadata and all its outputs with the model's.

    Returns:
        The number of inputs on which the two were run.

    Raises:
        DamagedExportError: The file cannot be run, or differs from the model.
    """
    # ONNX Runtime uploads usage events unless this is set before it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    x = generate_inputs(export.model)
    content = export.read_file(ONNX_FILE)
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        output_names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(output_names, session.run(None, {"input": x.numpy()}), strict=True))
        metadata = {
            key: json.loads(value)
            for key, value in session.get_modelmeta().custom_metadata_map.items()
        }
        metadata["preparation"] = PreprocessingSpec.model_validate(metadata.get("preparation"))
    except Exception as error:  # ONNX Runtime's errors have no narrower base class.
        raise DamagedExportError(f"{ONNX_FILE} cannot be run on the model's inputs") from error
    model = export.model
    for name, expected_output in zip(list_output_names(model), OnnxOutputs(model)(x), strict=True):
        if name not in outputs or not _is_close(outputs[name], expected_output.numpy()):
            raise DamagedExportError(f"the output `{name}` of {ONNX_FILE} differs from the model's")
    expected_metadata = {
        "classes": list(model.classes),
        "concepts": list(model.concept_names),
        "columns": list(model.columns),
        "preparation": model.preparation,
        DIGEST_METADATA_KEY: export.manifest.model_digest,
    }
    for key, expected in expected_metadata.items():
        if metadata.get(key) != expected:
            raise DamagedExportError(f"the metadata `{key}` of {ONNX_FILE} is not this export's")
    return len(x)


def generate_inputs(model: ConceptModel) -> Tensor:
    """Return seeded inputs [N, *input_shape] that cover the model's domain and use no sample."""
    generator = torch.Generator().manual_seed(0)
    if model.columns:
        return _generate_rows(model, generator)
    channel_count, *image_size = model.input_shape
    images = []
    for index in range(IMAGE_COUNT):
        grid_side = 2 + 2 * index
        grid = torch.rand(1, channel_count, grid_side, grid_side, generator=generator)
        image = torch.nn.functional.interpolate(grid, image_size, mode="bilinear")
        # Every second image has saturated regions, as strokes on a plain background have.
        images.append((4 * image - 2).clamp(0, 1) if index % 2 else image)
    return torch.cat(images)


def _generate_rows(model: ConceptModel, generator: torch.Generator) -> Tensor:
    shape = (ROW_COUNT, len(model.columns))
    rows = (torch.rand(shape, generator=generator) - 0.5) * model.domain.span
    for module in model.modules():
        if isinstance(module, Standardise):
            rows += module.compute_column_spans(module.mean)
            break
    terms = model.architecture.terms if isinstance(model, CurveNetwork) else ()
    for axis in (axis for term in terms for axis in term if axis.knots):
        points = torch.tensor([*axis.levels, *axis.knots])
        indices = torch.randint(len(points), (ROW_COUNT,), generator=generator)
        offsets = torch.randint(-1, 2, (ROW_COUNT,), generator=generator) * axis.spread / 7
        rows[:, axis.column] = points[indices] + offsets
    for name, categories in model.preparation.categories.items():
        rows[:, model.columns.index(name)] = torch.randint(
            OTHER_CATEGORY, len(categories), (ROW_COUNT,), generator=generator
        )
    return rows.masked_fill(torch.rand(shape, generator=generator) < 0.05, torch.nan)


def _is_close(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Compare within float32 rounding, relative to the range of `expected`."""
    expected = expected.astype(np.float64)
    tolerance = 1e-3 * np.ptp(expected) + 1e-5
    return np.shape(actual) == expected.shape and np.allclose(actual, expected, 1e-5, tolerance)
