"""The forbidden concepts of a run: which await a repair, and how a repair reopens its layers."""

from pydantic import BaseModel, ConfigDict

from interp_core.concepts.sign_off import HUMAN_SOURCE
from interp_core.config import ReviewerName
from interp_core.evaluation.reliance import RepairMethod
from review.names import MAX_NAME_LENGTH
from review.verdicts import FORBIDDEN, Card
from tasks.runs.records import RestartRecord, RevocationRecord, TimestampedRecord
from tasks.runs.review_state import load_review_states
from tasks.runs.run import Run
from tasks.runs.step_specs import RepairData, TrainRound
from tasks.runs.task_identity import is_same_task
from tasks.store import keys
from tasks.store.record_store import Record


class Veto(BaseModel):
    """A card whose concept must not be used."""

    model_config = ConfigDict(frozen=True)

    card: Card
    name: str
    run_id: str
    """The run that has the card's round, from which the detector is built."""


class RepairedConcept(BaseModel):
    model_config = ConfigDict(frozen=True)

    vetoes: tuple[Veto, ...]
    """All the cards that showed it. The detector is that of the first."""
    method: RepairMethod = "none"
    reliance_before: float | None = None
    warning: str = ""
    """Why a removal cannot be claimed, whatever reliance is measured."""
    dropped: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return next((veto.name for veto in self.vetoes if veto.name), self.vetoes[0].card.id)


class RepairRecord(TimestampedRecord):
    """All of a run's forbidden concepts so far. Its file has their locations in each split."""

    concepts: tuple[RepairedConcept, ...]
    dropped_cards: tuple[Card, ...] = ()
    """The accepted concepts that this repair takes out of the first layer that it reopens."""
    reopened_rounds: dict[int, int] = {}  # noqa: RUF012  # pydantic copies it
    """By layer index, the first round on the repaired data."""
    restarts_first_layer: bool = False
    """Whether the first reopened layer starts anew, as the later ones do."""


class VetoPointer(TimestampedRecord):
    """Tells later runs that the run which it is named after has forbidden concepts."""

    data: str
    reviewer: ReviewerName


def find_latest_repair(run: Run) -> tuple[int, Record[RepairRecord] | None]:
    """Return the number of repairs of `run`, and the last one."""
    number, body = run.store.find_latest_record(run.build_key(keys.REPAIRS_PREFIX), RepairRecord)
    if body is None:
        return number, None
    return number, run.read_record(RepairData(number=number).record_name, RepairRecord)


def load_repaired_concepts(run: Run) -> tuple[RepairedConcept, ...]:
    _, record = find_latest_repair(run)
    return record.body.concepts if record else ()


def list_inherited_concepts(run: Run) -> list[RepairedConcept]:
    """Return the forbidden concepts of the run's parent or, before its first round, of its task.

    A run takes those of earlier runs in its pool, under the conditions for pooled verdicts.
    """
    origin_ids = [run.record.parent] if run.record.parent else []
    pool, reviewer = run.config.pool, run.config.review.reviewer
    if pool.reuse and not (origin_ids or run.has_record(TrainRound(layer=0, number=0).record_name)):
        for run_id in run.store.list_children(keys.build_vetoes_prefix(pool.name)):
            pointer = run.store.find_record(keys.build_veto_key(pool.name, run_id), VetoPointer)
            if (
                pointer
                and pointer.body.reviewer in (HUMAN_SOURCE, reviewer)
                and is_same_task(run.store, run.data, pointer.body.data)
            ):
                origin_ids.append(run_id)
    concept_by_card = {
        concept.vetoes[0].card: concept
        for run_id in origin_ids
        for concept in load_repaired_concepts(Run(run.settings, run.store, run_id))
        if Run(run.settings, run.store, concept.vetoes[0].run_id).has_record(keys.RUN_RECORD)
    }
    return list(concept_by_card.values())


def list_new_vetoes(run: Run, known_concepts: list[RepairedConcept]) -> list[Veto]:
    """Return the run's vetoes, from `--forbid` and from verdicts, that `known_concepts` lack."""
    if run.record.without:
        return []
    vetoes = [
        Veto(card=verdict.card, name=verdict.name, run_id=run.record.parent or run.id)
        for verdict in run.record.forbidden
    ]
    for state in load_review_states(run):
        for verdict in state.verdicts:
            names = [
                vote.name or vote.remark[:MAX_NAME_LENGTH]
                for vote in verdict.votes
                if vote.choice == FORBIDDEN
            ]
            if names and not verdict.accepted:
                vetoes.append(Veto(card=verdict.card, name=max(names), run_id=run.id))
    known_cards = {veto.card for concept in known_concepts for veto in concept.vetoes}
    return [veto for veto in vetoes if veto.card not in known_cards]


def find_repair_step(run: Run) -> RepairData | None:
    """Return the step that repairs the run's data, if a veto awaits one. Tables have no repair."""
    if run.data.columns:
        return None
    number, record = find_latest_repair(run)
    is_due = (record is None and list_inherited_concepts(run)) or list_new_vetoes(
        run, list(record.body.concepts) if record else []
    )
    return RepairData(number=number + 1) if is_due else None


def apply_latest_repair(run: Run) -> None:
    """Reopen the layers that the last repair names, and publish its vetoes. This is idempotent."""
    _, record = find_latest_repair(run)
    if record is None:
        return
    repair = record.body
    for layer_index, round_index in sorted(repair.reopened_rounds.items(), reverse=True):
        round_name = keys.format_round_name(layer_index, round_index)
        if layer_index == min(repair.reopened_rounds) and not repair.restarts_first_layer:
            name = keys.format_round_record_name(round_name, "repair")
            run.commit_record(name, RevocationRecord(cards=repair.dropped_cards))
        else:
            run.commit_record(keys.format_round_record_name(round_name, "restart"), RestartRecord())
    if run.config.pool.name != "none":
        pointer = VetoPointer(data=run.data.name, reviewer=run.config.review.reviewer)
        run.store.commit_record(keys.build_veto_key(run.config.pool.name, run.id), pointer)


def is_first_repaired_round(run: Run, step: TrainRound) -> bool:
    """Return whether a repair reopened the layer of `step` just before it."""
    round_name = keys.format_round_name(step.layer, step.number)
    return run.has_record(keys.format_round_record_name(round_name, "repair"))
