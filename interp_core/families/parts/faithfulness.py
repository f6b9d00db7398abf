"""Whether a concept's outlined region is what causes it. Attention lets a token see everything."""

import torch
from torch import Tensor
from torch.nn import functional

from interp_core.data.dataset import Split
from interp_core.evaluation.metrics import PartFaithfulness
from interp_core.families.parts.concepts import compute_regions
from interp_core.families.parts.network import PartsNetwork
from interp_core.runtime.device import apply_in_batches, use_mixed_precision

IMAGES_PER_CONCEPT = 4
PRESENT = 0.5
"""The activation from which a concept counts as present."""
MIN_CLASS_FRACTION = 0.9
MAX_PART_AREA = 0.25
"""A concept repeats a class that has most of its images if its region is larger than this."""


@torch.no_grad()
def measure_faithfulness(network: PartsNetwork, split: Split) -> list[PartFaithfulness]:
    """Mask each concept's region, and its complement, in images of `split` where it is present."""
    device = network.token_mean.device
    activations = torch.cat(
        [
            apply_in_batches(network.compute_features, torch.from_numpy(batch).to(device))
            for batch in split.iter_batches()
        ]
    ).cpu()
    results = []
    for concept, is_present in enumerate((activations >= PRESENT).T):
        rows = is_present.nonzero()[:, 0].numpy()
        if not len(rows):
            results.append(PartFaithfulness(samples=0))
            continue
        x = torch.from_numpy(split[rows].take_evenly_spaced(IMAGES_PER_CONCEPT).to_inputs()).to(
            device
        )
        masks = _compute_pixel_masks(network, x, concept)
        fill = x.mean((2, 3), keepdim=True)
        with use_mixed_precision(device, enabled=True):
            masked = network.compute_features(
                torch.cat([x.where(masks, fill), x.where(~masks, fill)])
            )
        shown, hidden = (masked[:, concept] >= PRESENT).chunk(2)
        area = float(masks.float().mean())
        class_fraction = torch.tensor(split.labels[rows]).bincount().max() / len(rows)
        results.append(
            PartFaithfulness(
                samples=len(x),
                present_with_region_only=int(shown.sum()),
                absent_with_region_hidden=int((~hidden).sum()),
                area=area,
                repeats_class=bool(class_fraction >= MIN_CLASS_FRACTION and area > MAX_PART_AREA),
            )
        )
    return results


def _compute_pixel_masks(network: PartsNetwork, x: Tensor, concept: int) -> Tensor:
    """Return the region that a card outlines: bool [N, 1, H, W]."""
    regions = compute_regions(network.compute_cosines(x)[:, [concept]])
    grid = regions.unflatten(2, network.backbone.grid)
    masks: Tensor = functional.interpolate(grid, x.shape[2:], mode="bilinear") >= 0
    return masks
