"""The rules of a run's status, as text."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from interp_core.evaluation.rule_summary import NamedTerm

MAX_CLASS_COUNT = 20
MAX_TERM_COUNT = 3


def format_rules(rules: Mapping[str, Sequence[NamedTerm]], top_k_fraction: float) -> list[str]:
    """Return a line for each class, with its largest terms and their shares."""
    lines = ["Rules, with each term's share of its sum. The report and --json have all terms."]
    for class_name, terms in islice(rules.items(), MAX_CLASS_COUNT):
        parts = [
            f"{term.concept} {term.region_phrase} ({term.fraction:.0%})"
            for term in terms[:MAX_TERM_COUNT]
        ]
        if omitted := terms[MAX_TERM_COUNT:]:
            parts.append(f"{len(omitted)} more ({sum(term.fraction for term in omitted):.0%})")
        lines.append(f"  {class_name}: {' + '.join(parts) or 'only a constant'}")
    if len(rules) > MAX_CLASS_COUNT:
        lines.append(f"  And {len(rules) - MAX_CLASS_COUNT} more classes.")
    return [*lines, f"The concepts in an explanation carry {top_k_fraction:.0%} of its rule's sum."]
