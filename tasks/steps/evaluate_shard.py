"""The step that certifies and attacks one shard of the test split."""

import math
import socket

import torch

from interp_core.evaluation.arrays import ArrayRecord
from interp_core.evaluation.tasks import get_task
from interp_core.runtime.device import (
    get_default_device,
    retry_on_out_of_memory,
    use_cudnn_precision,
)
from interp_core.runtime.seeding import create_generator
from tasks.datasets.storage import load_split
from tasks.runs.evaluations import Evaluation
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import OUTCOMES_FILE, ShardRecord
from tasks.runs.run import Run
from tasks.runs.step_specs import EvaluateShard, StepOutput
from tasks.steps.extract_features import use_stored_features

SOUNDNESS_CHECK_COUNT = 200
"""The number of certified samples that an evaluation also attacks, summed over its shards."""


def evaluate_shard(run: Run, step: EvaluateShard) -> StepOutput:
    """Evaluate one shard with TF32 disabled, and return its per-sample outcomes as a file."""
    evaluation = Evaluation.from_store(run, step.evaluation)
    device = get_default_device()
    model = load_finished_model(run, step.model).to(device).requires_grad_(False)
    sample_count = evaluation.data.test
    start = step.index * sample_count // step.shards
    stop = (step.index + 1) * sample_count // step.shards
    samples = load_split(run.store, evaluation.data.name, "test")[start:stop]
    ranks = torch.randperm(sample_count, generator=create_generator(0))[start:stop]
    attack_mask = (ranks < (evaluation.config.attack_samples or sample_count)).to(device)

    def compute_outcomes() -> ArrayRecord:
        x = torch.tensor(samples.to_inputs(), device=device)
        labels = torch.tensor(samples.labels, device=device)
        check_count = math.ceil(SOUNDNESS_CHECK_COUNT / step.shards)
        return get_task(model).evaluate_shard(
            model,
            x,
            labels,
            evaluation.config,
            max_certificate_checks=check_count,
            attack_mask=attack_mask,
        )

    with use_cudnn_precision(tf32=False), use_stored_features(run, evaluation.data, ["test"]):
        outcomes = retry_on_out_of_memory(compute_outcomes)
    return ShardRecord(host=socket.gethostname()), {OUTCOMES_FILE: outcomes.to_bytes()}
