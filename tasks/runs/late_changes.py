"""Answers that are changed after the model is finished, and may withdraw its sign-off.

They are stored by concept id, outside the run, so that they reach every run that has copied or
inherited the verdict.
"""

import re
from collections.abc import Sequence
from html import escape

from review.changes import ChangedAnswer, is_acceptance_withdrawn, list_changed_votes
from review.verdicts import Verdict
from tasks.runs.concept_pool import compute_concept_id
from tasks.runs.records import VerdictsRecord
from tasks.runs.review_state import LayerReviewState
from tasks.store import keys
from tasks.store.record_store import Store

_WITHDRAWAL_REPLACEMENTS = {
    r'<section id="acceptance".*?</section>': (
        '<section id="acceptance" class="notice failed">'
        "<p><b>May it be used? No. Its sign-off is withdrawn.</b></p></section>"
    ),
    r'<tr id="sign-off">.*?</tr>': (
        '<tr id="sign-off"><th>Who signed off</th><td><b>The sign-off is withdrawn.</b></td></tr>'
    ),
    # The banner of reports that were written before there were acceptance criteria.
    r'<p class="notice"><b>Reviewed by people\.</b>.*?</p>': "",
}


def commit_late_change(store: Store, verdict: Verdict, current: Verdict) -> None:
    """Record that the votes of `verdict` are now those of `current`."""
    prefix = keys.build_late_changes_prefix(compute_concept_id(verdict))
    store.append_record(prefix, VerdictsRecord(verdicts=(current,)))


def load_late_changes(
    store: Store, review_states: Sequence[LayerReviewState]
) -> dict[Verdict, Verdict]:
    """Return the current form of each verdict of `review_states` that has a late change."""
    verdicts = [
        verdict
        for state in review_states
        for verdict in state.verdicts
        if verdict.source == "label-studio" and verdict.votes
    ]
    if not (changed_ids := verdicts and set(store.list_children(keys.LATE_CHANGES_PREFIX))):
        return {}
    current_verdicts = {}
    for verdict in verdicts:
        if (concept_id := compute_concept_id(verdict)) in changed_ids:
            prefix = keys.build_late_changes_prefix(concept_id)
            if record := store.find_latest_record(prefix, VerdictsRecord)[1]:
                current_verdicts[verdict] = record.verdicts[0]
    return current_verdicts


def list_changed_answers(
    store: Store, review_states: Sequence[LayerReviewState]
) -> list[ChangedAnswer]:
    """Return the votes that now differ from those in `review_states`."""
    concept_cards = {concept.card for state in review_states for concept in state.concepts}
    return [
        ChangedAnswer(
            card=verdict.card.id,
            concept=verdict.name if verdict.card in concept_cards else "",
            by=vote.edited_by or vote.by,
            at=vote.at,
            choice=vote.choice,
            name=vote.name,
            comment=vote.remark,
            withdraws_sign_off=(
                verdict.card in concept_cards and is_acceptance_withdrawn(verdict, current)
            ),
        )
        for verdict, current in load_late_changes(store, review_states).items()
        for vote in list_changed_votes(verdict.votes, current.votes)
    ]


def describe_withdrawal(changed_answers: Sequence[ChangedAnswer]) -> str:
    """Return why the sign-off is withdrawn, or "" if it stands."""
    reasons = [str(answer) for answer in changed_answers if answer.withdraws_sign_off]
    return f"The sign-off is withdrawn. {' '.join(reasons)}" if reasons else ""


def annotate_report(html: bytes, changed_answers: Sequence[ChangedAnswer]) -> bytes:
    """Return a stored report, which is immutable, with `changed_answers` at its top."""
    if not changed_answers:
        return html
    text = html.decode()
    heading = "Answers were changed after this model was finished. Its sign-off stands."
    if describe_withdrawal(changed_answers):
        heading = "Sign-off withdrawn. This report was written before these answers changed."
        for pattern, replacement in _WITHDRAWAL_REPLACEMENTS.items():
            text = re.sub(pattern, replacement, text, count=1, flags=re.DOTALL)
    lines = "".join(f"<br>{escape(str(answer))}" for answer in changed_answers)
    notice = f'<p class="notice caution" role="alert"><b>{heading}</b>{lines}</p>'
    return text.replace("<body>", f"<body>\n{notice}", 1).encode()
