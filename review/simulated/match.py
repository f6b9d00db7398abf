"""The result of a test that gives a card one score."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Match:
    """A name for a neuron, and its score on held-out samples: a correlation or an AUC."""

    name: str
    score: float
