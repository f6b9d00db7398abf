"""Scores how similar a decoded prototype is to its nearest training samples."""

import numpy as np

from review.evidence import PrototypeEvidence


def score_prototype_similarity(evidence: PrototypeEvidence) -> list[float]:
    """For each card, return how often a nearest sample is more similar to it than a held-out one.

    A random prototype scores 0.5. The measure is the cosine similarity of mean-centred pixels or
    standardised columns; without centring, a prototype would resemble the most average samples.
    """
    held_out = evidence.others.reshape(len(evidence.others), -1)
    mean = np.ma.masked_invalid(held_out).mean(axis=0).filled(0)
    scale = evidence.spread if evidence.columns else 1

    def to_unit_vectors(samples: np.ndarray) -> np.ndarray:
        offsets = np.nan_to_num((samples.reshape(len(samples), -1).astype(float) - mean) / scale)
        unit: np.ndarray = offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-30)
        return unit

    held_out_vectors = to_unit_vectors(held_out)
    prototypes = to_unit_vectors(evidence.decoded)
    return [
        float(
            ((to_unit_vectors(nearest) @ prototype)[:, None] > held_out_vectors @ prototype).mean()
        )
        for prototype, nearest in zip(prototypes, evidence.nearest, strict=True)
    ]
