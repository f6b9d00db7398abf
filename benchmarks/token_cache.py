"""A disk cache of backbone tokens by image, since a benchmark's datasets share most images."""

import hashlib
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from interp_core.config import BackboneConfig
from interp_core.nn.patch_backbone import PatchBackbone, use_feature_lookup


def use_token_cache(directory: Path, config: BackboneConfig) -> AbstractContextManager[None]:
    """Within the block, the backbone `config` computes the tokens of each image only once."""
    directory = directory / f"{config.name}-{config.stride}-{config.zoom}"
    directory.mkdir(parents=True, exist_ok=True)

    @cache
    def load_backbone(image_size: tuple[int, ...]) -> PatchBackbone:
        return PatchBackbone(config, image_size, pretrained=True)

    @torch.no_grad()
    def find_tokens(image: Tensor) -> Tensor:
        digest = hashlib.sha256(image.contiguous().numpy(force=True).data).hexdigest()
        if not (path := directory / f"{digest}.npy").exists():
            with use_feature_lookup(lambda _: None):
                tokens = load_backbone(tuple(image.shape[1:]))(image[None].cpu())
            np.save(path, tokens[0].half().numpy())
        return torch.from_numpy(np.load(path))

    return use_feature_lookup(find_tokens)
