"""The blind audits of a run, and their progress."""

from collections.abc import Sequence
from dataclasses import dataclass

from interp_core.errors import InputError
from review.audit import AuditFindings
from review.label_studio.project_key import ProjectKey
from review.reviewer import PendingReview
from review.verdicts import Verdict
from tasks.runs.records import AuditRecord, PairsRecord
from tasks.runs.review_progress import describe_subject
from tasks.runs.reviews import check_reviewer, get_label_studio_credentials
from tasks.runs.run import Run
from tasks.runs.step_specs import SampleAuditPairs, require_model
from tasks.store import keys

MAX_PAIR_BUDGET = 5000
MAX_SEED = 999_999


@dataclass(frozen=True)
class Audit:
    """An audit is identified by its parameters, so an identical request resumes it."""

    run: Run
    step: SampleAuditPairs

    @classmethod
    def from_request(cls, run: Run, *, pairs: int, budget: int, seed: int) -> Audit:
        """Validate a request for `pairs` image pairs per concept, up to `budget` pairs in total.

        Raises:
            InputError: `run` has no model with named image concepts, a parameter is out of range,
                or Label Studio is not configured.
            ServiceError: Label Studio is unreachable or rejects the token.
        """
        require_model(run)
        if run.config.review.reviewer == "none" or run.data.columns:
            raise InputError(
                f"An audit tests the names of image concepts, and run {run.id} has none. "
                "Audit a reviewed run on image data."
            )
        _validate_parameters(pairs, budget, seed)
        if not run.settings.label_studio_url:
            raise InputError(
                "An audit requires Label Studio. Run `interp up`, or set "
                "INTERP_LABEL_STUDIO_URL and INTERP_LABEL_STUDIO_TOKEN."
            )
        check_reviewer(run.settings, "label-studio")
        return cls(run, SampleAuditPairs(pairs=pairs, budget=budget, seed=seed))

    def advance_audit(self, *, closing: bool = False) -> PendingReview | None:
        """Publish the pairs in Label Studio, and commit the answers once all are submitted.

        With `closing=True`, commit the answers submitted so far.

        Returns:
            The pending review, or None if the audit is finished.
        """
        from review.label_studio.audit import collect_picks

        run = self.run
        answers_record_name = keys.format_audit_record_name(self.step.name, "picks")
        if run.has_record(answers_record_name):
            return None
        pairs_record = run.read_record(self.step.record_name, PairsRecord)
        url, token = get_label_studio_credentials(run.settings)
        answers = collect_picks(
            url,
            token,
            ProjectKey("Audit", run.id, self.step.name),
            pairs_record.body.pairs,
            pairs_record.read_file,
            subject=describe_subject(run),
            closing=closing,
            public_url=run.settings.label_studio_browser_url,
        )
        if isinstance(answers, PendingReview):
            return answers
        findings = AuditFindings.from_picks(pairs_record.body.pairs, answers)
        run.commit_record(answers_record_name, AuditRecord(picks=tuple(answers), findings=findings))
        return None


def load_finished_audits(run: Run) -> dict[str, AuditRecord]:
    """Return the finished audits of `run` by name, oldest first."""
    records = {
        name: run.find_record(keys.format_audit_record_name(name, "picks"), AuditRecord)
        for name in run.list_children(keys.AUDITS_PREFIX)
    }
    bodies = [(name, record.body) for name, record in records.items() if record]
    return dict(sorted(bodies, key=lambda item: item[1].at))


def list_voters(concepts: Sequence[Verdict]) -> set[str]:
    """Return everyone who cast or edited a vote on one of `concepts`, and so saw its card."""
    votes = [vote for concept in concepts for vote in concept.votes]
    return {person for vote in votes for person in (vote.by, vote.edited_by) if person}


def _validate_parameters(pairs: int, budget: int, seed: int) -> None:
    if pairs < 1:
        raise InputError(f"pairs={pairs} is less than 1. Raise pairs.")
    if budget < 1:
        raise InputError(f"budget={budget} is less than 1. Raise budget.")
    if budget > MAX_PAIR_BUDGET:
        raise InputError(f"budget={budget} exceeds the maximum of {MAX_PAIR_BUDGET}. Lower budget.")
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"seed={seed} is out of range. Use a seed from 0 to {MAX_SEED}.")
