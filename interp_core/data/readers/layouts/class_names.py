"""Checks of the class names of images: variant spellings, and several labels in one."""

import re
from collections import Counter
from collections.abc import Sequence

from interp_core.data.ingestion_report import MAX_LISTED_INPUTS, AmbiguousDataError
from interp_core.data.readers.table_spellings import match_spelling, merge_spellings
from interp_core.data.samples import Labels, ReadContext, encode_labels

_LABEL_SEPARATORS = (r"\s*[|;,]\s*", r"\s+")


def encode_class_names(names: Sequence[str], context: ReadContext) -> Labels:
    """Encode `names`, merging words that differ only by case or a trailing dot."""
    counts = Counter(names)
    if schema := context.reference_schema:
        replacements = {name: match_spelling(name, schema.classes) for name in counts}
    else:
        replacements, undecided = merge_spellings(counts)
        notes = [f"The label {old!r} counts as {new!r}." for old, new in replacements.items()]
        notes += [f"{first!r} and {second!r} count as two." for first, second, *_ in undecided]
        context.report.notes += notes[:MAX_LISTED_INPUTS]
    return encode_labels([replacements.get(name, name) for name in names])


def resolve_label_sets(names: Sequence[str], origin: str, context: ReadContext) -> list[str]:
    """Return `names` if each is one label, and otherwise one spelling for each set of labels.

    Raises:
        AmbiguousDataError: Some of `names` hold several labels, and `--task classification` is not
            set. `origin` names their column in the message.
    """
    distinct = sorted(set(names))
    for separator in _LABEL_SEPARATORS:
        sets = {name: _split_labels(name, separator) for name in distinct}
        if example := _find_label_set(sets, is_explicit=separator == _LABEL_SEPARATORS[0]):
            if context.options.task != "classification":
                raise AmbiguousDataError(
                    f"{origin} gives several labels an image, such as {example!r}, but a model "
                    "predicts one. Keep one label per image, or pass --task classification to "
                    "make each combination a class."
                )
            return [" + ".join(sorted(sets[name])) for name in names]
    return list(names)


def _split_labels(name: str, separator: str) -> frozenset[str]:
    """Split `name` at `separator`. It may be written as a JSON or Python list."""
    return frozenset(part.strip("[]'\"") for part in re.split(separator, name))


def _find_label_set(sets: dict[str, frozenset[str]], *, is_explicit: bool) -> str | None:
    """Return a name that is a set of labels, as opposed to one label of several words."""
    singles = {part for parts in sets.values() if len(parts) == 1 for part in parts}
    compound = [name for name, parts in sets.items() if len(parts) > 1]
    set_counts = Counter(sets.values())
    extended = [
        name for name in compound if any(sets[name] - {part} in set_counts for part in sets[name])
    ]
    for name in compound:
        if sets[name] <= singles or set_counts[sets[name]] > 1 or name[0] + name[-1] == "[]":
            return name
    has_more_sets_than_parts = len(sets) > len(frozenset().union(*sets.values()))
    if extended and 2 * len(extended) >= len(compound):
        return extended[0] if has_more_sets_than_parts or is_explicit else None
    return None
