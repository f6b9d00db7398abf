"""`images-backbone` on published photographs, with the simulated reviewer and no config.

    python -m benchmarks.photographs --pets DIR --cub DIR --groceries DIR --tiles DIR

Use an empty INTERP_HOME, since stored features and runs are reused and would shorten the times.
Peak memory is that of the whole process so far, so give one dataset at a time to measure it.
"""

import argparse
import random
import resource
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.stored_runs import find_or_create_run
from benchmarks.timing import measure_seconds, print_header, print_row
from flows import control
from flows.local_runner import LocalRunner
from flows.pipeline import run_evaluation
from interp_core.config_file import load_config
from interp_core.families.parts.concepts import compute_cosines, compute_regions, normalise_patches
from interp_core.families.parts.faithfulness import PRESENT
from interp_core.families.parts.network import PartsNetwork
from interp_core.runtime.device import get_default_device
from review.part_drawing import PartExample
from tasks.datasets.storage import load_split
from tasks.runs.corruptions import load_corruption_results
from tasks.runs.evaluations import Evaluation
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import RoundRecord
from tasks.runs.review_state import load_accepted_concepts, load_review_state, read_card_image
from tasks.runs.run import Run
from tasks.runs.step_specs import TrainRound
from tasks.steps.extract_features import BATCH_SIZE, load_token_split

SUBSET_BREEDS = [
    "Bengal",
    "Egyptian_Mau",
    "Siamese",
    "Sphynx",
    "basset_hound",
    "beagle",
    "pug",
    "samoyed",
]
TRIMAP_BACKGROUND = 2
IMAGES_PER_CONCEPT = 32
RANDOM_CARD_COUNT = 40


def copy_pet_subset(pets_directory: Path, output_directory: Path) -> None:
    """Copy the first 40 training and 12 test images of each of `SUBSET_BREEDS`."""
    for split_name, list_name, count in (("train", "trainval", 40), ("test", "test", 12)):
        lines = (pets_directory / f"annotations/{list_name}.txt").read_text().splitlines()
        names = [line.split()[0] for line in lines]
        for breed in SUBSET_BREEDS:
            (directory := output_directory / split_name / breed).mkdir(parents=True, exist_ok=True)
            for name in [name for name in names if name.rpartition("_")[0] == breed][:count]:
                shutil.copy(pets_directory / f"images/{name}.jpg", directory)


def load_network(run: Run) -> PartsNetwork:
    network = load_finished_model(run, "ours").to(get_default_device()).requires_grad_(False)
    assert isinstance(network, PartsNetwork)
    return network


def measure_on_animal_fractions(run: Run, trimap_directory: Path) -> list[float]:
    """Return, per concept, the mean fraction of its outlined area that is not background.

    It is measured on evenly spaced training images in which the concept is present.
    """
    network, tokens = load_network(run), load_token_split(run, "train")
    train = load_split(run.store, run.data.name, "train")
    scores = tokens.compute_scores(network.directions, network.token_mean)
    fractions = []
    for index, is_present in enumerate(network.parts.compute_activations(scores).T >= PRESENT):
        rows = is_present.nonzero()[:, 0].cpu()
        rows = rows[:: max(1, len(rows) // IMAGES_PER_CONCEPT)]
        if not len(rows):
            fractions.append(0.0)
            continue
        patches = normalise_patches(tokens[rows], network.token_mean)
        regions = compute_regions(compute_cosines(patches, network.directions[[index]]))
        overlaps = []
        for row, region in zip(rows.tolist(), regions, strict=True):
            trimap = Image.open(trimap_directory / f"{Path(str(train.get_source(row))).stem}.png")
            example = PartExample(
                train.values[row], region.view(network.backbone.grid).numpy(force=True)
            )
            is_outlined = np.asarray(example.compute_mask(trimap.size)) > 0
            overlaps.append((np.asarray(trimap)[is_outlined] != TRIMAP_BACKGROUND).mean())
        fractions.append(float(np.nanmean(overlaps)))
    return fractions


def estimate_plain_pass_seconds(run: Run) -> float:
    """Return the time of the backbone over all splits, scaled up from a few batches."""
    backbone = load_network(run).backbone
    x = torch.rand(BATCH_SIZE, *run.data.input_shape, device=get_default_device())
    image_count = run.data.train + run.data.validation + run.data.test
    return measure_seconds(lambda: backbone(x).cpu(), repeats=3) * image_count / BATCH_SIZE


def save_random_cards(run: Run, output_directory: Path) -> None:
    """Write a random sample of the accepted cards, to be named by eye."""
    cards = [concept.card for concept in load_accepted_concepts(run)]
    output_directory.mkdir(parents=True, exist_ok=True)
    for card in random.Random(0).sample(cards, min(len(cards), RANDOM_CARD_COUNT)):
        (output_directory / f"{card.id}.png").write_bytes(read_card_image(run, card))


def measure_dataset(name: str, path: Path, arguments: argparse.Namespace) -> None:
    """Train on `path`, and print one table of measurements."""
    started_at = datetime.now(UTC)
    config = load_config("images-backbone", ["review.reviewer=simulated", *arguments.set])
    status = control.resume_run(run := find_or_create_run(config, str(path)))
    print_header(name, "Value")
    for title, scores in (
        ("Parts", status),
        ("Logistic regression", status.logistic_regression),
        ("Random directions", status.random_directions),
    ):
        print_row(title, scores and scores.format_summary())
    print_row("Concepts, of cards", f"{status.review.accepted} of {status.review.cards}")
    print_row("Peak memory, GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
    rounds = [
        run.read_record(TrainRound(layer=0, number=index).record_name, RoundRecord).body.at
        for index in range(load_review_state(run, 0).round_count)
    ]
    if rounds[0] > started_at:
        seconds = (rounds[0] - started_at).total_seconds()
        print_row("First cards, in plain passes", seconds / estimate_plain_pass_seconds(run))
    if len(rounds) > 1:
        print_row("Second round, seconds", (rounds[1] - rounds[0]).total_seconds())
    if name == "pets":
        fractions = np.array(
            measure_on_animal_fractions(run, arguments.pets / "annotations/trimaps")
        )
        print_row("Concepts mostly on the animal", f"{(fractions > 0.5).sum()} of {len(fractions)}")
        save_random_cards(run, arguments.output_directory / "cards")
    side = 32 if name == "pets" else 0
    overrides = [
        "evaluation.corruptions=[brightness]",
        f"evaluation.corruption_samples={arguments.samples}",
        f"evaluation.occlusion={{side: {side}, samples: {arguments.samples}}}",
    ]
    evaluation = Evaluation.from_request(run, eps=(), baselines=False, overrides=overrides)
    run_evaluation(LocalRunner(run, records_events=False), evaluation)
    results = load_corruption_results(evaluation)
    for row in results.corruptions:
        print_row(f"Brightness × {row.severity}, change", row.accuracy - row.clean_accuracy)
    for certificate in results.certificates:
        print_row("Correct and certified against a 32-pixel square", certificate.certified)


def run_benchmark() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ("pets", "cub", "groceries", "tiles")
    for name in names:
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--subset", action="store_true", help="Use 416 images of 8 breeds of Pets.")
    parser.add_argument("--samples", type=int, default=200, help="For brightness and occlusion.")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--output-directory", type=Path, default=Path("photographs"))
    arguments = parser.parse_args()
    paths = {name: path for name in names if (path := getattr(arguments, name))}
    if arguments.subset and arguments.pets:
        paths["pets"] = arguments.output_directory / "pets8"
        copy_pet_subset(arguments.pets, paths["pets"])
    for name, path in paths.items():
        measure_dataset(name, path, arguments)


if __name__ == "__main__":
    run_benchmark()
