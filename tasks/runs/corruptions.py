"""An evaluation's corruption and occlusion shards: their steps, and their aggregated results."""

from collections.abc import Sequence
from dataclasses import dataclass

from interp_core.evaluation import corruption_metrics as metrics
from interp_core.evaluation.arrays import ArrayRecord
from tasks.runs.evaluations import Evaluation
from tasks.runs.records import OUTCOMES_FILE, ShardRecord
from tasks.runs.step_specs import EvaluateCorruptions, EvaluateOcclusion, Step

SAMPLE_COUNT = 500
BACKBONE_SAMPLE_COUNT = 32
"""The default of `evaluation.corruption_samples`, and the most images in one shard."""


@dataclass(frozen=True)
class CorruptionResults:
    corruptions: list[metrics.CorruptionMetrics]
    certificates: list[metrics.CertifiedAccuracy]


def list_corruption_steps(evaluation: Evaluation) -> list[EvaluateCorruptions]:
    """Return the corruption shards, of which only an image classifier has any."""
    config, data = evaluation.config, evaluation.data
    if data.columns or data.preparation.is_numeric or not config.corruptions:
        return []
    sample_count = config.corruption_samples or _get_shard_size(evaluation)
    return _split_sample(EvaluateCorruptions, evaluation, sample_count)


def list_occlusion_steps(evaluation: Evaluation) -> list[EvaluateOcclusion]:
    config = evaluation.config.occlusion
    return _split_sample(EvaluateOcclusion, evaluation, config.samples) if config.side else []


def load_corruption_results(evaluation: Evaluation) -> CorruptionResults:
    """Aggregate all shards. Raise StoreError if one is missing."""
    config = evaluation.config
    corruptions, certificates = [], []
    if corruption_steps := list_corruption_steps(evaluation):
        outcomes = _load_outcomes(metrics.CorruptionOutcomes, evaluation, corruption_steps)
        corruptions = metrics.summarise_corruptions(outcomes, config)
        certificates = metrics.summarise_photometric_certificates(outcomes, config)
    if occlusion_steps := list_occlusion_steps(evaluation):
        occlusion = _load_outcomes(metrics.OcclusionOutcomes, evaluation, occlusion_steps)
        certificates.append(metrics.summarise_occlusion(occlusion, config.occlusion.side))
    return CorruptionResults(corruptions, certificates)


def _get_shard_size(evaluation: Evaluation) -> int:
    return BACKBONE_SAMPLE_COUNT if evaluation.run.config.backbone.name else SAMPLE_COUNT


def _split_sample[Shard: (EvaluateCorruptions, EvaluateOcclusion)](
    step_type: type[Shard], evaluation: Evaluation, sample_count: int
) -> list[Shard]:
    sample_count, shard_size = min(sample_count, evaluation.data.test), _get_shard_size(evaluation)
    return [
        step_type(
            evaluation=evaluation.name,
            index=index,
            start=start,
            stop=min(start + shard_size, sample_count),
        )
        for index, start in enumerate(range(0, sample_count, shard_size))
    ]


def _load_outcomes[Outcomes: ArrayRecord](
    outcomes_type: type[Outcomes], evaluation: Evaluation, steps: Sequence[Step]
) -> Outcomes:
    records = (evaluation.run.read_record(step.record_name, ShardRecord) for step in steps)
    return outcomes_type.concatenate_shards(
        [outcomes_type.from_bytes(record.read_file(OUTCOMES_FILE)) for record in records]
    )
