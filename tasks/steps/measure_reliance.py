"""The finished model's reliance on each forbidden concept, and whether that is a removal."""

from interp_core.evaluation.reliance import MAX_DIRECTED_RELIANCE, MAX_RELIANCE, ForbiddenConcept
from interp_core.model import ConceptModel
from interp_core.repair.measurement import Reliance
from tasks.runs.run import Run
from tasks.steps.repaired_data import load_located_concepts, open_probe


def measure_forbidden_concepts(run: Run, model: ConceptModel) -> tuple[ForbiddenConcept, ...]:
    """Measure `model` on the test split, once for each forbidden concept of `run`."""
    results = []
    for located in load_located_concepts(run):
        concept = located.concept
        with open_probe(run, located) as probe:
            reliance = probe.measure_reliance(model)
        reason = concept.warning or describe_remaining_reliance(reliance)
        results.append(
            ForbiddenConcept(
                name=concept.name,
                reliance_before=concept.reliance_before,
                reliance_after=reliance and reliance.overall,
                removed=not reason,
                warning=reason
                and f"The forbidden concept “{concept.name}” is not removed. {reason}",
                cards=tuple(veto.card.id for veto in concept.vetoes),
                method=concept.method,
                dropped=concept.dropped,
            )
        )
    return tuple(results)


def describe_remaining_reliance(reliance: Reliance | None) -> str:
    """Return why `reliance` does not show a removal, or "" if it does."""
    if reliance is None:
        return "No class has enough test images with it and without it to measure its effect."
    if reliance.overall > MAX_RELIANCE:
        return f"It still changes {reliance.overall:.1%} of the test labels."
    if reliance.worst_direction > MAX_DIRECTED_RELIANCE:
        return (
            f"Adding it, or erasing it, still changes {reliance.worst_direction:.1%} of the labels "
            "of the test images that this applies to."
        )
    return ""
