"""Text for a card. It is derived from the data alone, and never suggests a verdict."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.concepts.pairs import MIN_PRESENCE_FRACTION
from interp_core.data.schema import InputSchema, format_number
from interp_core.inference.effects import AblationEffect
from review.evidence import Evidence, RowEvidence

MAX_SUGGESTION_FIELD_SIZE = 9
"""In a larger receptive field, the mean patch is too uninformative to suggest a name."""
ORIENTATIONS = ("vertical", "rising", "horizontal", "falling")
MAX_LISTED_CLASS_COUNT = 3
MAX_CLASS_LIST_LENGTH = 50
MIN_SUPPORT_FRACTION = 0.4
"""A neuron speaks for the classes whose mean support is at least this fraction of the highest."""


def describe_task(data: InputSchema, target: str) -> str:
    """Say what the model predicts. `target` is the name of the label's column, or ""."""
    if data.preparation.is_numeric:
        return f"The model predicts the number “{data.classes[0]}”"
    classes = ", ".join(data.classes)
    if len(classes) > MAX_CLASS_LIST_LENGTH:
        classes = f"one of {len(data.classes)}, such as {data.classes[0]} or {data.classes[-1]}"
    is_named = bool(target) and not re.fullmatch(r"column \d+", target)  # a table without a header
    subject = (
        f"“{target}”" if is_named else f"the class of {'a row' if data.columns else 'an image'}"
    )
    return f"The model predicts {subject}: {classes}"


def describe_activation_frequency(
    response: NDArray[np.float32], labels: NDArray[Any], classes: Sequence[str]
) -> str:
    """Describe how many samples activate a neuron, and in which classes.

    Args:
        response: The neuron's activations: [N, h, w], or [N] for a dense neuron.
        labels: Class indices or numeric targets [N].
        classes: The class names, or the name of the numeric target.
    """
    peaks = response.reshape(len(response), -1).max(axis=1)
    if response.ndim == 1:
        is_active = peaks > 0
        overall = f"There in {format_count(is_active, 'rows')}"
    else:
        is_active = (peaks > 0) & (peaks >= MIN_PRESENCE_FRACTION * peaks.max())
        overall = f"Clearly there in {format_count(is_active, 'images')}"
    if labels.dtype.kind == "f":
        active_mean, inactive_mean = (
            format_number(labels[mask].mean() if mask.any() else np.nan)
            for mask in (is_active, ~is_active)
        )
        return (
            f"{overall}. The mean of “{classes[0]}” is {active_mean} there, "
            f"and {inactive_mean} elsewhere."
        )
    ranked = sorted(np.unique(labels), key=lambda label: -is_active[labels == label].mean())
    is_top_active, is_bottom_active = (
        is_active[labels == label] for label in (ranked[0], ranked[-1])
    )
    if is_top_active.mean() - is_bottom_active.mean() < 0.25:
        return f"{overall}, in all classes alike."
    return (
        f"{overall}. Most often in “{classes[ranked[0]]}”: {format_count(is_top_active)}; "
        f"least in “{classes[ranked[-1]]}”: {format_count(is_bottom_active)}."
    )


def describe_effect(effect: AblationEffect, classes: Sequence[str]) -> str:
    """Say which classes a neuron speaks for, and how many predictions depend on it.

    For regression, `classes` holds the target's name, and the text gives the range of the effect.
    """
    if effect.predictions.dtype.kind == "f":
        low, high = (
            format_number(float(bound)) for bound in (effect.support.min(), effect.support.max())
        )
        return f"It adds between {low} and {high} to the predicted “{classes[0]}”."
    support_by_class = {
        classes[label]: effect.support[effect.predictions == label].mean()
        for label in np.unique(effect.predictions)
    }
    threshold = max(0, MIN_SUPPORT_FRACTION * max(support_by_class.values()))
    supported = [name for name, support in support_by_class.items() if support > threshold]
    supported.sort(key=lambda name: -support_by_class[name])
    names = (
        ", ".join(f"“{name}”" for name in supported[:MAX_LISTED_CLASS_COUNT]) or "no answer given"
    )
    if (omitted_count := len(supported) - MAX_LISTED_CLASS_COUNT) > 0:
        names += f" and {omitted_count} more"
    changes = format_count(effect.changes_label, "answers")
    return f"It speaks for {names}. Without it, {changes} would change."


def describe_prototype(
    is_nearest: NDArray[np.bool_], is_own_class: NDArray[np.bool_], class_name: str, noun: str
) -> str:
    """Describe a prototype's use, given masks over N samples. `noun` is "images" or "rows"."""
    text = f"It speaks for “{class_name}”, and is the closest to {format_count(is_nearest, noun)}."
    if is_nearest.any():
        text += f" Of those, {format_count(is_own_class[is_nearest])} are “{class_name}”."
    return text


def format_count(mask: NDArray[np.bool_], noun: str = "") -> str:
    """Format the share of True in a non-empty `mask`, as in "12 of 50 images (24%)"."""
    return f"{f'{mask.sum():,} of {len(mask):,} {noun}'.strip()} ({mask.mean():.0%})"


def suggest_name(evidence: Evidence | RowEvidence, index: int) -> str:
    """Suggest a name for the neuron at `index` in `evidence`, or return "".

    A dense neuron is named after its top features. A convolutional one is named after the dominant
    colour or orientation of its response-weighted mean patch, if there is one.
    """
    if isinstance(evidence, RowEvidence):
        return evidence.describe_features(evidence.pulls[index])
    if not 3 <= evidence.field.size <= MAX_SUGGESTION_FIELD_SIZE:
        return ""
    response = evidence.responses[:128, index]
    patches = evidence.field.extract_patches(evidence.images[:128], response.shape[1:])
    weighted_patch = np.einsum("nhw,nhwcyx->cyx", response**2, patches)
    channel_sums = weighted_patch.sum(axis=(1, 2))
    if len(channel_sums) == 3 and channel_sums.max() > 0.8 * channel_sums.sum():
        return ("red", "green", "blue")[channel_sums.argmax()]
    grey = weighted_patch.sum(axis=0) - weighted_patch.sum(axis=0).mean()
    gradient_y = np.diff(grey[:, 1:] + grey[:, :-1], axis=0)
    gradient_x = np.diff(grey[1:] + grey[:-1], axis=1)
    # Squaring doubles the angle, so that opposite gradients add instead of cancelling.
    resultant = ((gradient_x + 1j * gradient_y) ** 2).sum()
    if abs(resultant) <= 0.6 * (gradient_x**2 + gradient_y**2).sum():
        return ""
    orientation = ORIENTATIONS[round(np.angle(resultant) / (np.pi / 2)) % 4]
    return f"{orientation} {'line' if (grey * grey[::-1, ::-1]).sum() > 0 else 'edge'}"
