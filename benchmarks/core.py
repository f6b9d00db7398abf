"""Training and attack speed compared with plain PyTorch and Foolbox, on a GPU if available.

Requires only the dependencies of `interp_core`, Foolbox, and mlxtend unless --data is set.
"""

import argparse
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks import plain
from benchmarks.timing import compare_timings, measure_seconds, print_comparison_header
from interp_core import attack_at_each
from interp_core.config import Budget, RunConfig, SplitConfig
from interp_core.config_file import load_config
from interp_core.data.builtin.mnist import load_mnist_sample
from interp_core.data.dataset import Dataset
from interp_core.data.readers.dispatch import read_data
from interp_core.families.layerwise import rounds
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.families.prototypes.objective import Objective
from interp_core.families.prototypes.train import create_initial_network
from interp_core.runtime.device import get_default_device
from interp_core.runtime.seeding import create_generator
from interp_core.training.loader import iterate_split_outputs
from interp_core.training.loop import fit

EPS = (0.1, 0.2, 0.3)
ADAM_OVERRIDE = "training.optimiser=adam"
# The baseline has no patch clusters, contrast stage or rule head, so neither side uses them.
UNDEFENDED_OVERRIDES = [
    "layers=[{neurons: 10, spare: 2, coherence: 0.92},"
    " {neurons: 20, spare: 4, effort: 2, simplicity: 0.56}]",
    "training={epochs: 5, head_epochs: 10, learning_rate: 0.005, weight_decay: 0.00001}",
]
CERTIFIED_OVERRIDES = [
    "layers=[{neurons: 10, coherence: 0.87},"
    " {neurons: 20, spare: 2, effort: 2.5, simplicity: 0.54}]",
    "training={head_epochs: 2, learning_rate: 0.007, triage: 0.5, sparsity: 0, clarity: 4}",
    "robustness={method: certified, overshoot: 1, clean_share: 0.35, explanation: 0.05}",
]


def train_layers(data: Dataset, config: RunConfig) -> LayerwiseNetwork:
    network = rounds.create_initial_network(config, data)
    for layer in range(len(config.layers)):
        network = rounds.train_round(network, data, config, layer=layer, round_index=0)
    return rounds.refit_head(network, data, config)


def train_prototypes(network: PrototypeNetwork, data: Dataset, config: RunConfig) -> nn.Module:
    """Train without growth and pruning, which the baseline lacks."""
    network = network.to(get_default_device())
    generator = create_generator(config.seed)
    objective = Objective(network, data.train, config, generator)
    fit(
        list(network.parameters()),
        objective,
        sample_augmentation=objective.augmentation.sample_parameters,
        sample_count=len(data.train),
        epochs=config.training.epochs,
        config=config.training,
        generator=generator,
        description="Prototypes",
    )
    return network


def benchmark_training(
    data: Dataset, repeats: int, *, epoch_multiplier: int
) -> dict[str, LayerwiseNetwork]:
    """Print the training comparisons, and return our layer-wise networks by name."""
    trained = {}

    def train_and_score(train: Callable[[], nn.Module], name: str = "") -> float:
        if isinstance(network := train().eval(), LayerwiseNetwork) and name:
            trained[name] = network
        predicted = (
            torch.cat(list(iterate_split_outputs(network, data.test))).argmax(1).numpy(force=True)
        )
        return float((predicted == data.test.labels).mean())

    size_label = f"{len(data.train):,} images"
    epoch_override = f"training.epochs={2 * epoch_multiplier}"
    for name, task, config in (
        ("undefended", "Undefended", load_config("mnist-paper", UNDEFENDED_OVERRIDES)),
        (
            "certified",
            "Certified",
            load_config("mnist-paper", [*CERTIFIED_OVERRIDES, epoch_override]),
        ),
    ):
        ours = partial(train_layers, data, config)
        baseline = partial(plain.train_layers, data, config)
        compare_timings(
            f"{task}, {size_label}",
            partial(train_and_score, ours, name),
            partial(train_and_score, baseline),
            repeats,
        )
    config = load_config("mnist-prototypes", [ADAM_OVERRIDE, f"training.epochs={epoch_multiplier}"])
    create_network = partial(create_initial_network, config, data)
    compare_timings(
        f"Prototypes, {size_label}",
        partial(train_and_score, lambda: train_prototypes(create_network(), data, config)),
        partial(train_and_score, lambda: plain.train_prototypes(create_network(), data, config)),
        repeats,
    )
    return trained


def warm_up_libraries(data: Dataset) -> None:
    """Run each implementation briefly, so that no timing includes loading the CUDA libraries."""
    subset = Dataset(data.classes, data.train[:512], data.validation, data.test)
    overrides = ["training.epochs=1", "training.head_epochs=1"]
    for train_layerwise in (train_layers, plain.train_layers):
        train_layerwise(subset, load_config("mnist-paper", [*CERTIFIED_OVERRIDES, *overrides]))
    config = load_config("mnist-prototypes", [ADAM_OVERRIDE, *overrides])
    for train in (train_prototypes, plain.train_prototypes):
        train(create_initial_network(config, subset), subset, config)


def run_our_pgd(model: nn.Module, x: Tensor, labels: Tensor) -> float:
    return float(attack_at_each(model, x, labels, eps=EPS, methods=["pgd"]).standing.float().mean())


def run_foolbox_pgd(
    model: nn.Module, x: Tensor, labels: Tensor, batch_size: int, steps: int
) -> float:
    import foolbox

    pgd = foolbox.attacks.LinfPGD(steps=steps, rel_stepsize=Budget().step_fraction)
    wrapped = foolbox.models.pytorch.PyTorchModel(model, bounds=(0, 1), device=x.device)
    batches = zip(x.split(batch_size), labels.split(batch_size), strict=True)
    is_successful = torch.cat([pgd(wrapped, *batch, epsilons=EPS)[2] for batch in batches], dim=1)
    return 1 - float(is_successful.float().mean())


def benchmark_attacks(data: Dataset, networks: dict[str, LayerwiseNetwork], repeats: int) -> None:
    """Compare PGD with the same 40 steps and step size. Foolbox uses its fastest batch size."""
    x, labels = (
        torch.tensor(array, device=get_default_device())
        for array in (data.test.to_inputs(), data.test.labels)
    )
    for name, ours in networks.items():
        stock = plain.convert_to_stock_layers(deepcopy(ours)).eval().requires_grad_(False)
        batch_sizes = (1000, 2500, 10_000) if x.is_cuda else (64, 128, 256, 512, 1000)
        trial_rows = slice(max(batch_sizes))
        run_trial = partial(run_foolbox_pgd, stock, x[trial_rows], labels[trial_rows], steps=4)
        best_batch_size = min(
            batch_sizes, key=lambda size: measure_seconds(partial(run_trial, batch_size=size), 3)
        )
        for count in (100, len(x)):
            compare_timings(
                f"PGD at three ε, {name}, {count:,} images",
                partial(run_our_pgd, ours, x[:count], labels[:count]),
                partial(
                    run_foolbox_pgd,
                    stock,
                    x[:count],
                    labels[:count],
                    best_batch_size,
                    Budget().steps,
                ),
                repeats if count > 1000 else 3,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="MNIST's IDX files, for the large case")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    device = get_default_device()
    print(
        torch.cuda.get_device_name()
        if device.type == "cuda"
        else f"{torch.get_num_threads()} CPU threads"
    )
    data = read_data(arguments.data, SplitConfig()) if arguments.data else load_mnist_sample()
    print(f"Starting the libraries took {measure_seconds(partial(warm_up_libraries, data)):.1f} s.")
    print_comparison_header("Plain PyTorch", "accuracy")
    if arguments.data:
        subset = Dataset(data.classes, data.train[:3500], data.validation, data.test[:1000])
        benchmark_training(subset, arguments.repeats, epoch_multiplier=5)
    networks = benchmark_training(
        data, arguments.repeats, epoch_multiplier=1 if arguments.data else 5
    )
    print_comparison_header("Foolbox", "mean accuracy left")
    benchmark_attacks(data, networks, arguments.repeats)


if __name__ == "__main__":
    main()
