"""Specifications of the steps that workers execute.

A step commits exactly one record, and is a no-op if that record exists. Its specification is a
small model that is passed as a flow parameter. Its implementation, which has slow imports, is
imported only by the process that executes it.
"""

import os
from pkgutil import resolve_name
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from interp_core.errors import InputError
from interp_core.families.base import get_family
from interp_core.training.checkpoint_store import use_checkpoint_store
from tasks.runs.checkpoints import StoredCheckpoints
from tasks.runs.records import ModelName
from tasks.runs.run import Run
from tasks.store import keys

KERNEL_CACHE_LIMITS = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}
"""torch caches one CPU kernel per batch size. Attacks use hundreds, or 600 MB without a limit."""


class _Step(BaseModel):
    model_config = ConfigDict(frozen=True)

    function: ClassVar[str]
    """The `module:name` of the implementation, which maps (run, step) to a `StepOutput`."""
    deployment: ClassVar[str] = "training"


class ExtractFeatures(_Step):
    kind: Literal["features"] = "features"
    function = "tasks.steps.extract_features:extract_features"
    deployment = "evaluation"
    data: str
    split: str
    index: int

    @property
    def record_name(self) -> str:
        return keys.format_features_record_name(self.data, self.split, self.index)

    def __str__(self) -> str:
        return f"Run the backbone on the {self.split} split, shard {self.index + 1}"


class TrainRound(_Step):
    kind: Literal["round"] = "round"
    function = "tasks.steps.train_family:train_round"
    layer: int
    number: int
    title: str = "Train a round"

    @property
    def record_name(self) -> str:
        round_name = keys.format_round_name(self.layer, self.number)
        return keys.format_round_record_name(round_name, "training")

    def __str__(self) -> str:
        return self.title


class RepairData(_Step):
    kind: Literal["repair"] = "repair"
    function = "tasks.steps.repair_data:repair_data"
    number: int
    """One-based."""

    @property
    def record_name(self) -> str:
        return keys.build_sequence_key(keys.REPAIRS_PREFIX, self.number)

    def __str__(self) -> str:
        return "Find the forbidden concepts in the data"


class CheckUpdate(_Step):
    kind: Literal["update"] = "update"
    function = "tasks.steps.check_update:check_update"
    layer: int
    number: int
    """The index of the layer's first round on the new data."""

    @property
    def record_name(self) -> str:
        round_name = keys.format_round_name(self.layer, self.number)
        return keys.format_round_record_name(round_name, "update")

    def __str__(self) -> str:
        return f"Check layer {self.layer + 1} on the new data"


class FinishModel(_Step):
    kind: Literal["model"] = "model"
    function = "tasks.steps.train_family:finish_model"
    model: ModelName = "ours"

    @property
    def record_name(self) -> str:
        return keys.format_model_record_name(self.model)

    def __str__(self) -> str:
        return "Finish the model" if self.model == "ours" else f"Train the {self.model} network"


class TrainReference(_Step):
    kind: Literal["unconstrained"] = "unconstrained"
    function = "tasks.steps.train_family:train_reference"

    @property
    def record_name(self) -> str:
        return keys.REFERENCE_RECORD

    def __str__(self) -> str:
        return "Train the unconstrained network"


class FitControls(_Step):
    kind: Literal["controls"] = "controls"
    function = "tasks.steps.fit_controls:fit_controls"

    @property
    def record_name(self) -> str:
        return keys.CONTROLS_RECORD

    def __str__(self) -> str:
        return "Fit logistic regression and random concepts"


class StoreConcepts(_Step):
    kind: Literal["detectors"] = "detectors"
    function = "tasks.steps.train_family:store_concepts"

    @property
    def record_name(self) -> str:
        return keys.DETECTORS_RECORD

    def __str__(self) -> str:
        return "Add the concepts to the pool"


class SampleAuditPairs(_Step):
    kind: Literal["pairs"] = "pairs"
    function = "tasks.steps.sample_audit_pairs:sample_audit_pairs"
    deployment = "evaluation"
    pairs: int = 20
    budget: int = 400
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.pairs}-{self.budget}-{self.seed}"

    @property
    def record_name(self) -> str:
        return keys.format_audit_record_name(self.name, "pairs")

    def __str__(self) -> str:
        return "Draw the audit's pairs"


class EvaluateShard(_Step):
    kind: Literal["shard"] = "shard"
    function = "tasks.steps.evaluate_shard:evaluate_shard"
    deployment = "evaluation"
    evaluation: str
    model: ModelName
    index: int
    shards: int

    @property
    def record_name(self) -> str:
        return keys.format_shard_record_name(self.evaluation, self.model, self.index)

    def __str__(self) -> str:
        return f"Certify and attack {self.model}, shard {self.index + 1} of {self.shards}"


class _SampledShard(_Step):
    """The ranks from `start` to `stop` of a random order of the test split."""

    deployment = "evaluation"
    kind: str
    evaluation: str
    index: int
    start: int
    stop: int

    @property
    def record_name(self) -> str:
        return keys.format_shard_record_name(self.evaluation, self.kind, self.index)


class EvaluateCorruptions(_SampledShard):
    kind: Literal["corruptions"] = "corruptions"
    function = "tasks.steps.evaluate_corruptions:evaluate_corruption_shard"

    def __str__(self) -> str:
        return f"Classify corrupted images, shard {self.index + 1}"


class EvaluateOcclusion(_SampledShard):
    kind: Literal["occlusion"] = "occlusion"
    function = "tasks.steps.evaluate_corruptions:evaluate_occlusion_shard"

    def __str__(self) -> str:
        return f"Classify masked images, shard {self.index + 1}"


class WriteReport(_Step):
    kind: Literal["report"] = "report"
    function = "tasks.steps.write_report:write_report"
    deployment = "paperwork"
    evaluation: str
    baselines: bool
    audits: int = 0
    """The number of finished audits that the report covers, oldest first."""

    @property
    def record_name(self) -> str:
        return keys.format_report_record_name(
            self.evaluation, has_baselines=self.baselines, audit_count=self.audits
        )

    def __str__(self) -> str:
        return "Write the report"


Step = Annotated[
    ExtractFeatures
    | TrainRound
    | RepairData
    | CheckUpdate
    | FinishModel
    | TrainReference
    | FitControls
    | StoreConcepts
    | SampleAuditPairs
    | EvaluateShard
    | EvaluateCorruptions
    | EvaluateOcclusion
    | WriteReport,
    Field(discriminator="kind"),
]
StepOutput = tuple[BaseModel, dict[str, bytes]]
"""A record's body and its files."""


def build_training_step(run: Run, layer_index: int, round_index: int) -> Step:
    """Return the step that trains one round in the run's model family."""
    title = get_family(run.config.family).describe_round(layer_index, round_index)
    return TrainRound(layer=layer_index, number=round_index, title=title)


def require_model(run: Run) -> None:
    """Raise `InputError` if `run` has no finished model."""
    if not run.has_record(FinishModel().record_name):
        raise InputError(f"Run {run.id} has no model yet. See `interp status {run.id}`.")


def execute_and_commit_step(run: Run, step: Step) -> None:
    """Execute `step` with checkpointing and commit its record, unless that record exists."""
    if run.has_record(step.record_name):
        return
    for name, capacity in KERNEL_CACHE_LIMITS.items():
        os.environ.setdefault(name, capacity)
    prefix = keys.build_checkpoints_prefix(run.id, step.record_name)
    checkpoints = StoredCheckpoints(run.store, prefix, run.settings.checkpoint_seconds)
    with use_checkpoint_store(checkpoints):
        body, files = resolve_name(step.function)(run, step)
    run.commit_record(step.record_name, body, files)
    checkpoints.delete_checkpoints()
