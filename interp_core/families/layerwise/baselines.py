"""The two baselines of Pan and Zhang (2021): the same network, trained end to end, unreviewed."""

from interp_core.config import LayerConfig, RobustnessConfig, RunConfig, TrainingConfig
from interp_core.data.dataset import Dataset
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.layerwise.rounds import create_initial_network, train_end_to_end

DEFAULT_TRAINING = TrainingConfig()
"""The defaults follow Pan and Zhang (2021): Adam at 0.001, and a sparsity weight of 0.8."""


def train_baseline(data: Dataset, config: RunConfig, *, sparse: bool) -> LayerwiseNetwork:
    """Train the architecture of `config` on `data` for as many epochs as all its first rounds.

    "Baseline" uses the prediction loss only. With `sparse`, "Sparse" adds the sparsity loss on
    every layer.
    """
    epochs = config.training.epochs * sum(layer.effort for layer in config.layers)
    sparsity = DEFAULT_TRAINING.sparsity if sparse else 0
    baseline_config = RunConfig(
        seed=config.seed,
        dataset=config.dataset,
        conditioning=config.conditioning,
        backbone=config.backbone,
        augmentation=config.augmentation,
        layers=tuple(LayerConfig(**dict(layer.to_shape(layer.neurons))) for layer in config.layers),
        training=TrainingConfig(epochs=epochs, sparsity=sparsity),
        robustness=RobustnessConfig(method="none"),
    )
    return train_end_to_end(create_initial_network(baseline_config, data), data, baseline_config)
