"""A run's data after the repair for its forbidden concepts. Without any, it is the stored data."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from interp_core.data.dataset import Dataset, Split
from interp_core.evaluation.reliance import RepairMethod
from interp_core.families.base import get_family
from interp_core.families.parts.tokens import TokenSplit
from interp_core.repair import editing
from interp_core.repair.locations import (
    Locations,
    compute_balancing_weights,
    resample_rows,
    to_groups,
)
from interp_core.repair.measurement import Probe
from interp_core.runtime.memmap import concatenate_to_memmap, iterate_chunks
from tasks.datasets.storage import SPLIT_NAMES, load_run_data
from tasks.runs.repairs import RepairedConcept, find_latest_repair
from tasks.runs.run import Run
from tasks.steps.extract_features import (
    ensure_image_features,
    map_tokens,
    read_feature_records,
    use_feature_records,
)

LOCATIONS_FILE = "locations.npz"
PROBE_IMAGE_COUNT, BACKBONE_PROBE_IMAGE_COUNT = 1000, 250


@dataclass(frozen=True)
class LocatedConcept:
    concept: RepairedConcept
    locations: dict[str, Locations]
    """By split name."""


def serialise_locations(concepts: Sequence[LocatedConcept]) -> bytes:
    arrays = {
        f"{index}-{split_name}-{field}": array
        for index, located in enumerate(concepts)
        for split_name, locations in located.locations.items()
        for field, array in vars(locations).items()
    }
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def load_located_concepts(run: Run) -> list[LocatedConcept]:
    _, record = find_latest_repair(run)
    if record is None:
        return []
    arrays = np.load(io.BytesIO(record.read_file(LOCATIONS_FILE)), allow_pickle=False)
    return [
        LocatedConcept(
            concept,
            {
                name: Locations(
                    arrays[f"{index}-{name}-is_present"], arrays[f"{index}-{name}-boxes"]
                )
                for name in SPLIT_NAMES
            },
        )
        for index, concept in enumerate(record.body.concepts)
    ]


def load_training_data(run: Run) -> Dataset:
    """Return the data with a training split in which no forbidden concept predicts the class."""
    data = load_run_data(run)
    edited, rows = _plan_training_split(run, data.train)
    values = data.train.values if edited is None else edited
    if rows is None:
        return replace(data, train=replace(data.train, values=values))
    resampled = concatenate_to_memmap(iterate_chunks(values, rows))
    return replace(data, train=Split(resampled, data.train.labels[rows]))


def load_training_tokens(run: Run) -> TokenSplit:
    """Return the tokens of `load_training_data(run).train`. Those of edited images are stored."""
    train = load_run_data(run).train
    edited, rows = _plan_training_split(run, train)
    records = (
        read_feature_records(run, run.data, ["train"])
        if edited is None
        else ensure_image_features(run, edited)
    )
    tokens = TokenSplit([map_tokens(record) for record in records], train.labels)
    return tokens if rows is None else tokens.select_rows(rows)


def load_reweighted_presence(run: Run) -> list[NDArray[np.bool_]]:
    """Return, per reweighted concept, which rows of the repaired training split have it."""
    concepts = _select_locations(load_located_concepts(run), "reweight", "train")
    if not concepts:
        return []
    rows = _resample_rows(load_run_data(run).train, concepts)
    return [locations.is_present[rows] for locations in concepts]


def load_card_data(run: Run) -> Dataset:
    """Return the data with the edited concepts erased, for cards and for selecting candidates.

    A high-contrast mark would otherwise be the strongest example of every edge detector. A neuron
    that responds to nothing else is dead on this data, and gets no card.
    """
    data, concepts = load_run_data(run), load_located_concepts(run)
    for name in ("train", "validation"):
        if locations := _select_locations(concepts, "edit", name):
            split = getattr(data, name)
            erased = replace(split, values=editing.erase_concepts(split.values, locations))
            data = replace(data, **{name: erased})
    return data


@contextmanager
def open_probe(run: Run, located: LocatedConcept) -> Iterator[Probe]:
    """Yield the test images on which reliance is measured. Their tokens are looked up meanwhile."""
    data, locations = load_run_data(run), located.locations["test"]
    records = read_feature_records(run, run.data, ["test"])
    if located.locations["train"].is_local:
        has_tokens = get_family(run.config.family).caches_features
        count = BACKBONE_PROBE_IMAGE_COUNT if has_tokens else PROBE_IMAGE_COUNT
        rows = np.random.default_rng(0).permutation(len(data.test))[:count]
        donors = editing.Donors(data.train.values, located.locations["train"])
        toggled = editing.toggle_concept(data.test.values[rows], locations[rows], donors)
        records += ensure_image_features(run, toggled) if has_tokens else []
        probe = Probe(data.test[rows], locations.is_present[rows], toggled, data.train.labels)
    else:
        probe = Probe(data.test, locations.is_present, None, data.train.labels)
    with use_feature_records(records):
        yield probe


def _plan_training_split(
    run: Run, train: Split
) -> tuple[NDArray[np.uint8] | None, NDArray[np.intp] | None]:
    """Return the edited images and the rows to resample. Each is None if no concept needs it."""
    concepts = load_located_concepts(run)
    edited, rows = None, None
    if locations := _select_locations(concepts, "edit", "train"):
        edited = editing.randomise_concepts(train.values, locations)
    if locations := _select_locations(concepts, "reweight", "train"):
        rows = _resample_rows(train, locations)
    return edited, rows


def _resample_rows(train: Split, concepts: Sequence[Locations]) -> NDArray[np.intp]:
    presence = np.stack([locations.is_present for locations in concepts], 1)
    labels = to_groups(train.labels, train.labels)
    return resample_rows(compute_balancing_weights(labels, presence))


def _select_locations(
    concepts: Sequence[LocatedConcept], method: RepairMethod, split_name: str
) -> list[Locations]:
    return [
        located.locations[split_name] for located in concepts if located.concept.method == method
    ]
