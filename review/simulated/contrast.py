"""Over a backbone: scores how separable a neuron's active patches are from its inactive ones."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from review.evidence import Evidence
from review.simulated.match import Match

REFERENCE_PATCH_COUNT = 16
MIN_PATCH_COUNT = 3
MAX_PATCH_COUNT = 200
DOWNSAMPLED_SIZE = 8
ACTIVE_FRACTION = 0.5
"""A patch is active above this fraction of the 95th percentile of the images' peak responses."""
HUES = ("reddish", "greenish", "bluish")

Array = NDArray[np.float32]


def score_patch_contrasts(evidence: Evidence) -> list[Match]:
    """For each card, compute the AUC of a nearest-neighbour classifier of active patches.

    The reference patches are the strongest ones and some inactive ones, from half of the images.
    Patches are downsampled, and compared with or without their mean brightness, whichever scores
    higher on that half. The other half gives the score, which is 0.5 for a random classifier.
    """
    patches = evidence.field.extract_patches(evidence.images, evidence.responses.shape[2:])
    return [_score_neuron(patches, response) for response in evidence.responses.swapaxes(0, 1)]


def _score_neuron(patches: Array, response: Array) -> Match:
    rng = np.random.default_rng(0)
    threshold = ACTIVE_FRACTION * np.quantile(response.max(axis=(1, 2)), 0.95)
    groups = []  # active and inactive patches of the first half, then of the second
    for half in (0, 1):
        for mask in (response[half::2] > threshold, response[half::2] == 0):
            indices = rng.permutation(np.argwhere(mask))[:MAX_PATCH_COUNT]
            if len(indices) < MIN_PATCH_COUNT:
                return Match("", 0)
            indices = indices[np.argsort(-response[half::2][*indices.T], kind="stable")]
            groups.append(_downsample_patches(patches[half::2][*indices.T]))

    centred_groups = [group - group.mean((2, 3), keepdims=True) for group in groups]
    _, held_out_auc = max(map(_score_halves, (groups, centred_groups)), key=lambda aucs: aucs[0])
    return Match(_describe_difference(groups[0].mean(0) - groups[1].mean(0)), held_out_auc)


def _score_halves(groups: list[Array]) -> tuple[float, float]:
    """Return the AUC on the half that supplies the reference patches, and on the held-out half."""
    vectors = [group.reshape(len(group), -1) for group in groups]
    active = vectors[0][:REFERENCE_PATCH_COUNT]
    inactive = vectors[1][:REFERENCE_PATCH_COUNT]
    margins = [cdist(group, inactive).min(1) - cdist(group, active).min(1) for group in vectors]
    return _compute_auc(*margins[:2]), _compute_auc(*margins[2:])


def _downsample_patches(patches: Array) -> Array:
    size = patches.shape[-1]
    edges = np.linspace(0, size, min(DOWNSAMPLED_SIZE, size) + 1).astype(int)
    sums = np.add.reduceat(np.add.reduceat(patches, edges[:-1], 2), edges[:-1], 3)
    return np.asarray(sums / np.outer(np.diff(edges), np.diff(edges)), np.float32)


def _compute_auc(positives: Array, negatives: Array) -> float:
    negatives = np.sort(negatives)
    rank_sums = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
    return float(rank_sums.mean() / 2 / len(negatives))


def _describe_difference(difference: Array) -> str:
    """Name the position and sign of the peak of `difference` [C, H, W], and its hue."""
    grey = difference.mean(0)
    tint = difference.mean((1, 2)) - difference.mean()
    y, x = np.unravel_index(abs(grey).argmax(), grey.shape)
    row = ("upper ", "", "lower ")[3 * int(y) // len(grey)]
    column = ("left", "middle", "right")[3 * int(x) // len(grey)]
    hue = f"{HUES[tint.argmax()]}, " if tint.max() > abs(grey).mean() / 3 else ""
    return f"{hue}{'bright' if grey[y, x] > 0 else 'dark'} {row}{column}"
