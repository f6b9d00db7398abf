"""The simulated reviewer's agreement with model-labelled judgements of real cards.

`calibration/networks.safetensors` holds the judged neurons: briefly trained presets, spherical
k-means centroids and random filters, on digits and on the sign digits. A vision-language model
judged each layer's cards in order, before the reviewer's thresholds were chosen, and
`calibration/judgements.csv` holds its answers. Whole layers were held out from that choice.
"""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
import typer
from numpy.typing import NDArray
from safetensors import safe_open
from torch.nn import functional

from benchmarks.timing import print_header, print_row
from interp_core.config_file import load_config
from interp_core.data.builtin.mnist import build_cmnist, load_mnist_sample
from interp_core.nn.receptive_field import ReceptiveField
from review.evidence import Evidence
from review.reviewer import ReviewBatch
from review.simulated.reviewer import SimulatedReviewer
from review.verdicts import Card, Verdict
from tasks.datasets.ingestion import prepare_data
from tasks.datasets.storage import load_data
from tasks.runs.run import open_store
from tasks.settings import load_settings

CALIBRATION_DIRECTORY = Path(__file__).with_name("calibration")

Images = NDArray[np.float32]


@dataclass(frozen=True)
class Comparison:
    network: str
    split: str
    judgement: str
    verdict: Verdict

    @property
    def agrees(self) -> bool:
        return self.verdict.accepted == (self.judgement == "accept")


def load_digit_images() -> dict[str, Images]:
    """Return the images that the digit cards were drawn from, by network name prefix."""
    digits = load_mnist_sample()
    return {
        "digits": digits.validation.to_inputs(),
        "coloured": build_cmnist(digits).validation.to_inputs(),
    }


def compute_evidence(
    network: str, layer_number: int, neuron_count: int, images: Images
) -> Evidence:
    """Return the responses to `images` of the first `neuron_count` neurons of a stored layer."""
    with safe_open(CALIBRATION_DIRECTORY / "networks.safetensors", "pt") as file:
        spec = json.loads(file.metadata()[network])
        x = torch.from_numpy(images) - file.get_tensor(f"{network}.mean")
        x = x / file.get_tensor(f"{network}.scale")
        x = x.clamp(0, 1) if spec["clips"] else x
        field = ReceptiveField()
        previous_pool = 1
        for index, (stride, padding, pool) in enumerate(spec["layers"][:layer_number]):
            weight, bias = (
                file.get_tensor(f"{network}.{index}.{name}").float() for name in ("weight", "bias")
            )
            x = functional.max_pool2d(x, previous_pool)
            x = functional.conv2d(x, weight, bias, stride, padding).relu()
            field = field.apply_window(previous_pool, previous_pool)
            field = field.apply_window(weight.shape[-1], stride, padding)
            previous_pool = pool
    return Evidence(images, x[:, :neuron_count].numpy(), field)


def compare_judgements(images_by_prefix: dict[str, Images]) -> Iterator[Comparison]:
    """Review every judged layer whose images are in `images_by_prefix`."""
    rows = csv.DictReader((CALIBRATION_DIRECTORY / "judgements.csv").read_text().splitlines())
    for (network, layer), group in groupby(rows, lambda row: (row["network"], int(row["layer"]))):
        prefix = network.partition("-")[0]
        if prefix not in images_by_prefix:
            continue
        layer_rows = list(group)
        evidence = compute_evidence(network, layer, len(layer_rows), images_by_prefix[prefix])
        cards = [
            Card(layer=layer - 1, round=0, neuron=int(row["neuron"]), fingerprint="")
            for row in layer_rows
        ]
        reviewer = SimulatedReviewer("photographs" if prefix == "signs" else "strokes")
        batch = ReviewBatch(cards, {"evidence.npz": evidence.to_bytes()}.__getitem__)
        for row, verdict in zip(layer_rows, reviewer.review_batch(batch), strict=True):
            yield Comparison(network, row["split"], row["judgement"], verdict)


def print_agreement(sign_digits: str = "") -> None:
    """Print the agreement by split, data and judgement. `sign_digits` is that dataset's path."""
    images = load_digit_images()
    if sign_digits:
        settings = load_settings()
        record = prepare_data(settings, sign_digits, load_config("images", ["data.side=64"]))
        signs = load_data(open_store(settings), record.name)
        images["signs"] = signs.take_validation_then_train(128).to_inputs()
    outcomes: dict[str, list[bool]] = {}
    for comparison in compare_judgements(images):
        kind = "photographs" if comparison.network.startswith("signs") else "digits"
        for group in ("all", comparison.split, kind, f"judged {comparison.judgement}"):
            outcomes.setdefault(group, []).append(comparison.agrees)
    print_header("Cards", "Count", "Agreed", "Agreement")
    for group, agreements in sorted(outcomes.items()):
        print_row(group, len(agreements), sum(agreements), float(np.mean(agreements)))


if __name__ == "__main__":
    typer.run(print_agreement)
