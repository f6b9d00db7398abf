"""Merging the spellings of a label or category that differ by case or a trailing dot."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

_ABBREVIATION_SETS = ({"y", "n"}, {"m", "f"}, {"t", "f"})
_SHORT_WORDS = ("no", "ok")
MIN_WORD_LENGTH = 3
"""In shorter codes, such as the letters a and A or the genotypes AA and Aa, case may matter."""


def fold_spelling(value: str) -> str:
    """Return the key that is shared by "Yes", "yes" and "yes."."""
    return unicodedata.normalize("NFKC", value.removesuffix(".") or value).casefold()


def match_spelling(value: str, known_values: Sequence[str]) -> str:
    """Return the only one of `known_values` with the same `fold_spelling`, or else `value`."""
    matches = [known for known in known_values if fold_spelling(known) == fold_spelling(value)]
    return matches[0] if len(matches) == 1 else value


def merge_spellings(counts: Mapping[str, int]) -> tuple[dict[str, str], list[list[str]]]:
    """Choose one spelling for each value: the commonest, without a trailing dot if there is one.

    Args:
        counts: The number of cells with each spelling.

    Returns:
        The replacement of each spelling that is not chosen, and the groups of short spellings that
        stay apart because their case may be significant.
    """
    ranked = sorted(counts, key=lambda value: (value.endswith("."), -counts[value], value))
    keys = {fold_spelling(value) for value in ranked} - {""}
    spellings_by_key = defaultdict(list)
    for value in ranked:
        spellings_by_key[fold_spelling(value)].append(value)
    replacements = {}
    undecided = []
    for key, spellings in spellings_by_key.items():
        is_word = len(key) >= MIN_WORD_LENGTH or key in _SHORT_WORDS or keys in _ABBREVIATION_SETS
        chosen: dict[str, str] = {}
        for value in spellings:
            first = chosen.setdefault(key if is_word else value.removesuffix("."), value)
            if first != value:
                replacements[value] = first
        if len(chosen) > 1:
            undecided.append(list(chosen.values()))
    return replacements, undecided


def format_merge_note(column: str, replacements: Mapping[str, str]) -> str:
    """Describe the first few `replacements` in `column` for an ingestion report."""
    listed = ", ".join(f"{old!r} as {new!r}" for old, new in list(replacements.items())[:3])
    return f"In column {column!r}, read {listed}{' and so on' if len(replacements) > 3 else ''}."
