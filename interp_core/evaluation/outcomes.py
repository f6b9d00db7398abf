"""Per-sample evaluation results. The field names are the keys of `outcomes.safetensors`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from interp_core.evaluation.arrays import ArrayRecord

# The values of `broken_by` that are not the index of an attack.
NOT_BROKEN = -1
MISCLASSIFIED = -2


@dataclass(frozen=True)
class Outcomes(ArrayRecord):
    """A classifier's results for N samples and E values of ε. Shards concatenate along axis 0."""

    labels: NDArray[np.int64]  # [N]
    predicted: NDArray[np.int64]  # [N]
    explanation: NDArray[np.bool_]  # [N, concepts]: the top-k mask
    radius: NDArray[np.float64]  # [N]: the largest certified ε of the prediction
    certified: NDArray[np.bool_]  # [N, E]: certified and correct
    explanation_certified: NDArray[np.bool_]  # [N, E]: certified and correct
    broken_by: NDArray[np.int8]  # [N, E]: a code from ATTACK_CODES
    broken_at: NDArray[np.int8]  # [N]: the index of the first ε with a successful attack, or −1
    explanation_broken: NDArray[np.bool_]  # [N, E]
    flat: NDArray[np.bool_]  # [N]: correct, with a gradient of exactly 0
    checked: NDArray[np.bool_]  # [N]: certified, and attacked as a soundness check
    unbounded_survivors: NDArray[np.bool_]  # one for each sample that was attacked at ε = 1
    example_rows: NDArray[np.int64]  # [M, 3]: label, index of ε, label under attack
    example_images: NDArray[np.float32]  # [M, 2, ...]: clean, adversarial
    # A stored shard may lack any of the following.
    first: NDArray[np.int64] | None = None  # [N]: the concept with the highest score
    falls: NDArray[np.float32] | None = None  # [N, 2]: probability drop without top k, random k
    attacked: NDArray[np.bool_] | None = None  # [N]: None means that all samples were attacked
    # [N]: `radius` and `explanation_broken` were searched for. None means for all samples.
    searched: NDArray[np.bool_] | None = None
    intersection: NDArray[np.float32] | None = None  # [P, E]: for P evenly spaced samples
    similarity_certified: NDArray[np.bool_] | None = None  # [N, E], and correct; prototypes only
    confidence: NDArray[np.float32] | None = None  # [N]: the predicted class's probability
    abstained: NDArray[np.bool_] | None = None  # [N]


@dataclass(frozen=True)
class NumericOutcomes(ArrayRecord):
    """A regression model's results for N samples and E values of ε."""

    labels: NDArray[np.float32]  # [N]
    predicted: NDArray[np.float32]  # [N]
    least: NDArray[np.float32]  # [N, E]: the minimum output under attack
    greatest: NDArray[np.float32]  # [N, E]: the maximum output under attack
    lower: NDArray[np.float64] | None = None  # [N, E]: certified bounds; None with a backbone
    upper: NDArray[np.float64] | None = None
    explanation: NDArray[np.bool_] | None = None  # [N, E]: whether the top k is certified
    abstained: NDArray[np.bool_] | None = None  # [N]; a stored shard may lack it
