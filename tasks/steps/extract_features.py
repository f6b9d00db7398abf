"""The step that runs the backbone over one shard of a split, and access to its results."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from interp_core.data.dataset import to_model_inputs
from interp_core.families.parts.tokens import TokenSplit
from interp_core.nn.patch_backbone import PatchBackbone, use_feature_lookup
from interp_core.runtime.device import get_default_device, use_cudnn_precision, use_mixed_precision
from interp_core.runtime.progress import track_progress
from tasks.datasets.storage import load_split
from tasks.runs.features import IMAGES_PER_SHARD, build_features_key, list_feature_steps
from tasks.runs.records import DataRecord, FeaturesRecord, TimestampedRecord
from tasks.runs.run import Run
from tasks.runs.step_specs import ExtractFeatures, StepOutput
from tasks.store.record_store import Record

TOKENS_FILE = "tokens.npy"
BATCH_SIZE = 8


def extract_features(run: Run, step: ExtractFeatures) -> StepOutput:
    """Commit the shard's tokens beside the data, unless an earlier run has.

    Only the test split is computed in float32, so that its metrics are those of `interp predict`.
    """
    start = step.index * IMAGES_PER_SHARD
    images = load_split(run.store, step.data, step.split).values[start : start + IMAGES_PER_SHARD]
    with _use_parent_features(run, step.split):
        _commit_features(run, step, images)
    return TimestampedRecord(), {}


def _use_parent_features(run: Run, split_name: str) -> AbstractContextManager[None]:
    """Let an update look up the images that its parent's split has, if those tokens are stored."""
    if run.record.update is None:
        return nullcontext()
    parent = Run(run.settings, run.store, str(run.record.parent))
    steps = list_feature_steps(parent, parent.data, [split_name])
    is_stored = all(run.store.has_record(build_features_key(parent, step)) for step in steps)
    return use_stored_features(parent, parent.data, [split_name] if is_stored else [])


def ensure_image_features(run: Run, images: NDArray[np.uint8]) -> list[Record[FeaturesRecord]]:
    """Return the shards of `images`, which are edited from the run's data. Compute missing ones."""
    records = []
    for index, start in enumerate(range(0, len(images), IMAGES_PER_SHARD)):
        shard = images[start : start + IMAGES_PER_SHARD]
        split_name = f"edited-{hashlib.sha256(shard.tobytes()).hexdigest()[:12]}"
        step = ExtractFeatures(data=run.data.name, split=split_name, index=index)
        _commit_features(run, step, shard)
        records.append(run.store.read_record(build_features_key(run, step), FeaturesRecord))
    return records


@torch.no_grad()
def _commit_features(run: Run, step: ExtractFeatures, images: NDArray[np.uint8]) -> None:
    key = build_features_key(run, step)
    if run.store.has_record(key):
        return
    device = get_default_device()
    backbone = PatchBackbone(run.config.backbone, images.shape[2:], pretrained=True).to(device)
    tokens, image_digests = [], list[str]()
    for offset in track_progress(range(0, len(images), BATCH_SIZE), str(step)):
        x = torch.from_numpy(to_model_inputs(images[offset : offset + BATCH_SIZE]))
        image_digests += map(_compute_image_digest, x)
        with (
            use_cudnn_precision(tf32=False),
            use_mixed_precision(device, enabled=step.split != "test"),
        ):
            tokens.append(backbone(x.to(device)).half().cpu())
    buffer = io.BytesIO()
    np.save(buffer, torch.cat(tokens).numpy())
    record = FeaturesRecord(
        backbone_digest=backbone.compute_digest(),
        grid=backbone.grid,
        image_digests=tuple(image_digests),
    )
    run.store.commit_record(key, record, {TOKENS_FILE: buffer.getvalue()})


def read_feature_records(
    run: Run, data: DataRecord, split_names: Sequence[str]
) -> list[Record[FeaturesRecord]]:
    """Return the shards of `split_names` in order. Raise StoreError if one is missing."""
    return [
        run.store.read_record(build_features_key(run, step), FeaturesRecord)
        for step in list_feature_steps(run, data, split_names)
    ]


def load_token_split(run: Run, split_name: str) -> TokenSplit:
    """Return the memory-mapped tokens of a split of the run's data."""
    shards = [map_tokens(record) for record in read_feature_records(run, run.data, [split_name])]
    return TokenSplit(shards, load_split(run.store, run.data.name, split_name).labels)


@contextmanager
def use_stored_features(run: Run, data: DataRecord, split_names: Sequence[str]) -> Iterator[None]:
    """Within the block, the run's backbone looks up the images of `split_names` by content."""
    with use_feature_records(read_feature_records(run, data, split_names)):
        yield


@contextmanager
def use_feature_records(records: Sequence[Record[FeaturesRecord]]) -> Iterator[None]:
    """Within the block, a backbone looks up the images of `records` by content."""
    tokens_by_digest = {
        digest: tokens
        for record in records
        for digest, tokens in zip(record.body.image_digests, map_tokens(record), strict=True)
    }

    def find_tokens(image: Tensor) -> Tensor | None:
        tokens = tokens_by_digest.get(_compute_image_digest(image))
        return None if tokens is None else torch.tensor(tokens)

    with use_feature_lookup(find_tokens):
        yield


def map_tokens(record: Record[FeaturesRecord]) -> NDArray[Any]:
    """Return the memory-mapped tokens [N, 1 + P, D] of a shard."""
    return np.asarray(np.load(record.fetch_file(TOKENS_FILE), "r", allow_pickle=False))


def _compute_image_digest(image: Tensor) -> str:
    return hashlib.sha256(image.contiguous().numpy(force=True).data).hexdigest()[:32]
