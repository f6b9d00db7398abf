"""Normalisation of concept names: `Red`, `red ` and `RED` are the same name."""

from collections.abc import Iterable, Sequence

from interp_core.errors import InputError
from interp_core.runtime.text import normalise_name
from review.verdicts import Verdict

MAX_NAME_LENGTH = 200


def validate_name(name: str) -> str:
    """Return the normalised `name`. Raises `InputError` if it is empty or too long."""
    name = normalise_name(name)
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(
            f"The name has {len(name)} characters. Use a name of 1 to {MAX_NAME_LENGTH} characters."
        )
    return name


def compute_name_key(name: str) -> str:
    """Return the case-insensitive key by which names are compared."""
    return normalise_name(name).casefold()


def deduplicate_names(names: Iterable[str]) -> dict[str, str]:
    """Return the first spelling of each non-empty name, by its key."""
    spellings: dict[str, str] = {}
    for name in filter(None, names):
        spellings.setdefault(compute_name_key(name), name)
    return spellings


def normalise_vote_names(verdicts: Sequence[Verdict], known_names: Sequence[str]) -> list[Verdict]:
    """Return `verdicts` with each name spelled as in `known_names`, or in its earliest vote."""
    votes = [vote for verdict in verdicts for vote in verdict.votes]
    votes.sort(key=lambda vote: vote.at)
    spellings = deduplicate_names([*known_names, *(vote.name for vote in votes)])
    return [
        verdict.model_copy(
            update={
                "votes": tuple(
                    vote.model_copy(update={"name": spellings.get(compute_name_key(vote.name), "")})
                    for vote in verdict.votes
                )
            }
        )
        for verdict in verdicts
    ]
