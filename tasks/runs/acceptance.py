"""Whether a model may be used, by the `acceptance` criteria of its config.

The result is derived on demand and never stored, because a sign-off can be withdrawn later.
"""

from collections.abc import Sequence

from pydantic import BaseModel, computed_field

from interp_core.concepts.sign_off import HUMAN_SOURCE, derive_reviewer
from interp_core.config import AcceptanceConfig, RunConfig
from interp_core.evaluation.metrics import Robustness, Scores
from interp_core.evaluation.reliance import MAX_RELIANCE
from review.verdicts import Verdict
from tasks.runs.records import AuditRecord, ReportRecord

MAX_LISTED_CLASS_COUNT = 3


class Criterion(BaseModel):
    name: str
    """The key in `AcceptanceConfig`."""
    passed: bool | None
    """None if there is nothing to measure. That does not block acceptance."""
    detail: str


class Acceptance(BaseModel):
    criteria: list[Criterion]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> list[Criterion]:
        return [criterion for criterion in self.criteria if criterion.passed is False]

    def format_summary(self) -> str:
        if self.passed:
            return "Acceptance criteria: met."
        details = " ".join(criterion.detail for criterion in self.failures)
        return f"Acceptance criteria: NOT met. {details}"


def assess_acceptance(
    config: RunConfig,
    report: ReportRecord,
    concepts: Sequence[Verdict],
    audits: Sequence[AuditRecord],
    *,
    withdrawal: str = "",
) -> Acceptance:
    """Apply `config.acceptance` to a finished model.

    Args:
        config: The run's config.
        report: The results of one evaluation.
        concepts: The verdict of each concept in the model.
        audits: The finished blind audits, oldest first.
        withdrawal: Why the sign-off is withdrawn. It fails `sign_off` even if that is not required.
    """
    limits = config.acceptance
    results = {
        "sign_off": (False, withdrawal) if withdrawal else _check_sign_off(limits, concepts),
        "min_recall": _check_recall(limits, report.scores),
        "max_reliance": _check_reliance(limits, report),
        "max_cost": _check_cost(limits, report),
        "audit": _check_audit(limits, audits),
        "min_score": _check_score(limits, report.scores),
        "min_certified": _check_certified(config, report),
    }
    return Acceptance(
        criteria=[
            Criterion(name=name, passed=result[0], detail=result[1])
            for name, result in results.items()
            if result
        ]
    )


type _Result = tuple[bool | None, str] | None
"""(passed, detail), or None for a criterion that does not apply."""


def _check_sign_off(limits: AcceptanceConfig, concepts: Sequence[Verdict]) -> _Result:
    if derive_reviewer(concept.source for concept in concepts) == HUMAN_SOURCE:
        return True, "People accepted every concept."
    if not limits.sign_off:
        return None, "No person has signed off, and the config does not require it."
    return False, "No person has signed off this model."


def _check_recall(limits: AcceptanceConfig, scores: Scores) -> _Result:
    if (worst := scores.worst_class) is None:
        return None if scores.rmse is not None else (None, "No recall by class was recorded.")
    classes = scores.per_class or []
    failing = [
        f"“{score.name}” ({round(score.recall * score.samples)} of {score.samples})"
        for score in sorted(classes, key=lambda score: (score.recall or 0, -score.samples))
        if score.recall is not None and score.recall < limits.min_recall
    ]
    if failing:
        listed = ", ".join(failing[:MAX_LISTED_CLASS_COUNT])
        suffix = ", …" if failing[MAX_LISTED_CLASS_COUNT:] else ""
        return False, (
            f"For {len(failing)} of {len(classes)} classes it finds under "
            f"{100 * limits.min_recall:g}% of the cases: {listed}{suffix}."
        )
    detail = (
        f"It finds {worst.recall:.0%} of its weakest class, “{worst.name}”; "
        f"the minimum is {100 * limits.min_recall:g}%."
    )
    if untested_count := sum(score.recall is None for score in classes):
        detail += f" Classes without a test sample: {untested_count}."
    return True, detail


def _check_reliance(limits: AcceptanceConfig, report: ReportRecord) -> _Result:
    if not report.forbidden:
        return True, "It reads nothing that was forbidden."
    limit = f"{100 * limits.max_reliance:g}%"
    problems = []
    for concept in report.forbidden:
        subject = f"the forbidden “{concept.name}”"
        if (reliance := concept.reliance_after) is None:
            problems.append(f"Its reliance on {subject} could not be measured.")
        elif reliance > limits.max_reliance:
            problems.append(
                f"{reliance:.1%} of its answers still depend on {subject}; the maximum is {limit}."
            )
        elif not concept.removed and limits.max_reliance <= MAX_RELIANCE:
            problems.append(f"It may still rely on {subject}, which does not count as removed.")
    if problems:
        return False, " ".join(problems)
    return True, f"No forbidden concept decides more than {limit} of its answers."


def _check_cost(limits: AcceptanceConfig, report: ReportRecord) -> _Result:
    name, score = _get_main_score(report.scores)
    reference = _get_main_score(report.unconstrained)[1] if report.unconstrained else None
    if score is None or reference is None:
        return None, "It was not compared with a black box on this data."
    detail = (
        f"Its {name} is {score:.1%}, against the black box's {reference:.1%}; "
        f"the allowed loss is {100 * limits.max_cost:g} points."
    )
    if report.scores.is_accuracy_misleading and report.unconstrained:
        detail += (
            f" Plain accuracy: {report.scores.accuracy:.1%} against "
            f"{report.unconstrained.accuracy:.1%}."
        )
    return reference - score <= limits.max_cost + 1e-9, detail


def _check_audit(limits: AcceptanceConfig, audits: Sequence[AuditRecord]) -> _Result:
    rates = [audit.findings.model for audit in audits if audit.findings.model.pairs]
    if not (limits.audit and rates):
        return None
    rate = rates[-1]
    passed = {"confirmed": True, "inconclusive": None}.get(rate.finding, False)
    return passed, f"The blind audit had {rate.hits} of {rate.pairs} right: {rate.finding}."


def _check_score(limits: AcceptanceConfig, scores: Scores) -> _Result:
    if limits.min_score is None:
        return None
    return _check_minimum(*_get_main_score(scores), limits.min_score)


def _check_certified(config: RunConfig, report: ReportRecord) -> _Result:
    """A certificate at a larger ε implies one at `robustness.eps`, so the next larger ε counts."""
    if (minimum := config.acceptance.min_certified) is None:
        return None
    eps = config.robustness.eps
    values = (
        row.certified
        for row in report.summaries["ours"].robustness
        if isinstance(row, Robustness) and row.eps >= eps
    )
    return _check_minimum(f"certified accuracy at ε = {eps:g}", next(values, None), minimum)


def _check_minimum(name: str, value: float | None, minimum: float) -> _Result:
    measured = "was not measured" if value is None else f"is {value:.1%}"
    passed = value is not None and value >= minimum
    return passed, f"Its {name} {measured}; the minimum is {100 * minimum:g}%."


def _get_main_score(scores: Scores) -> tuple[str, float | None]:
    if scores.rmse is not None:
        return "R²", scores.r2
    return "balanced accuracy", scores.balanced_accuracy
