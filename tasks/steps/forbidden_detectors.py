"""From a forbidden card to a detector of what it shows, and that detector's findings in a run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from interp_core.data.dataset import Dataset, Split, to_model_inputs
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.parts.network import PartsNetwork
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.model import ConceptModel
from interp_core.repair.locations import MAX_AMBIGUITY, Locations, Threshold, fit_threshold
from interp_core.repair.part_detector import PartDetector
from interp_core.repair.templates import fit_template
from interp_core.runtime.device import get_default_device
from review.card_example import CardExample
from review.drawing import compute_field_box
from review.verdicts import Card
from tasks.datasets.storage import SPLIT_NAMES, load_run_data
from tasks.runs.model_io import load_round_network
from tasks.runs.records import RoundRecord
from tasks.runs.repairs import Veto
from tasks.runs.run import Run
from tasks.runs.step_specs import TrainRound
from tasks.steps.extract_features import read_feature_records, use_feature_records
from tasks.steps.train_parts import build_round_model

BATCH_SIZE = 32
THRESHOLD_IMAGE_COUNT = 2048
BACKGROUND_IMAGE_COUNT = 128
STRONGEST_EXAMPLE_COUNT = 5

type Matcher = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps images [N, C, H, W] to the scores [N] and boxes [N, 4] of their best matches."""


@dataclass(frozen=True)
class Detection:
    locations: dict[str, Locations]
    is_isolated: bool
    """Whether the detector's scores fall into two clear groups."""
    examples: tuple[CardExample, ...]
    """The card's examples. Empty if they are not samples of the run's data."""


class RoundModels:
    """Loads the model of a round, with all of its candidates. The last few are kept in memory."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.load_model = lru_cache(maxsize=4)(self._build_model)

    def _build_model(self, run_id: str, layer_index: int, round_index: int) -> ConceptModel:
        run = replace(self._run, id=run_id)
        model: ConceptModel
        if run.config.family == "parts":
            model = build_round_model(run, round_index)
        elif run.config.family == "prototypes":
            model = load_round_network(run, layer_index, round_index, PrototypeNetwork)
        else:
            model = load_round_network(run, layer_index, round_index, LayerwiseNetwork)
        return model.to(get_default_device())


def detect_concept(run: Run, veto: Veto, models: RoundModels) -> Detection:
    """Build the detector of `veto` on the data that its card shows, and apply it to `run`'s."""
    origin, card = Run(run.settings, run.store, veto.run_id), veto.card
    data = load_run_data(origin)
    model = models.load_model(origin.id, card.layer, card.round)
    records = read_feature_records(origin, origin.data, ["train"])
    if (run.config.backbone, run.data.input_shape) == (origin.config.backbone, data.input_shape):
        records += read_feature_records(run, run.data, SPLIT_NAMES)
    step = TrainRound(layer=card.layer, number=card.round)
    examples = origin.read_record(step.record_name, RoundRecord).body.examples.get(card.id, ())
    with use_feature_records(records), torch.no_grad():
        examples = examples or _find_examples(model, card, data)
        matcher, threshold = _select_detector(model, card, examples, data)
        locations, run_data = {}, load_run_data(run)
        for name in SPLIT_NAMES:
            scores, boxes = _match_split(matcher, getattr(run_data, name), data.input_shape)
            locations[name] = Locations(scores > threshold.value, boxes)
    return Detection(
        locations,
        threshold.ambiguity <= MAX_AMBIGUITY,
        examples if origin.data.name == run.data.name else (),
    )


def _select_detector(
    model: ConceptModel, card: Card, examples: tuple[CardExample, ...], data: Dataset
) -> tuple[Matcher, Threshold]:
    """Return a part's own detector; for other cards a template, unless the concept does better."""
    images = np.stack([getattr(data, example.split).values[example.index] for example in examples])
    x = torch.from_numpy(to_model_inputs(images))
    matchers: list[Matcher]
    if isinstance(model, PartsNetwork):
        detector = PartDetector.from_examples(model, card.neuron, x[:STRONGEST_EXAMPLE_COUNT])
        matchers = [detector.match_images]
    else:
        boxes = np.array([example.box for example in examples], np.float32)
        rows = np.random.default_rng(0).permutation(len(data.train))[:BACKGROUND_IMAGE_COUNT]
        template = fit_template(x, boxes, torch.from_numpy(data.train[rows].to_inputs()))
        matchers = [template.match_images, partial(_match_concept, model, card)]
    sample = data.train.take_evenly_spaced(THRESHOLD_IMAGE_COUNT)
    for matcher in matchers:
        scores, _ = _match_split(matcher, sample, data.input_shape)
        threshold = fit_threshold(scores, matcher(x)[0].numpy())
        if threshold.ambiguity <= MAX_AMBIGUITY:
            break
    return matcher, threshold


def _find_examples(model: ConceptModel, card: Card, data: Dataset) -> tuple[CardExample, ...]:
    """Return the strongest training images, for a card that was stored without its examples."""
    scores, boxes = _match_split(partial(_match_concept, model, card), data.train, data.input_shape)
    return tuple(
        CardExample(split="train", index=row, source=None, box=boxes[row].tolist())
        for row in np.argsort(-scores)[:STRONGEST_EXAMPLE_COUNT].tolist()
    )


def _match_concept(model: ConceptModel, card: Card, x: Tensor) -> tuple[Tensor, Tensor]:
    """Match a neuron by its peak and receptive field, or a prototype by its distance."""
    x = x.to(get_default_device())
    if isinstance(model, PrototypeNetwork):
        return -model.distances(x)[:, card.neuron].cpu(), torch.tensor([[0.0, 0, 1, 1]] * len(x))
    assert isinstance(model, LayerwiseNetwork)
    responses = model.compute_responses(card.layer, x)[:, card.neuron].cpu()
    peaks, positions = responses.flatten(1).max(1)
    field = model.architecture.compute_geometry()[card.layer].field
    boxes = [
        compute_field_box(field, x.shape[2:], *divmod(position, responses.shape[2]))
        for position in positions.tolist()
    ]
    return peaks, torch.tensor(boxes).clamp(0, 1)


def _match_split(
    matcher: Matcher, split: Split, input_shape: tuple[int, ...]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the scores and boxes of `split`, whose images are converted to `input_shape`."""
    matches = []
    for start in range(0, len(split), BATCH_SIZE):
        x = torch.from_numpy(split[start : start + BATCH_SIZE].to_inputs())
        if x.shape[1] != input_shape[0]:
            x = x.mean(1, keepdim=True).expand(-1, input_shape[0], -1, -1)
        if x.shape[2:] != input_shape[1:]:
            x = functional.interpolate(x, input_shape[1:], mode="area")
        matches.append(matcher(x))
    scores, boxes = (torch.cat(parts).float().numpy() for parts in zip(*matches, strict=True))
    return scores, boxes
