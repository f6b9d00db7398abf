"""The simulated reviewer's agreement with model-labelled judgements of part cards.

    python -m benchmarks.part_calibration RUN

RUN is a run of `python -m benchmarks.photographs --pets DIR --subset`, which supplies the images
and their features. `calibration/parts.safetensors` holds the judged concepts: tuned ones, unused
clusters and random directions. A vision-language model judged their cards in a shuffled order,
without their kinds or scores, and `calibration/part_judgements.csv` holds its answers.
"""

import csv
from collections.abc import Iterator

import numpy as np
import safetensors.torch
import typer

from benchmarks.reviewer_calibration import CALIBRATION_DIRECTORY
from benchmarks.timing import print_header, print_row
from interp_core.families.parts.concepts import Parts
from interp_core.families.parts.training import ScoredParts
from review.part_drawing import PartExample, crop_evidence, encode_part_evidence
from review.simulated.parts import score_part_coherence
from review.simulated.reviewer import PART_THRESHOLD
from tasks.datasets.storage import load_split
from tasks.runs.run import Run
from tasks.settings import load_settings
from tasks.steps.extract_features import load_token_split, read_feature_records
from tasks.steps.part_cards import select_examples


def iterate_card_examples(run: Run) -> Iterator[list[PartExample]]:
    """Yield the examples on the card of each judged concept."""
    tokens, images = load_token_split(run, "train"), load_split(run.store, run.data.name, "train")
    stored = safetensors.torch.load_file(CALIBRATION_DIRECTORY / "parts.safetensors")
    tensors = {name: tensor.to(tokens.device).float() for name, tensor in stored.items()}
    parts, token_mean = Parts(tensors["directions"], tensors["thresholds"]), tensors["token_mean"]
    scored = ScoredParts(parts, tokens.compute_scores(parts.directions, token_mean))
    grid = read_feature_records(run, run.data, ["train"])[0].body.grid
    for index in range(len(parts)):
        yield select_examples(scored, index, images, tokens, token_mean, grid)[1]


def print_agreement(run_id: str) -> None:
    """Print the agreement by split, kind of concept and judgement."""
    run = Run.from_id(load_settings(), run_id)
    evidence = encode_part_evidence(list(map(crop_evidence, iterate_card_examples(run))))
    scores = score_part_coherence(evidence, run.config.backbone.name)
    rows = csv.DictReader((CALIBRATION_DIRECTORY / "part_judgements.csv").read_text().splitlines())
    outcomes: dict[str, list[bool]] = {}
    for row, score in zip(rows, scores, strict=True):
        agrees = (score >= PART_THRESHOLD) == (row["judgement"] == "accept")
        for group in ("all", row["split"], row["kind"], f"judged {row['judgement']}"):
            outcomes.setdefault(group, []).append(agrees)
    print_header("Cards", "Count", "Agreed", "Agreement")
    for group, agreements in sorted(outcomes.items()):
        print_row(group, len(agreements), sum(agreements), float(np.mean(agreements)))


if __name__ == "__main__":
    typer.run(print_agreement)
