"""The step that turns vetoes into forbidden concepts, and finds what else responds to them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from interp_core.data.dataset import Split
from interp_core.evaluation.reliance import RepairMethod
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.parts.network import PartsNetwork
from interp_core.model import ConceptModel
from interp_core.repair.locations import (
    compute_overlaps,
    list_confounded_classes,
    predicts_class,
    to_groups,
)
from interp_core.repair.measurement import Probe
from interp_core.runtime.device import apply_in_batches, get_default_device
from review.verdicts import Verdict
from tasks.datasets.storage import load_split
from tasks.runs.concept_pool import compute_concept_id, get_run_pool
from tasks.runs.model_io import load_finished_model
from tasks.runs.repairs import (
    RepairedConcept,
    RepairRecord,
    Veto,
    list_inherited_concepts,
    list_new_vetoes,
)
from tasks.runs.review_state import load_review_states
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, RepairData, StepOutput
from tasks.steps.forbidden_detectors import Detection, RoundModels, detect_concept
from tasks.steps.repaired_data import (
    LOCATIONS_FILE,
    LocatedConcept,
    load_located_concepts,
    open_probe,
    serialise_locations,
)

MIN_OVERLAP = 0.3
"""Two boxes show the same thing if this much of the smaller one is in the other."""


def repair_data(run: Run, step: RepairData) -> StepOutput:
    """Locate the new forbidden concepts, measure the reliance on them, and list their carriers.

    A veto of something that is already forbidden adds only its card.
    """
    models = RoundModels(run)
    concepts = load_located_concepts(run) or [
        _plan_repair(run, concept, detect_concept(run, concept.vetoes[0], models))
        for concept in list_inherited_concepts(run)
    ]
    known_count = len(concepts)
    vetoes = list_new_vetoes(run, [located.concept for located in concepts])
    detections = [(veto, detect_concept(run, veto, models)) for veto in vetoes]
    for veto, detection in sorted(detections, key=lambda pair: not pair[1].is_isolated):
        for index, located in enumerate(concepts):
            if _is_same_concept(detection, located):
                concepts[index] = _update_concept(located, vetoes=(*located.concept.vetoes, veto))
                break
        else:
            concepts.append(_plan_repair(run, RepairedConcept(vetoes=(veto,)), detection))

    carriers: list[Verdict] = []
    for index, located in list(enumerate(concepts))[known_count:]:
        with open_probe(run, located) as probe:
            model = _load_vetoed_model(run, located.concept.vetoes[0], models)
            reliance = probe.measure_reliance(model)
            carriers += (found := _find_carriers(run, probe, models))
        concepts[index] = _update_concept(
            located,
            reliance_before=reliance and reliance.overall,
            dropped=tuple(f"{verdict.name} ({verdict.card.id})" for verdict in found),
        )
    record = RepairRecord(concepts=tuple(located.concept for located in concepts))
    if new_concepts := record.concepts[known_count:]:
        record = _reopen_layers(run, record, new_concepts, carriers)
    return record, {LOCATIONS_FILE: serialise_locations(concepts)}


def _update_concept(located: LocatedConcept, **fields: object) -> LocatedConcept:
    return replace(located, concept=located.concept.model_copy(update=fields))


def _plan_repair(run: Run, concept: RepairedConcept, detection: Detection) -> LocatedConcept:
    """Choose the method for `concept` on the run's data, and say if it cannot succeed."""
    labels = load_split(run.store, run.data.name, "train").labels
    groups, train = to_groups(labels, labels), detection.locations["train"]
    method: RepairMethod = "edit" if train.is_local else "reweight"
    warning = ""
    if not predicts_class(groups, train.is_present):
        method = "none"
    if not detection.is_isolated:
        warning = "No detector separates the images that have it from the others."
    elif method == "reweight" and (confounded := list_confounded_classes(groups, train.is_present)):
        subject = "the target" if labels.dtype.kind == "f" else run.data.classes[confounded[0]]
        warning = (
            f"It cannot be told apart from “{subject}”: it is too large to paste, and there are "
            "too few training images with one and not the other."
        )
    return _update_concept(
        LocatedConcept(concept, detection.locations), method=method, warning=warning
    )


def _is_same_concept(detection: Detection, located: LocatedConcept) -> bool:
    """Return whether most of a card's examples have `located` where the card's concept is."""
    is_precise = detection.is_isolated and detection.locations["train"].is_local
    if not detection.examples or (is_precise and not located.locations["train"].is_local):
        return False
    matches = []
    for example in detection.examples:
        known = located.locations[example.split][[example.index]]
        detected_box = detection.locations[example.split].boxes[example.index]
        box = np.array([detected_box if is_precise else example.box], np.float32)
        matches.append(known.is_present & (compute_overlaps(known.boxes, box) >= MIN_OVERLAP))
    return bool(np.mean(matches) >= 0.5)


def _load_vetoed_model(run: Run, veto: Veto, models: RoundModels) -> ConceptModel:
    """Return the finished model that `--forbid` named, or else that of the card's round."""
    origin = Run(run.settings, run.store, veto.run_id)
    if origin.has_record(FinishModel().record_name):
        return load_finished_model(origin).to(get_default_device())
    return models.load_model(origin.id, veto.card.layer, veto.card.round)


def _find_carriers(run: Run, probe: Probe, models: RoundModels) -> list[Verdict]:
    """Return the accepted neurons or parts that respond to the concept of `probe`."""
    carriers = []
    for layer_index, state in enumerate(load_review_states(run)):
        if not state.concepts:
            continue
        model = models.load_model(run.id, layer_index, state.round_count - 1)
        if not isinstance(model, LayerwiseNetwork | PartsNetwork):
            break
        toggled = None if probe.toggled is None else replace(probe.split, values=probe.toggled)
        columns = probe.find_carriers(
            _compute_activations(model, layer_index, probe.split),
            None if toggled is None else _compute_activations(model, layer_index, toggled),
        )
        pairs = zip(state.neuron_indices, state.concepts, strict=True)
        carriers += [concept for neuron, concept in pairs if neuron in columns]
    return carriers


@torch.no_grad()
def _compute_activations(
    model: LayerwiseNetwork | PartsNetwork, layer_index: int, split: Split
) -> NDArray[Any]:
    """Return each concept's activation [N, concepts], averaged over positions."""

    def compute_batch(x: torch.Tensor) -> torch.Tensor:
        x = x.to(get_default_device())
        if isinstance(model, PartsNetwork):
            return model.compute_features(x)
        return model.compute_responses(layer_index, x).mean((2, 3))

    batches = map(torch.from_numpy, split.iter_batches())
    return torch.cat([apply_in_batches(compute_batch, x) for x in batches]).numpy(force=True)


def _reopen_layers(
    run: Run,
    record: RepairRecord,
    new_concepts: Sequence[RepairedConcept],
    carriers: Sequence[Verdict],
) -> RepairRecord:
    """Name the layers to reopen: from the first with a veto or a carrier. Carriers are retired."""
    if pool := get_run_pool(run):
        for verdict in carriers:
            pool.retire_concept(compute_concept_id(verdict))
    cards = [verdict.card for verdict in carriers]
    vetoed_cards = [veto.card for concept in new_concepts for veto in concept.vetoes]
    first_index = min(card.layer for card in (*cards, *vetoed_cards))
    fields = {
        "dropped_cards": tuple(dict.fromkeys(card for card in cards if card.layer == first_index)),
        "reopened_rounds": {
            index: state.round_count
            for index, state in enumerate(load_review_states(run))
            if index >= first_index and state.round_count
        },
        # Every prototype depends on the one encoder, which is trained only in a first round.
        "restarts_first_layer": vetoed_cards[0].of_class is not None,
    }
    return record.model_copy(update=fields)
