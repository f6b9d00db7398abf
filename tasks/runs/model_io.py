"""Loading, scoring and recording of networks, shared by the steps of all model families."""

from collections.abc import Sequence
from importlib.metadata import version

import torch

from interp_core.data.dataset import Split
from interp_core.evaluation.scores import compute_scores
from interp_core.evaluation.tasks import get_task
from interp_core.families.class_extension import extend_classes
from interp_core.families.serialization import (
    DESCRIPTION_FILE_NAME,
    WEIGHTS_FILE_NAME,
    deserialise_model,
)
from interp_core.model import ConceptModel
from interp_core.runtime.device import get_default_device
from interp_core.training.loader import iterate_split_outputs
from review.verdicts import Verdict
from tasks.runs.records import ModelName, ModelRecord, RoundRecord
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, TrainRound
from tasks.store.record_store import StoreError


def load_finished_model(run: Run, model_name: ModelName = "ours") -> ConceptModel:
    """Load a finished model. Raise `StoreError` if it is missing or corrupt."""
    record = run.read_record(FinishModel(model=model_name).record_name, ModelRecord)
    return deserialise_model(record.read_files(DESCRIPTION_FILE_NAME, WEIGHTS_FILE_NAME))


def load_round_network[Model: ConceptModel](
    run: Run, layer_index: int, round_index: int, network_type: type[Model]
) -> Model:
    """Load the network trained in one round, with any classes that an update has added since.

    Raises:
        StoreError: It is missing or corrupt.
    """
    record = run.read_record(
        TrainRound(layer=layer_index, number=round_index).record_name, RoundRecord
    )
    network = deserialise_model(record.read_files(DESCRIPTION_FILE_NAME, WEIGHTS_FILE_NAME))
    network = extend_classes(network, run.data.classes)
    assert isinstance(network, network_type)
    return network


def compute_split_accuracy(network: ConceptModel, split: Split) -> float:
    """Return the accuracy of `network` on `split`, or R² for regression."""
    outputs = torch.cat(list(iterate_split_outputs(network, split))).numpy(force=True)
    predicted = get_task(network).decode_outputs(outputs)
    scores = compute_scores(split.labels, predicted, network.classes)
    return scores.accuracy or scores.r2 or 0


def check_accepted_fingerprints(
    run: Run, fingerprints: Sequence[str], concepts: Sequence[Verdict]
) -> None:
    """Raise `StoreError` unless `fingerprints` equal those on the cards of `concepts`, in order."""
    if list(fingerprints) != [concept.card.fingerprint for concept in concepts]:
        raise StoreError(
            f"The weight fingerprints of run {run.id} differ from those on the accepted cards."
        )


def build_model_record(concepts: Sequence[Verdict] = ()) -> ModelRecord:
    """Return a record of `concepts`, the installed package versions and the device type."""
    versions = {name: version(name) for name in ("interp-pipeline", "torch", "numpy")}
    return ModelRecord(
        concepts=tuple(concepts), versions=versions, device=get_default_device().type
    )
