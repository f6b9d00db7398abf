"""A frozen, pretrained timm network whose feature map is the input of the first reviewed layer."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from interp_core.config import BackboneConfig
from interp_core.errors import InputError, ServiceError


class Backbone(nn.Module):
    """Maps raw images [N, C, H, W] to features [N, channels, ⌈H/cell⌉, ⌈W/cell⌉].

    It does not support interval bound propagation (IBP).
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, config: BackboneConfig, *, pretrained: bool = False) -> None:
        """Create the network that `config.name` names, truncated at `config.stride`.

        Args:
            config: The model name, stride and zoom.
            pretrained: Whether to download weights. If false, the caller loads a state dict.

        Raises:
            InputError: The model or stride is unsupported.
            ServiceError: The weights could not be downloaded.
        """
        super().__init__()
        self._config = config
        strides = _create_feature_extractor(config.name).feature_info.reduction()
        if config.stride not in strides:
            raise InputError(
                f"backbone.stride must be one of {strides} for {config.name}, not {config.stride}."
            )
        stage = strides.index(config.stride)
        self.network = _create_feature_extractor(
            config.name, pretrained=pretrained, out_indices=[stage]
        )
        self.channels: int = self.network.feature_info.channels()[0]
        pretrained_config = self.network.pretrained_cfg
        self.register_buffer("mean", torch.tensor(pretrained_config["mean"]).view(-1, 1, 1))
        self.register_buffer("spread", torch.tensor(pretrained_config["std"]).view(-1, 1, 1))
        self.network.to(memory_format=torch.channels_last)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, so that the batch normalisation statistics are frozen too."""
        return super().train(False)

    def forward(self, x: Tensor) -> Tensor:
        pad_bottom, pad_right = (-side % self._config.pixel_stride for side in x.shape[2:])
        x = functional.pad(x, (0, pad_right, 0, pad_bottom), mode="replicate")
        x = functional.interpolate(x, scale_factor=self._config.zoom, mode="bilinear")
        x = ((x - self.mean) / self.spread).contiguous(memory_format=torch.channels_last)
        features: Tensor = self.network(x)[0]
        # A network with unpadded convolutions has a smaller map than its stride implies.
        grid = tuple(side // self._config.stride for side in x.shape[2:])
        if features.shape[2:] != grid:
            features = functional.interpolate(features, grid, mode="bilinear")
        return features


def _create_feature_extractor(name: str, **options: Any) -> Any:
    import timm

    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}. Try resnet18.a1_in1k.")
    try:
        with torch.random.fork_rng(devices=[]):
            network: Any = timm.create_model(name, features_only=True, **options)
    except OSError as error:
        raise ServiceError(f"The weights of {name} could not be downloaded: {error}") from error
    except RuntimeError as error:
        raise InputError(f"{name} cannot be a backbone: {error} Try resnet18.a1_in1k.") from error
    if network.pretrained_cfg.get("fixed_input_size"):
        raise InputError(f"{name} has a fixed input size. Choose a convolutional backbone.")
    return network
