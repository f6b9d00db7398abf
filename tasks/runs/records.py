"""The bodies of stored records. Field names are part of the format that docs/store.md documents."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from interp_core.config import EvaluationConfig, RunConfig, SplitConfig
from interp_core.data.ingestion_report import DatasetStatistics, IngestionReport
from interp_core.data.schema import PreprocessingSpec
from interp_core.evaluation.column_summary import ColumnSummary
from interp_core.evaluation.corruption_metrics import CertifiedAccuracy, CorruptionMetrics
from interp_core.evaluation.metrics import NumericSummary, PartFaithfulness, Scores, Summary
from interp_core.evaluation.reliance import ForbiddenConcept
from interp_core.evaluation.rule_summary import RuleSummary
from interp_core.families.prototypes.history import History
from review.audit import AuditFindings, AuditPair, AuditPick
from review.card_example import CardExample
from review.reviewer import PendingReview
from review.verdicts import Card, Verdict

RunState = Literal["running", "waiting_for_review", "completed", "stopped", "cancelled", "failed"]
ModelName = Literal["ours", "baseline", "sparse"]

OUTCOMES_FILE = "outcomes.safetensors"
REPORT_FILE = "report.html"
CONCEPTS_FILE = "concepts.json"


class TimestampedRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class DataRecord(TimestampedRecord):
    name: str
    sha256: str
    classes: tuple[str, ...]
    input_shape: tuple[int, ...]
    train: int
    validation: int
    test: int
    columns: tuple[str, ...] = ()
    preparation: PreprocessingSpec = PreprocessingSpec()
    survey: DatasetStatistics = DatasetStatistics()
    account: IngestionReport = IngestionReport()
    split: SplitConfig | None = None
    """The settings that the splits were drawn with, if they are known."""
    unreduced: str = ""
    """The name of the stored `Dataset.unreduced`, from which another model's inputs are encoded."""

    def list_data_names(self) -> list[str]:
        """Return the names of the stored datasets that this record refers to."""
        return [self.name, self.unreduced] if self.unreduced else [self.name]


class DataChange(BaseModel):
    """How the data of an update differs from its parent's."""

    model_config = ConfigDict(frozen=True)

    added: int
    removed: int
    new_classes: tuple[str, ...]
    round_counts: tuple[int, ...]
    """Per layer, the number of rounds that were copied from the parent."""

    def describe_change(self) -> str:
        classes = f" New classes: {', '.join(self.new_classes)}." if self.new_classes else ""
        return f"{self.added:,} samples added and {self.removed:,} removed.{classes}"


class RunRecord(TimestampedRecord):
    config: RunConfig
    source: str
    """The content-addressed name of the run's dataset."""
    parent: str | None = None
    """The id of the run that this one was derived from, by revoking verdicts or with new data."""
    data_label: str = ""
    """What the user called the data: a stored name, or a file's name without its directory."""
    forbidden: tuple[Verdict, ...] = ()
    """The parent's concepts that `--forbid` named."""
    without: tuple[str, ...] = ()
    """If the run only refits its parent's head: the ids of the cards that it leaves out."""
    update: DataChange | None = None
    """None unless the run updates its parent with new data."""


class RoundRecord(TimestampedRecord):
    cards: tuple[Card, ...]
    """The cards to review, in descending order of importance."""
    inherited: tuple[Verdict, ...] = ()
    validation_accuracy: float
    """R² for regression."""
    history: History | None = None
    examples: dict[str, tuple[CardExample, ...]] = Field(default_factory=dict)
    """By card id. They are not part of `Card`, which is copied into pools and exports."""


class VerdictsRecord(TimestampedRecord):
    verdicts: tuple[Verdict, ...]


class ExtensionRecord(TimestampedRecord):
    """Grants a stopped layer a new round budget, starting at the round it is stored under."""


class RevocationRecord(TimestampedRecord):
    """Revokes the verdicts on `cards` and renews the round budget, before the round it is under."""

    cards: tuple[Card, ...]
    reopens: bool = True
    """If false, the layer is closed instead, and `cards` are not replaced."""


class UpdateRecord(TimestampedRecord):
    """What new data requires of a layer, from the round that it is stored under."""

    adds_concepts: bool = False
    """Whether the layer reopens for further concepts."""
    discards_concepts: bool = False
    """Whether they replace all the accepted ones, as curves must for a new class."""
    cards: tuple[Card, ...] = ()
    """The rechecks, which get a round of their own first. The record's files have their images."""
    examples: dict[str, tuple[CardExample, ...]] = Field(default_factory=dict)


class RestartRecord(TimestampedRecord):
    """Discards a layer's rounds before the one it is under, because the layer's input changed."""


class DetectorsRecord(TimestampedRecord):
    degrees: tuple[float, ...]
    """Per concept, u: the fraction of held-out images on which it is within δ of its detector."""
    degree: float
    """The fraction on which that holds for all concepts of all layers in sequence."""


class PairsRecord(TimestampedRecord):
    pairs: tuple[AuditPair, ...]


class AuditRecord(TimestampedRecord):
    picks: tuple[AuditPick, ...]
    findings: AuditFindings


class ModelRecord(TimestampedRecord):
    concepts: tuple[Verdict, ...] = ()
    """One verdict per concept, in the model's order. Empty for a baseline."""
    versions: dict[str, str]
    device: str
    nearest_classes: tuple[int, ...] = ()
    """Per prototype, the class index of its nearest training sample."""
    reconstruction_error: float | None = None
    rules: RuleSummary | None = None
    """None unless the model has a rule head."""
    faithfulness: tuple[PartFaithfulness, ...] = ()
    """For part concepts, in the model's order."""
    columns: ColumnSummary | None = None
    """None unless it is a curve model."""
    forbidden: tuple[ForbiddenConcept, ...] = ()


class EvaluationRecord(TimestampedRecord):
    config: EvaluationConfig
    data: DataRecord | None = None
    """The external test set, or None for the run's own test split."""


class FeaturesRecord(TimestampedRecord):
    backbone_digest: str
    grid: tuple[int, int]
    image_digests: tuple[str, ...]


class ScoresRecord(TimestampedRecord):
    scores: Scores
    random_directions: Scores | None = None
    """The scores of the same head over random directions, if `scores` are of the linear control."""


class ShardRecord(TimestampedRecord):
    host: str


class ReportRecord(TimestampedRecord):
    summaries: dict[ModelName, Summary | NumericSummary]
    scores: Scores = Scores()
    unconstrained: Scores | None = None
    rules: RuleSummary | None = None
    """A copy of `ModelRecord.rules`, which saves a read for each status."""
    logistic_regression: Scores | None = None
    random_directions: Scores | None = None
    corruptions: list[CorruptionMetrics] = []
    certified_corruptions: list[CertifiedAccuracy] = []
    forbidden: tuple[ForbiddenConcept, ...] = ()


class Process(BaseModel):
    """Identifies an OS process. `started` is its creation time, which detects PID reuse."""

    model_config = ConfigDict(frozen=True)

    host: str
    pid: int
    started: float


class Event(TimestampedRecord):
    """A state change, with the local process or Prefect flow run that executes the run."""

    state: RunState
    message: str = ""
    waiting: PendingReview | None = None
    process: Process | None = None
    flow_run_id: str | None = None
