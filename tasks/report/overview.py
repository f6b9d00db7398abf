"""The facts on a report's first screen that no stored record holds."""

from collections import Counter
from collections.abc import Sequence

from interp_core.concepts.sign_off import HUMAN_SOURCE
from review.verdicts import Verdict
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import ModelRecord
from tasks.runs.run import Run


def count_signatures(concepts: Sequence[Verdict]) -> dict[str, int]:
    """Return how many of `concepts` each person accepted, in descending order."""
    return dict(
        Counter(
            vote.by
            for concept in concepts
            if concept.source == HUMAN_SOURCE
            for vote in concept.accept_votes
        ).most_common()
    )


def load_column_spans(run: Run, model: ModelRecord) -> dict[str, float]:
    """Return the change of each numeric column that ε = 1 allows. It is empty for images."""
    if model.columns:
        return model.columns.spans
    if not run.data.columns:
        return {}
    import torch

    spans = torch.as_tensor(load_finished_model(run).domain.span).tolist()
    return {name: span for name, span in zip(run.data.columns, spans, strict=True) if span}
