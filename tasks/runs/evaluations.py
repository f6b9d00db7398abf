"""The evaluations of a run: their identity, their steps and their stored results."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from interp_core.config import EvaluationConfig
from interp_core.config_file import apply_overrides
from interp_core.data.modality import check_occlusion
from interp_core.errors import InputError
from interp_core.families.base import get_family
from interp_core.identity import FieldTree, serialise_identity
from tasks.runs.audits import load_finished_audits
from tasks.runs.records import (
    OUTCOMES_FILE,
    DataRecord,
    EvaluationRecord,
    ModelName,
    ReportRecord,
    ShardRecord,
)
from tasks.runs.run import Run
from tasks.runs.step_specs import (
    EvaluateShard,
    FinishModel,
    FitControls,
    TrainReference,
    WriteReport,
    require_model,
)
from tasks.settings import Settings
from tasks.store import keys
from tasks.store.record_store import Record

if TYPE_CHECKING:
    from interp_core.evaluation.outcomes import NumericOutcomes, Outcomes

FORMAT_1_FIELDS: FieldTree = {
    "eps": {},
    "attacks": {},
    "budget": {"steps": {}, "restarts": {}, "auto_pgd_steps": {}, "queries": {}},
    "k": {},
    "shard_size": {},
}
"""The `EvaluationConfig` fields that every evaluation's name hashes. Never extend this."""
CORRUPTION_KEYS = ("corruptions", "corruption_samples", "occlusion")


@dataclass(frozen=True)
class Evaluation:
    """An evaluation is identified by its config and data, so finished shards are reused."""

    run: Run
    config: EvaluationConfig
    external_data: DataRecord | None = None
    """The test set, if it is not the run's own."""

    @classmethod
    def from_request(
        cls,
        run: Run,
        *,
        eps: Sequence[float],
        baselines: bool,
        overrides: Sequence[str],
    ) -> Evaluation:
        """Derive an evaluation from the run's evaluation config.

        Args:
            run: A run with a finished model.
            eps: The perturbation radii. If empty, the configured ones are used.
            baselines: Whether to enable the evaluation of the baseline models.
            overrides: Config overrides of the form `evaluation.KEY=VALUE`.

        Raises:
            InputError: `run` has no model, or an override is invalid.
        """
        require_model(run)
        for override in overrides:
            if not override.startswith("evaluation."):
                raise InputError(
                    f"{override!r} cannot change now that the model is trained. "
                    "Override only evaluation.* keys."
                )
        implied_overrides = [f"evaluation.eps={list(eps)}"] if eps else []
        if baselines:
            implied_overrides.append("evaluation.baselines=true")
        config = apply_overrides(run.config, [*overrides, *implied_overrides]).evaluation
        if config.occlusion.side:
            check_occlusion(run.data, config.occlusion.side)
        return cls(run, config)

    @classmethod
    def from_store(cls, run: Run, name: str, *, baselines: bool = False) -> Evaluation:
        """Load the evaluation `name`. `baselines` is an argument because `name` excludes it."""
        record = run.read_record(keys.format_evaluation_record_name(name), EvaluationRecord).body
        return cls(run, record.config.model_copy(update={"baselines": baselines}), record.data)

    def commit_config(self) -> None:
        """Commit the config and the data reference, so that workers can load them by name."""
        for name, evaluation in {
            each.name: each for each in (self._attack_evaluation, self)
        }.items():
            self.run.commit_record(
                keys.format_evaluation_record_name(name),
                EvaluationRecord(config=evaluation.config, data=self.external_data),
            )

    @property
    def _attack_evaluation(self) -> Evaluation:
        """The evaluation that holds the attack shards, which the corruption keys do not affect."""
        defaults = {key: getattr(EvaluationConfig(), key) for key in CORRUPTION_KEYS}
        return replace(self, config=self.config.model_copy(update=defaults))

    @property
    def data(self) -> DataRecord:
        return self.external_data or self.run.data

    @property
    def has_reference(self) -> bool:
        """Whether the report includes the unconstrained reference network."""
        return self.run.config.compare and not self.external_data

    @property
    def controls_step(self) -> FitControls | TrainReference | None:
        """The step that scores an image classifier's controls, if the report has a reference.

        Over cached features, logistic regression is the reference itself.
        """
        if not self.has_reference or self.data.columns or self.data.preparation.is_numeric:
            return None
        is_reference = get_family(self.run.config.family).caches_features
        return TrainReference() if is_reference else FitControls()

    @property
    def name(self) -> str:
        """A hash of the config, excluding `baselines`, and of the external test set."""
        config = self.config.model_copy(update={"baselines": False})
        hash_input = serialise_identity(config, FORMAT_1_FIELDS)
        hash_input += self.external_data.sha256 if self.external_data else ""
        return hashlib.sha256(hash_input.encode()).hexdigest()[:12]

    @property
    def is_default(self) -> bool:
        """Whether this is the run's own evaluation."""
        return self.config == self.run.config.evaluation and not self.external_data

    @property
    def report_path(self) -> str:
        """The permanent path of the latest report, relative to the report server's root."""
        if self.is_default:
            return f"runs/{self.run.id}"
        query = "?baselines=true" if self.config.baselines else ""
        return f"runs/{self.run.id}/evaluations/{self.name}{query}"

    @property
    def report_url(self) -> str | None:
        """None unless a report server is configured."""
        base_url = self.run.settings.report_browser_url
        return f"{base_url}/{self.report_path}" if base_url else None

    @property
    def model_names(self) -> tuple[ModelName, ...]:
        if not self.config.baselines:
            return ("ours",)
        return ("ours", *get_family(self.run.config.family).baseline_names)

    def list_shard_steps(self, model_name: ModelName) -> list[EvaluateShard]:
        shard_count = math.ceil(self.data.test / self.config.shard_size)
        name = self._attack_evaluation.name
        return [
            EvaluateShard(evaluation=name, model=model_name, index=index, shards=shard_count)
            for index in range(shard_count)
        ]

    @property
    def report_step(self) -> WriteReport:
        """The step that writes the report covering all finished audits."""
        return WriteReport(
            evaluation=self.name,
            baselines=self.config.baselines,
            audits=len(load_finished_audits(self.run)),
        )

    def find_latest_report(self) -> tuple[WriteReport, Record[ReportRecord]] | None:
        """Return the step and record of the latest committed report, or None.

        That report may not yet cover an audit that has just finished.
        """
        latest_step = self.report_step
        for audit_count in range(latest_step.audits, -1, -1):
            step = latest_step.model_copy(update={"audits": audit_count})
            if record := self.run.find_record(step.record_name, ReportRecord):
                return step, record
        return None

    def find_completion_time(self) -> datetime | None:
        """Return when the last shard was evaluated, or None if there is no report yet."""
        if self.find_latest_report() is None:
            return None
        return max(
            self.run.read_record(step.record_name, ShardRecord).body.at
            for model_name in self.model_names
            for step in self.list_shard_steps(model_name)
        )

    def load_outcomes(self, model_name: ModelName) -> Outcomes | NumericOutcomes:
        """Load and concatenate the outcomes of all shards of `model_name`.

        Raises:
            StoreError: A shard is missing. No metric is ever computed from partial data.
        """
        from interp_core.evaluation.tasks import get_task

        outcomes_type: Any = get_task(self.data).outcomes_type
        records = [
            self.run.read_record(step.record_name, ShardRecord)
            for step in self.list_shard_steps(model_name)
        ]
        shard_outcomes = [
            outcomes_type.from_bytes(record.read_file(OUTCOMES_FILE)) for record in records
        ]
        all_outcomes: Outcomes = outcomes_type.concatenate_shards(shard_outcomes)
        return all_outcomes


def resolve_run_reference(settings: Settings, reference: str) -> Run:
    """Open a run by id, or the newest run with a model for `latest` or `latest:CONFIG_NAME`.

    Raises:
        InputError: No run matches `reference`.
    """
    keyword, _, config_name = reference.partition(":")
    if keyword != "latest":
        return Run.from_id(settings, reference)
    for run in Run.list_runs(settings):
        is_candidate = config_name in ("", run.config.name) and not run.record.without
        if is_candidate and run.has_record(FinishModel().record_name):
            return run
    qualifier = f" called {config_name!r}" if config_name else ""
    raise InputError(f"No run{qualifier} has a model yet. See `interp runs`.")
