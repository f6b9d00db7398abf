"""Selecting the examples of part concepts, and building their cards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from interp_core.data.dataset import Split, to_model_inputs
from interp_core.families.parts.concepts import (
    compute_box,
    compute_cosines,
    compute_regions,
    normalise_patches,
)
from interp_core.families.parts.faithfulness import PRESENT
from interp_core.families.parts.tokens import TokenSplit
from interp_core.families.parts.training import ScoredParts
from review.card_example import CardExample
from review.descriptions import describe_task
from review.part_drawing import EXAMPLES_PER_ROW, PartExample, crop_evidence, draw_part_card
from review.verdicts import Card
from tasks.datasets.storage import load_split
from tasks.runs.run import Run
from tasks.runs.step_specs import TrainRound
from tasks.runs.superseded import get_round_offset
from tasks.steps.extract_features import read_feature_records

MAX_NAMED_CLASS_COUNT = 3


@dataclass(frozen=True)
class PartCard:
    card: Card
    png: bytes
    examples: tuple[CardExample, ...]
    crops: NDArray[np.uint8] | None  # for the simulated reviewer


def build_part_cards(
    run: Run,
    step: TrainRound,
    scored: ScoredParts,
    first_index: int,
    train: TokenSplit,
    token_mean: Tensor,
) -> list[PartCard]:
    """Return the card of each of the `scored` concepts from `first_index` on."""
    features = read_feature_records(run, run.data, ["train"])[0].body
    images = load_split(run.store, run.data.name, "train")
    fingerprints = scored.parts.compute_fingerprints(features.backbone_digest, token_mean)
    is_present = scored.activations >= PRESENT
    heading = describe_task(run.data, run.data.account.target)
    part_cards = []
    for index in range(first_index, len(scored.parts)):
        rows, examples = select_examples(scored, index, images, train, token_mean, features.grid)
        card = Card(
            layer=0,
            round=step.number,
            round_offset=get_round_offset(run, 0),
            neuron=index,
            fingerprint=fingerprints[index],
            about=_describe_frequency(is_present[:, index], train.labels, run.data.classes),
        )
        records = tuple(
            CardExample(
                split="train",
                index=row,
                source=images.get_source(row),
                box=compute_box(example.region),
            )
            for row, example in zip(rows, examples, strict=True)
        )
        is_simulated = run.config.review.reviewer == "simulated"
        crops = crop_evidence(examples) if is_simulated else None
        part_cards.append(PartCard(card, draw_part_card(heading, examples), records, crops))
    return part_cards


def select_examples(
    scored: ScoredParts,
    index: int,
    images: Split,
    tokens: TokenSplit,
    token_mean: Tensor,
    grid: tuple[int, int],
) -> tuple[list[int], list[PartExample]]:
    """Return the rows and examples of one concept: the strongest, then down to its threshold."""
    scores = scored.scores[:, index].cpu()
    order = scores.argsort(descending=True, stable=True)
    present_count = int((scores >= scored.parts.thresholds[index].cpu()).sum())
    last_rank = min(len(order), max(present_count, 2 * EXAMPLES_PER_ROW)) - 1
    weaker_ranks = torch.linspace(EXAMPLES_PER_ROW - 1, last_rank, EXAMPLES_PER_ROW + 1)[1:].round()
    ranks = torch.cat([torch.arange(EXAMPLES_PER_ROW), weaker_ranks.long()]).clamp(max=last_rank)
    rows = order[ranks]
    patches = normalise_patches(tokens[rows], token_mean)
    regions = compute_regions(compute_cosines(patches, scored.parts.directions[[index]]))
    examples = [
        PartExample(to_model_inputs(images.values[row]), region.view(grid).numpy(force=True))
        for row, region in zip(rows.tolist(), regions, strict=True)
    ]
    return rows.tolist(), examples


def _describe_frequency(is_present: Tensor, labels: Tensor, classes: Sequence[str]) -> str:
    """Say in how many images of which classes a concept is present, given bool [N]."""
    totals = labels.bincount(minlength=len(classes)).numpy(force=True)
    counts = labels[is_present].bincount(minlength=len(classes)).numpy(force=True)
    rates = counts / totals.clip(1)
    ranked = [
        label
        for label in np.argsort(-rates, kind="stable")[:MAX_NAMED_CLASS_COUNT]
        if counts[label]
    ]
    named = ", ".join(
        f"“{classes[label]}” ({counts[label]} of {totals[label]})" for label in ranked
    )
    overall = (
        f"There in {counts.sum():,} of {totals.sum():,} images ({counts.sum() / totals.sum():.0%})."
    )
    return f"{overall} Most often in {named}." if ranked else overall
