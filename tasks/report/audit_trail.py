"""The audit trail of a run, as a table with one row per vote."""

from dataclasses import dataclass

from review.verdicts import Verdict, Vote
from tasks.runs.concept_pool import redact_inherited_verdict
from tasks.runs.file_output import format_csv
from tasks.runs.records import ModelRecord
from tasks.runs.review_state import load_review_states
from tasks.runs.run import Run
from tasks.runs.superseded import load_superseded


@dataclass(frozen=True)
class TrailEntry:
    verdict: Verdict
    outcome: str


def load_trail_entries(run: Run) -> list[TrailEntry]:
    """Return every verdict of the run, and of its ancestors' retrained layers, by layer."""
    superseded = load_superseded(run)
    review_states = load_review_states(run)
    revoked_cards = {card for state in review_states for card in state.revoked_cards}
    revoked_cards.update(superseded.revoked_cards)
    model_cards = {concept.card for state in review_states for concept in state.concepts}
    superseded_cards = {verdict.card for verdict in superseded.verdicts}
    discarded = [verdict for state in review_states for verdict in state.discarded_verdicts]
    superseded_cards.update(verdict.card for verdict in discarded)
    replaced = [verdict for state in review_states for verdict in state.replaced_verdicts]
    late_accepted_cards = {verdict.card for verdict in replaced if not verdict.accepted}
    rechecked_ids = {verdict.card.rechecks for state in review_states for verdict in state.verdicts}

    def describe_outcome(verdict: Verdict) -> str:
        if verdict in replaced:
            return "answer changed later"
        if verdict.card in model_cards:
            return "in the model"
        if verdict.card in revoked_cards:
            return "revoked"
        if not verdict.accepted:
            return "not accepted"
        if verdict.card.id in rechecked_ids:
            return "accepted; shown again"
        if verdict.card in superseded_cards:
            return "accepted; layer retrained"
        if verdict.card in late_accepted_cards:
            return "accepted after its round closed"
        return "accepted; no room"

    verdicts = [*superseded.verdicts, *replaced, *discarded]
    verdicts += [verdict for state in review_states for verdict in state.verdicts]
    return [
        TrailEntry(redact_inherited_verdict(run, verdict), describe_outcome(verdict))
        for verdict in sorted(verdicts, key=lambda verdict: verdict.card.layer)
    ]


def build_audit_trail_rows(run: Run, model: ModelRecord) -> list[dict[str, str]]:
    """Return one row per vote, keyed by column name. A card without votes also gets one row."""
    run_cells = {
        "run_id": run.id,
        "seed": run.config.seed,
        "data_sha256": run.data.sha256,
        "versions": " ".join(f"{name}=={version}" for name, version in model.versions.items()),
    }
    rows = []
    for entry in load_trail_entries(run):
        for vote in entry.verdict.votes or (None,):
            cells = _build_vote_cells(entry.verdict, vote, entry.outcome) | run_cells
            inheritance = entry.verdict.inherited
            cells["inherited_from_data"] = inheritance and inheritance.other_data
            rows.append({key: "" if cell is None else str(cell) for key, cell in cells.items()})
    return rows


def encode_audit_trail_csv(rows: list[dict[str, str]]) -> bytes:
    """Encode `rows` as CSV, with the byte-order mark that spreadsheets need to detect UTF-8."""
    return format_csv([list(rows[0]), *(list(row.values()) for row in rows)]).encode("utf-8-sig")


def _build_vote_cells(verdict: Verdict, vote: Vote | None, outcome: str) -> dict[str, object]:
    inheritance = verdict.inherited
    return {
        "card": verdict.card.id,
        "concept": verdict.name,
        "outcome": outcome,
        "source": verdict.source,
        "choice": vote and vote.choice,
        "name": vote and vote.name,
        "by": vote and vote.by,
        "at": vote and vote.at.isoformat(timespec="seconds"),
        "seconds": vote and vote.seconds and round(vote.seconds, 1),
        "edited_by": vote and vote.edited_by,
        "comment": vote and vote.remark,
        "inherited_from": inheritance and f"{inheritance.run_id} {inheritance.card.id}",
        "correlation": inheritance and round(inheritance.correlation, 4),
        "weights_sha256": verdict.card.fingerprint,
    }
