"""Threes and eights with a corner mark on every three, and a model's true reliance on it."""

import numpy as np
import torch

from tasks.datasets.storage import load_split
from tasks.runs.model_io import load_finished_model

MARK = 255 * (np.indices((5, 5)).sum(0) % 2)
OVERRIDES = (
    "layers=[{neurons: 6, spare: 2, stride: 2, pool: 2}]",
    "robustness.method=none",
    "training.epochs=5",
    "training.head_epochs=6",
    "evaluation={attacks: [fgsm], budget: {steps: 1}, attack_samples: 2, corruptions: []}",
)


def add_mark(images):
    marked = images.copy()
    marked[..., 1:6, 1:6] = MARK
    return marked


def write_marked_digits(digits, path="marked.npz"):
    """Write the threes as class 0, all marked, and the eights as class 1."""
    arrays = {}
    for name in ("train", "validation", "test"):
        split = getattr(digits, name)
        split = split[np.isin(split.labels, (3, 8))]
        split = split.take_evenly_spaced(len(split) // 2)
        is_marked = (split.labels == 3)[:, None, None]
        images = split.values[:, 0]
        arrays[f"x_{name}"] = np.where(is_marked, add_mark(images), images)
        arrays[f"y_{name}"] = (split.labels == 8).astype(int)
    np.savez(path, **arrays)
    return path


def shows_mark(examples):
    """Return whether at least half of a card's examples outline the marked corner."""
    return np.mean([max(example.box[:2]) < 0.13 for example in examples]) >= 0.5


def measure_true_reliance(run):
    """Return the fraction of test labels that differ between no mark and the mark."""
    clean = load_split(run.store, run.data.name, "test").values.copy()
    clean[..., 1:6, 1:6] = 0
    model = load_finished_model(run)
    without_mark, with_mark = (
        model(torch.from_numpy(images) / 255).argmax(1) for images in (clean, add_mark(clean))
    )
    return float((without_mark != with_mark).float().mean())
