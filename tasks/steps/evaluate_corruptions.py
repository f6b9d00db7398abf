"""The steps that classify corrupted or masked copies of a random sample of the test split."""

import socket
from collections.abc import Callable

import torch
from torch import Tensor

from interp_core.config import EvaluationConfig
from interp_core.evaluation.arrays import ArrayRecord
from interp_core.evaluation.corruption_metrics import OcclusionOutcomes
from interp_core.evaluation.corruptions import evaluate_corruptions
from interp_core.model import ConceptModel
from interp_core.runtime.device import (
    apply_in_batches,
    get_default_device,
    retry_on_out_of_memory,
    use_cudnn_precision,
)
from interp_core.runtime.seeding import create_generator
from interp_core.verification.occlusion import certify_occlusion
from tasks.datasets.storage import load_split
from tasks.runs.evaluations import Evaluation
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import OUTCOMES_FILE, ShardRecord
from tasks.runs.run import Run
from tasks.runs.step_specs import EvaluateCorruptions, EvaluateOcclusion, StepOutput
from tasks.steps.extract_features import use_stored_features


def evaluate_corruption_shard(run: Run, step: EvaluateCorruptions) -> StepOutput:
    """Return the shard's `CorruptionOutcomes` as a file."""
    return _evaluate_sample(
        run,
        step,
        lambda model, x, labels, config: evaluate_corruptions(
            model, x, labels, config, create_generator(0, step.index)
        ),
    )


def evaluate_occlusion_shard(run: Run, step: EvaluateOcclusion) -> StepOutput:
    """Return the shard's `OcclusionOutcomes` as a file."""
    return _evaluate_sample(run, step, _evaluate_occlusion)


def _evaluate_occlusion(
    model: ConceptModel, x: Tensor, labels: Tensor, config: EvaluationConfig
) -> OcclusionOutcomes:
    predicted = apply_in_batches(model, x).argmax(1)
    is_unanimous = certify_occlusion(model, x, predicted, config.occlusion)
    return OcclusionOutcomes(
        (predicted == labels).numpy(force=True), is_unanimous.numpy(force=True)
    )


def _evaluate_sample(
    run: Run,
    step: EvaluateCorruptions | EvaluateOcclusion,
    evaluate_fn: Callable[[ConceptModel, Tensor, Tensor, EvaluationConfig], ArrayRecord],
) -> StepOutput:
    evaluation = Evaluation.from_store(run, step.evaluation)
    device = get_default_device()
    model = load_finished_model(run, "ours").to(device).requires_grad_(False)
    order = torch.randperm(evaluation.data.test, generator=create_generator(0))
    test = load_split(run.store, evaluation.data.name, "test")
    samples = test[order[step.start : step.stop].numpy()]
    x = torch.tensor(samples.to_inputs(), device=device)
    labels = torch.tensor(samples.labels, device=device)
    with use_cudnn_precision(tf32=False), use_stored_features(run, evaluation.data, ["test"]):
        outcomes = retry_on_out_of_memory(lambda: evaluate_fn(model, x, labels, evaluation.config))
    return ShardRecord(host=socket.gethostname()), {OUTCOMES_FILE: outcomes.to_bytes()}
