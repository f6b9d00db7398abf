"""A frozen timm network that describes an image as a whole and at each position of a grid."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from interp_core.config import BackboneConfig
from interp_core.errors import InputError, ServiceError

IMAGE_AREA = 224**2
"""The number of pixels that the backbone sees, whatever the aspect ratio, unless `zoom` is set."""

FeatureLookup = Callable[[Tensor], Tensor | None]
"""Maps one image [C, H, W] to its precomputed tokens, or to None."""
_feature_lookup = ContextVar[FeatureLookup | None]("feature_lookup", default=None)


@contextmanager
def use_feature_lookup(lookup: FeatureLookup) -> Iterator[None]:
    """Within the block, a `PatchBackbone` skips the images that `lookup` has tokens for."""
    token = _feature_lookup.set(lookup)
    try:
        yield
    finally:
        _feature_lookup.reset(token)


class PatchBackbone(nn.Module):
    """Maps raw images [N, C, H, W] to tokens [N, 1 + rows · columns, features].

    Token 0 describes the whole image: the class token, or the mean over positions. The others
    cover the image in row-major order. The grid is measured, not derived from a stride.

    Args:
        config: The model name. For a convolutional network, `stride` selects the feature map.
        image_size: The inputs' height and width.
        pretrained: Whether to download weights. If false, the caller loads a state dict.

    Raises:
        InputError: timm has no such model, or it has no spatial features.
        ServiceError: The weights could not be downloaded.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, config: BackboneConfig, image_size: tuple[int, ...], *, pretrained: bool = False
    ) -> None:
        super().__init__()
        with torch.device("meta"):
            skeleton = _create_model(config.name)
        patch_size: Any = getattr(getattr(skeleton, "patch_embed", None), "patch_size", None)
        self._is_token_model = bool(patch_size) and hasattr(skeleton, "num_prefix_tokens")
        options: dict[str, Any]
        if self._is_token_model:
            self.resolution = _fit_resolution(image_size, config.zoom, patch_size[0])
            options = {"img_size": self.resolution, "num_classes": 0}
        else:
            has_fixed_size = skeleton.pretrained_cfg.get("fixed_input_size")
            fixed_size = tuple(skeleton.pretrained_cfg["input_size"][1:])
            self.resolution = (
                fixed_size if has_fixed_size else _fit_resolution(image_size, config.zoom, 32)
            )
            options = {"features_only": True, "out_indices": [_select_stage(config)]}
        self.network = _create_model(config.name, pretrained=pretrained, **options)
        self.register_buffer("mean", torch.tensor(skeleton.pretrained_cfg["mean"]).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(skeleton.pretrained_cfg["std"]).view(-1, 1, 1))
        self.requires_grad_(False).eval()
        _, feature_map = self._compute_features(torch.zeros(1, 3, *self.resolution))
        self.grid = (feature_map.shape[1], feature_map.shape[2])
        self.feature_count = feature_map.shape[3]

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, so that the batch normalisation statistics are frozen too."""
        return super().train(False)

    def forward(self, x: Tensor) -> Tensor:
        lookup = _feature_lookup.get()
        if lookup and len(x) and not x.requires_grad:
            cached = [lookup(image) for image in x]
            missing = [index for index, tokens in enumerate(cached) if tokens is None]
            computed = iter(self._compute_tokens(x[missing]) if missing else ())
            return torch.stack([next(computed) if row is None else row.to(x) for row in cached])
        return self._compute_tokens(x)

    def _compute_tokens(self, x: Tensor) -> Tensor:
        pooled, feature_map = self._compute_features(x)
        return torch.cat([pooled[:, None], feature_map.flatten(1, 2)], dim=1).to(x)

    def compute_digest(self) -> str:
        """Return a SHA-256 of the resolution and the weights."""
        digest = hashlib.sha256(repr(self.resolution).encode())
        for _, tensor in sorted(self.state_dict().items()):
            digest.update(tensor.numpy(force=True).astype("<f4").tobytes())
        return digest.hexdigest()

    def _compute_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pooled features [N, D] and the feature map [N, rows, columns, D]."""
        x = functional.interpolate(x, self.resolution, mode="bilinear")
        x = (x - self.mean) / self.std
        if self._is_token_model:
            tokens = self.network.forward_features(x)
            patches = tokens[:, self.network.num_prefix_tokens :]
            pooled = tokens[:, 0] if self.network.num_prefix_tokens else patches.mean(1)
            return pooled, patches.unflatten(1, self.network.patch_embed.grid_size)
        (feature_map,) = self.network(x)
        if getattr(self.network, "output_fmt", "NCHW") != "NHWC":
            feature_map = feature_map.movedim(1, -1)
        return feature_map.mean((1, 2)), feature_map


def _fit_resolution(image_size: tuple[int, ...], zoom: int, multiple: int) -> tuple[int, ...]:
    scale = zoom if zoom > 1 else math.sqrt(IMAGE_AREA / math.prod(image_size))
    return tuple(multiple * max(2, round(scale * side / multiple)) for side in image_size)


def _select_stage(config: BackboneConfig) -> int:
    """Return the index of the last feature map whose stride is at most `config.stride`."""
    with torch.device("meta"):
        strides = _create_model(config.name, features_only=True).feature_info.reduction()
    return max((index for index, s in enumerate(strides) if s <= config.stride), default=0)


def _create_model(name: str, **options: Any) -> Any:
    import timm

    if not timm.is_model(name):
        raise InputError(f"backbone.name={name!r} is not a timm model. Try resnet18.a1_in1k.")
    try:
        with torch.random.fork_rng(devices=[]):
            return timm.create_model(name, **options)
    except OSError as error:
        raise ServiceError(f"The weights of {name} could not be downloaded: {error}") from error
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{name} cannot be a backbone: {error} Try resnet18.a1_in1k.") from error
