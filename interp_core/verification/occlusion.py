"""A certificate against any square patch, which needs no bounds (McCoyd et al. 2020).

Every square lies wholly inside one of a set of masks. The *guarded prediction* abstains unless all
masked copies get the image's own label. If they do, then whatever a square is replaced with, one
masked copy is unchanged, so the guarded prediction is that label or an abstention.
"""

import math
from itertools import product

import torch
from torch import Tensor

from interp_core.config import OcclusionConfig
from interp_core.data.modality import check_occlusion
from interp_core.model import ConceptModel
from interp_core.runtime.device import apply_in_batches

FILL_VALUE = 0.5
"""A constant, because a fill that depends on the image would carry the patch into the copy."""


def list_masks(image_size: tuple[int, ...], config: OcclusionConfig) -> list[tuple[slice, ...]]:
    """Return the rows and columns of masks, one of which contains any square of `config.side`."""
    slices_by_axis = []
    for length in image_size:
        position_count = length - config.side + 1
        stride = math.ceil(position_count / config.masks)
        slices_by_axis.append(
            [
                slice(start, start + stride + config.side - 1)
                for start in range(0, position_count, stride)
            ]
        )
    return list(product(*slices_by_axis))


@torch.no_grad()
def certify_occlusion(
    model: ConceptModel, x: Tensor, labels: Tensor, config: OcclusionConfig
) -> Tensor:
    """Return bool [N]: whether every masked copy of images `x` gets the predicted `labels` [N].

    Where it is false, the guarded prediction abstains. It takes up to `config.masks`² passes.

    Raises:
        InputError: `model` does not classify images, or the square does not fit them.
    """
    check_occlusion(model, config.side)
    model.check_shape(x)
    is_unanimous = torch.ones_like(labels, dtype=torch.bool)
    for rows, columns in list_masks(x.shape[2:], config):
        if not len(indices := is_unanimous.nonzero()[:, 0]):
            break
        masked = x[indices]
        masked[:, :, rows, columns] = FILL_VALUE
        is_unanimous[indices] = apply_in_batches(model, masked).argmax(1) == labels[indices]
    return is_unanimous
