"""Named pools of accepted concepts. One record per concept lets runs write concurrently."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from interp_core.concepts.sign_off import HUMAN_SOURCE
from interp_core.config import POOL_NAME_PATTERN, LayerShape
from interp_core.errors import InputError
from interp_core.families.base import get_family
from review.names import compute_name_key, deduplicate_names, validate_name
from review.verdicts import Verdict
from tasks.runs.records import DataRecord, TimestampedRecord
from tasks.runs.review_state import load_review_states
from tasks.runs.run import Run
from tasks.runs.task_identity import is_same_task
from tasks.runs.updates import list_recheck_cards
from tasks.store import keys
from tasks.store.record_store import Store

DEFAULT_POOL_NAME = "default"
CARD_FILE = "card.png"
DETECTOR_FILE = "detector.safetensors"
READER_THREAD_COUNT = 4


class Concept(TimestampedRecord):
    id: str
    name: str
    verdict: Verdict
    run_id: str
    data: str
    recipe: str
    """The `compute_training_hash` of the originating run."""
    layers: tuple[LayerShape, ...]
    """The architecture of the detector."""
    backbone_digest: str = ""
    """Of a part concept, which has no layers: the backbone that it reads."""
    ignores_colour: bool
    fidelity: float
    """The correlation of the detector with its neuron, on held-out images."""
    retired: bool = False

    @classmethod
    def from_verdict(cls, run: Run, verdict: Verdict, **detector_fields: Any) -> Self:
        """Return the concept that `verdict` accepts in `run`."""
        return cls(
            id=compute_concept_id(verdict),
            name=verdict.name,
            verdict=verdict,
            run_id=run.id,
            data=run.data.name,
            recipe=compute_training_hash(run),
            **detector_fields,
        )


class ConceptChange(TimestampedRecord):
    """An update to a concept. A field that is None stays unchanged."""

    name: str | None = None
    retired: bool | None = None


class PoolSnapshot(TimestampedRecord):
    """The pool at the start of a run. Retired concepts are included to block their duplicates."""

    concepts: tuple[Concept, ...]


def compute_concept_id(verdict: Verdict) -> str:
    """Return the concept's id, which is the same in all runs that copy or inherit `verdict`."""
    if verdict.inherited:
        return verdict.inherited.concept
    hash_input = f"{verdict.card.fingerprint} {verdict.source} {verdict.votes[0].at.isoformat()}"
    return hashlib.sha256(hash_input.encode()).hexdigest()[:10]


def compute_training_hash(run: Run) -> str:
    """Hash the run's data and the non-default values of its network and training config."""
    config_json = run.config.model_dump_json(
        include={"layers", "contrast", "rules", "training", "robustness"},
        # Set in new runs, and absent from pooled hashes.
        exclude={"training": {"balance", "balance_min_count"}},
        exclude_defaults=True,
    )
    return hashlib.sha256(f"{run.data.sha256} {config_json}".encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Pool:
    """The concept pool `name` in `store`. An invalid name raises `InputError`."""

    store: Store
    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(POOL_NAME_PATTERN, self.name):
            raise InputError(
                f"{self.name!r} is no pool's name. Use lowercase ASCII letters, digits, - and _."
            )

    def build_key(self, concept_id: str) -> str:
        return keys.build_concept_key(self.name, concept_id)

    def list_concepts(self) -> list[Concept]:
        """List all concepts, including retired ones, with their changes applied.

        They are sorted by run, newest first, and within a run in the model's order.
        """
        record_keys = self.store.list_record_keys(keys.build_pool_prefix(self.name))
        parsed_keys = [keys.parse_concept_key(key) for key in record_keys]
        concept_ids = [parsed_id for parsed_id, is_change in parsed_keys if not is_change]
        changed_ids = {parsed_id for parsed_id, is_change in parsed_keys if is_change}
        has_changes = [parsed_id in changed_ids for parsed_id in concept_ids]
        with ThreadPoolExecutor(READER_THREAD_COUNT) as executor:
            loaded = executor.map(self._load_concept, concept_ids, has_changes)
        oldest_first = sorted(filter(None, loaded), key=lambda concept: concept.at)
        return sorted(oldest_first, key=lambda concept: concept.run_id, reverse=True)

    def resolve_concept(self, id_or_name: str) -> Concept:
        """Return the concept with this id or name. Raise `InputError` unless it is unique."""
        concepts = self.list_concepts()
        matches = [concept for concept in concepts if id_or_name == concept.id] or [
            concept
            for concept in concepts
            if compute_name_key(id_or_name) == compute_name_key(concept.name)
        ]
        if len(matches) != 1:
            hint = (
                f"Use one of the ids {', '.join(concept.id for concept in matches)}."
                if matches
                else "List the concepts with `interp concepts`."
            )
            raise InputError(
                f"Pool {self.name} has {len(matches) or 'no'} concepts called {id_or_name!r}. "
                f"{hint}"
            )
        return matches[0]

    def read_file(self, concept_id: str, file_name: str) -> bytes:
        return self.store.read_record(self.build_key(concept_id), Concept).read_file(file_name)

    def rename_concept(self, concept_id: str, name: str) -> None:
        """Rename a concept. If another concept has an equivalent name, its spelling is used."""
        spellings = deduplicate_names(
            other.name for other in self.list_concepts() if other.id != concept_id
        )
        change = ConceptChange(name=spellings.get(compute_name_key(name), validate_name(name)))
        self._append_change(concept_id, change)

    def retire_concept(self, concept_id: str, *, retired: bool = True) -> None:
        """Stop new runs from inheriting a concept, or undo that with `retired=False`."""
        self._append_change(concept_id, ConceptChange(retired=retired))

    def _append_change(self, concept_id: str, change: ConceptChange) -> None:
        self.store.append_record(keys.build_concept_changes_prefix(self.name, concept_id), change)

    def _load_concept(self, concept_id: str, has_changes: bool) -> Concept | None:
        if (record := self.store.find_record(self.build_key(concept_id), Concept)) is None:
            return None
        concept = record.body
        if not has_changes:
            return concept
        changes_prefix = keys.build_concept_changes_prefix(self.name, concept_id)
        for number in self.store.list_children(changes_prefix):
            if change := self.store.find_record(
                keys.join_key(changes_prefix, number), ConceptChange
            ):
                concept = concept.model_copy(
                    update=change.body.model_dump(exclude={"at"}, exclude_none=True)
                )
        return concept


def get_run_pool(run: Run) -> Pool | None:
    """Return the run's pool, or None if the pool is disabled or the run cannot use one.

    An unreviewed run has no verdicts to add.
    """
    config = run.config
    data = run.data
    is_disabled = "none" in (config.pool.name, config.review.reviewer)
    if is_disabled or not get_family(config.family).supports_pool(config, data):
        return None
    return Pool(run.store, config.pool.name)


def pin_pool(run: Run) -> None:
    """Commit a snapshot of the pool concepts that `run` may inherit, unless one exists.

    A run with human reviewers inherits only human verdicts with at least `review.votes` votes.
    One with the api reviewer also inherits scripted ones.
    With `pool.reuse=false`, a run inherits only the concepts of its parent run. The default
    pool offers only concepts of the same task; any other pool offers all.
    """
    if (pool := get_run_pool(run)) is None or run.has_record(keys.POOL_RECORD):
        return
    review_config = run.config.review
    parent_id = run.record.parent
    parent_states = load_review_states(Run.from_id(run.settings, parent_id)) if parent_id else []
    parent_concept_ids = {
        compute_concept_id(verdict) for state in parent_states for verdict in state.concepts
    }

    rechecked_card_ids = {card.rechecks for card in list_recheck_cards(run)}
    rechecked_concept_ids = {
        compute_concept_id(verdict)
        for state in parent_states
        for verdict in state.concepts
        if verdict.card.id in rechecked_card_ids
    }
    trusted_sources = {HUMAN_SOURCE, review_config.reviewer}

    @cache
    def is_task_allowed(data_name: str) -> bool:
        return pool.name != DEFAULT_POOL_NAME or is_same_task(run.store, run.data, data_name)

    def is_inheritable(concept: Concept) -> bool:
        verdict = concept.verdict
        is_trusted = verdict.source in trusted_sources and len(verdict.votes) >= review_config.votes
        return (is_trusted or review_config.reviewer == "simulated") and (
            concept.id in parent_concept_ids
            or (run.config.pool.reuse and is_task_allowed(concept.data))
        )

    concepts = pool.list_concepts() if run.config.pool.reuse or parent_concept_ids else []
    pinned_concepts = (
        concept
        if concept.data == run.data.name
        else concept.model_copy(update={"verdict": _strip_data_text(concept.verdict)})
        for concept in filter(is_inheritable, concepts)
        if concept.id not in rechecked_concept_ids
    )
    run.commit_record(keys.POOL_RECORD, PoolSnapshot(concepts=tuple(pinned_concepts)))


def load_pinned_concepts(run: Run) -> tuple[Concept, ...]:
    """Return the concepts in the run's pool snapshot, or () if it has no snapshot."""
    snapshot = run.find_record(keys.POOL_RECORD, PoolSnapshot)
    return snapshot.body.concepts if snapshot else ()


def redact_inherited_verdict(run: Run, verdict: Verdict) -> Verdict:
    """Return `verdict` without text about other data than the run's, but naming that dataset."""
    if (inheritance := verdict.inherited) is None:
        return verdict
    origin = Run(run.settings, run.store, inheritance.run_id)
    origin_data = origin.find_record(keys.DATA_RECORD, DataRecord)
    data_name = origin_data.body.name if origin_data else inheritance.other_data
    if data_name == run.data.name:
        return verdict
    stripped = _strip_data_text(verdict.model_copy(update={"card": inheritance.card}))
    inheritance = inheritance.model_copy(update={"card": stripped.card, "other_data": data_name})
    return stripped.model_copy(update={"card": verdict.card, "inherited": inheritance})


def _strip_data_text(verdict: Verdict) -> Verdict:
    """Remove the card's description, which names classes, and the reviewers' remarks."""
    card = verdict.card.model_copy(update={"about": "", "suggestion": ""})
    votes = tuple(vote.model_copy(update={"remark": ""}) for vote in verdict.votes)
    return verdict.model_copy(update={"card": card, "votes": votes})
