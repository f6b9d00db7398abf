"""Plant a shortcut, let a scripted reviewer forbid it, and compare with a model that never saw it.

python -m benchmarks.shortcuts logo --data PETS_DIRECTORY --rate 0.95 --rate 1 --seed 0 --seed 1
"""

import json
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import torch
import typer
from numpy.typing import NDArray

from benchmarks import planted_data
from benchmarks.planted_data import Pairs, PlantedData
from benchmarks.token_cache import use_token_cache
from flows.scripted_review import Decision, review_run
from interp_core.config import RunConfig
from interp_core.config_file import load_config
from interp_core.data.dataset import Split
from interp_core.families.parts import faithfulness
from interp_core.repair.locations import Locations
from interp_core.training.loader import iterate_split_outputs
from tasks.datasets.ingestion import create_run
from tasks.datasets.storage import load_split
from tasks.operations.open_cards import OpenCard
from tasks.runs.model_io import load_finished_model
from tasks.runs.run import Run
from tasks.runs.status import Status
from tasks.settings import load_settings
from tasks.steps import repair_data
from tasks.steps.extract_features import use_stored_features
from tasks.steps.forbidden_detectors import Detection, detect_concept

OVERRIDES = (
    "review.reviewer=api",
    "pool.name=none",
    "compare=false",
    "evaluation.attack_samples=1",
    "evaluation.attacks=[fgsm]",
    "evaluation.budget={steps: 1}",
    "evaluation.eps=[0.01]",
    "evaluation.corruptions=[]",
)
"""Attacks are cut short, since no figure here depends on them."""
MIN_OVERLAP = 0.5
MIN_MARK_AREA_FRACTION = 0.05
"""A mark that fills less of an example's box than this is not what the box shows."""


class Shortcut(StrEnum):
    LOGO = "logo"
    BACKGROUND = "background"
    SIGNS = "signs"
    MNIST = "mnist"


PRESETS = {
    Shortcut.LOGO: "images-backbone",
    Shortcut.BACKGROUND: "images-backbone",
    Shortcut.SIGNS: "images",
    Shortcut.MNIST: "mnist",
}


def find_original_rows(run: Run, data: PlantedData, split_name: str) -> NDArray[np.intp]:
    """Return the index in `data` of each stored image, since ingestion reorders a split."""
    images = data.get_images(split_name).transpose(0, 3, 1, 2)
    row_by_content = {image.tobytes(): row for row, image in enumerate(images)}
    stored = load_split(run.store, run.data.name, split_name).values
    return np.array([row_by_content[image.tobytes()] for image in stored])


def create_reviewer(run: Run, data: PlantedData) -> Callable[[OpenCard], Decision]:
    """Return a reviewer who forbids a card if at least half of its examples show the shortcut."""
    rows = {name: find_original_rows(run, data, name) for name in data.is_planted}

    def shows_shortcut(split_name: str, index: int, box: tuple[float, ...]) -> bool:
        row = rows[split_name][index]
        mask = data.splits[split_name].masks[row] & data.is_planted[split_name][row]
        left, top, right, bottom = (np.array(box) * len(mask)).round().astype(int)
        inside = mask[top:bottom, left:right]
        has_mark = inside.sum() > MIN_OVERLAP * mask.sum() and mask.mean() < 0.1
        return bool(inside.mean() >= (MIN_MARK_AREA_FRACTION if has_mark else MIN_OVERLAP))

    def decide(card: OpenCard) -> Decision:
        shown = [shows_shortcut(item.split, item.index, item.box or ()) for item in card.examples]
        if shown and np.mean(shown) >= 0.5:
            return Decision("forbid", "the shortcut")
        return Decision("accept", card.card_id)

    return decide


def train_model(config: RunConfig, data: PlantedData, *, accepts_all: bool = False) -> Status:
    with tempfile.TemporaryDirectory() as directory:
        data.save_npz(path := Path(directory, "planted.npz"))
        run = create_run(load_settings(), config, str(path))
    decide = (
        (lambda card: Decision("accept", card.card_id))
        if accepts_all
        else create_reviewer(run, data)
    )
    return review_run(run, decide, by="benchmark")


def score_run(status: Status, data: PlantedData) -> dict[str, Any]:
    """Return the accuracies and the true reliance, from each test image with and without it.

    The four groups are class 0 and the other classes, each with and without the shortcut.
    """
    run = Run.from_id(load_settings(), status.run_id)
    if status.state != "completed":
        return {"run_id": run.id, "state": status.state, "message": status.message}
    test = data.splits["test"]
    split = Split(data.get_images("test").transpose(0, 3, 1, 2), np.tile(test.labels, 2))
    with use_stored_features(run, run.data, ["test"]):
        outputs = torch.cat(list(iterate_split_outputs(load_finished_model(run), split)))
    predicted: NDArray[np.int64] = outputs.argmax(1).numpy(force=True).reshape(2, -1)
    is_correct = predicted == test.labels
    groups = [
        row[mask].mean() for row in is_correct for mask in (test.labels == 0, test.labels > 0)
    ]
    return {
        "run_id": run.id,
        "worst_group": round(float(min(groups)), 3),
        "groups": np.round(groups, 3).tolist(),
        "accuracy": round(float(is_correct.mean()), 3),
        "true_reliance": round(float((predicted[0] != predicted[1]).mean()), 3),
        "cards": status.review.cards,
        "forbidden": [concept.model_dump() for concept in status.forbidden or ()],
    }


def train_with_true_groups(config: RunConfig, data: PlantedData) -> Status:
    """Train as `train_model` does, but reweight by where the shortcut was really planted."""
    is_planted = data.is_planted | {
        "test": np.repeat([False, True], len(data.splits["test"].labels))
    }

    def detect_true_groups(run: Run, *arguments: Any) -> Detection:
        locations = {}
        for name, flags in is_planted.items():
            rows = find_original_rows(run, data, name)
            locations[name] = Locations(flags[rows], np.full((len(rows), 4), (0, 0, 1, 1), "f4"))
        return Detection(locations, True, detect_concept(run, *arguments).examples)

    with patch.object(repair_data, "detect_concept", detect_true_groups):
        return train_model(config, data)


def load_pairs(shortcut: Shortcut, directory: Path, fraction: float) -> dict[str, Pairs]:
    if shortcut is Shortcut.MNIST:
        return planted_data.load_digits()
    if shortcut is Shortcut.SIGNS:
        return planted_data.load_sign_digits(directory)
    return planted_data.load_pets(
        directory, backgrounds=shortcut is Shortcut.BACKGROUND, fraction=fraction
    )


def run_benchmark(
    shortcut: Shortcut,
    data: Annotated[Path, typer.Option(help="Oxford-IIIT Pet, or the sign digits.")] = Path(),
    rate: Annotated[list[float], typer.Option(help="The fraction of class 0.")] = [0.95, 1],  # noqa: B006
    seed: list[int] = [0, 1, 2],  # noqa: B006
    row: Annotated[
        list[str], typer.Option(help="never-saw, repaired, unrepaired, true-groups or harmless.")
    ] = ["never-saw", "repaired"],  # noqa: B006
    fraction: Annotated[float, typer.Option(help="Of the 600 Pets images; up to 1.9.")] = 1,
    overrides: Annotated[list[str], typer.Option("--set")] = [],  # noqa: B006
) -> None:
    """Print one line of JSON for each run."""
    splits = load_pairs(shortcut, data, fraction)
    for run_seed in seed:
        config = load_config(PRESETS[shortcut], [*OVERRIDES, *overrides, f"seed={run_seed}"])
        for row_name in row:
            fixed_rates: dict[str, list[float]] = {"never-saw": [0], "harmless": [0.5]}
            for run_rate in fixed_rates.get(row_name, rate):
                # A pet always has one of the two backgrounds, so reweighting has counter-examples.
                is_shared = shortcut is Shortcut.BACKGROUND or row_name == "harmless"
                other_rate = 1 - run_rate if is_shared and run_rate else 0
                planted = PlantedData.from_rates(splits, run_rate, other_rate)
                start = time.process_time()
                with ExitStack() as stack:
                    if config.backbone.name:
                        stack.enter_context(patch.object(faithfulness, "IMAGES_PER_CONCEPT", 1))
                        cache_directory = load_settings().home / "benchmark-tokens"
                        stack.enter_context(use_token_cache(cache_directory, config.backbone))
                    if row_name == "true-groups":
                        status = train_with_true_groups(config, planted)
                    else:
                        status = train_model(config, planted, accepts_all=row_name == "unrepaired")
                result = {"shortcut": shortcut, "row": row_name, "rate": run_rate, "seed": run_seed}
                result |= score_run(status, planted)
                print(
                    json.dumps(result | {"cpu_seconds": round(time.process_time() - start)}),
                    flush=True,
                )


if __name__ == "__main__":
    typer.run(run_benchmark)
