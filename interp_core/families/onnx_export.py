"""ONNX export of a model that maps raw inputs to logits, concept scores and abstentions."""

import json
import logging
import warnings

import torch
from torch import Tensor, nn

from interp_core.calibration.assessment import assess_inputs
from interp_core.model import ConceptModel

OUTPUT_NAMES = ("logits", "concept_scores", "abstained", "probabilities")


def list_output_names(model: ConceptModel) -> list[str]:
    """Only a calibrated model has `abstained`, and only a calibrated classifier `probabilities`."""
    if model.calibration is None:
        return list(OUTPUT_NAMES[:2])
    return list(OUTPUT_NAMES if model.calibration.scaling else OUTPUT_NAMES[:3])


class OnnxOutputs(nn.Module):
    """Maps raw inputs to the outputs of the ONNX graph, in the order of `list_output_names`."""

    def __init__(self, model: ConceptModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        assessment = assess_inputs(self.model, x)
        output = assessment.output
        outputs = (output.logits, output.scores, assessment.abstained, assessment.probabilities)
        return outputs[: len(list_output_names(self.model))]


def export_onnx(model: ConceptModel) -> bytes:
    """Serialise `model` with a dynamic batch size, and metadata on its inputs and outputs."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            OnnxOutputs(model).eval(),
            (torch.zeros(2, *model.input_shape),),
            input_names=["input"],
            output_names=list_output_names(model),
            dynamic_shapes=[{0: torch.export.Dim("batch")}],
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    # Strip the source locations that the exporter records, since they contain local paths.
    for element in (
        proto.graph,
        *proto.graph.node,
        *proto.graph.input,
        *proto.graph.output,
        *proto.graph.value_info,
        *proto.graph.initializer,
    ):
        del element.metadata_props[:]
    metadata = {
        "classes": model.classes,
        "concepts": model.concept_names,
        "columns": model.columns,
        "preparation": model.preparation.model_dump(),
    }
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
    content: bytes = proto.SerializeToString()
    return content
