"""Who reviewed a model, derived from the sources of its verdicts and never from its config."""

from collections.abc import Iterable

from interp_core.config import ReviewerName

HUMAN_SOURCE: ReviewerName = "label-studio"
"""The only source whose votes are cast by people under a login."""
SCRIPT_SOURCE: ReviewerName = "api"
"""Votes from `interp verdict` or Python, under a name that nothing authenticates."""


def derive_reviewer(sources: Iterable[ReviewerName]) -> ReviewerName:
    """Return the least trusted of `sources`, the `source` of each concept's verdict.

    The result is `HUMAN_SOURCE` only if every source is, and "none" if there is no source.
    """
    return min(
        sources,
        key=lambda source: (source != "none", source != "simulated", source == HUMAN_SOURCE),
        default="none",
    )
