"""Every kind of training, briefly, with nothing but `interp_core`."""

import numpy as np
import torch

from interp_core.config_file import load_config
from interp_core.data.dataset import Dataset, Split
from interp_core.data.schema import PreprocessingSpec
from interp_core.families.layerwise import rounds, surgery
from interp_core.families.layerwise.rejections import Rejections
from interp_core.families.prototypes.revision import refit_weights
from interp_core.families.prototypes.train import train_prototypes
from interp_core.families.reference_model import compute_reference_outputs

SHORT_TRAINING = [f"training.{name}=2" for name in ("epochs", "retry_epochs", "head_epochs")]
SHORT_TRAINING.append("training.batch_size=50")
SHAPES = {
    "mnist-paper": (1, 28, 28),
    "cmnist-paper": (3, 28, 28),
    "mnist": (1, 28, 28),
    "mnist-adversarial": (1, 28, 28),
    "mnist-prototypes": (1, 28, 28),
    "cifar10-prototypes": (3, 32, 32),
    "faces-prototypes": (1, 112, 92),
    "images": (3, 32, 32),
    "table-dense": (10,),
    "table-prototypes": (10,),
}


def build_bar_dataset(shape=(1, 28, 28), samples=600):
    """Ten classes, parameter a bright bar at a height of its own, or a high value in a column."""
    count = samples + 600
    random, rows, labels = np.random.default_rng(0), np.arange(count), np.arange(count) % 10
    values = random.integers(60, size=(count, *shape), dtype=np.uint8)
    if is_table := len(shape) == 1:
        values = np.column_stack([values + 99 * np.eye(10)[labels], rows % 2]).astype("f4")
    else:
        values[rows, :, 4 + 2 * labels] = 255
    whole, columns = Split(values, labels), tuple("abcdefghijk" * is_table)
    preparation = PreprocessingSpec(categories={"k": ("no", "yes")} if is_table else {})
    splits = whole[:-600], whole[-600:-300], whole[-300:]
    return Dataset(tuple("0123456789"), *splits, columns, preparation)


def train_all_stages(preset, samples=600):
    data = build_bar_dataset(SHAPES[preset], samples)
    config = load_config(
        preset, SHORT_TRAINING + (["prototypes.most=12"] if "prototypes" in preset else [])
    )
    if config.family == "prototypes":
        network, _ = train_prototypes(data, config)
        refit_weights(network, data, config)
    else:
        network = rounds.create_initial_network(config, data)
        first = surgery.NeuronWeights(
            *(p[:1].detach().clone() for p in network.get_conv(0).parameters())
        )
        for layer in range(len(config.layers)):
            network = rounds.train_round(network, data, config, layer=layer, round_index=0)
        again = {"accepted": [1], "rejections": Rejections(first, torch.zeros(1))}
        network = rounds.train_round(network, data, config, layer=0, round_index=1, **again)
        network = rounds.refit_head(network, data, config)
    parts = [parameter.detach().cpu().flatten() for parameter in network.parameters()]
    if config.compare:
        parts.append(torch.from_numpy(compute_reference_outputs(data, config)).flatten())
    return torch.cat(parts)
