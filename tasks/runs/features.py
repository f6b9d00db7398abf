"""The backbone features of a dataset: the steps that compute them, and their keys."""

import hashlib
import math
from collections.abc import Sequence

from interp_core.families.base import get_family
from tasks.runs.records import DataRecord
from tasks.runs.run import Run
from tasks.runs.step_specs import ExtractFeatures
from tasks.store import keys

IMAGES_PER_SHARD = 512


def list_feature_steps(
    run: Run, data: DataRecord, split_names: Sequence[str]
) -> list[ExtractFeatures]:
    """Return the steps that cover `split_names` of `data`, or none if the family needs none."""
    if not get_family(run.config.family).caches_features:
        return []
    return [
        ExtractFeatures(data=data.name, split=split_name, index=index)
        for split_name in split_names
        for index in range(math.ceil(getattr(data, split_name) / IMAGES_PER_SHARD))
    ]


def build_features_key(run: Run, step: ExtractFeatures) -> str:
    """Return the key of a shard. Runs on the same data and backbone share it."""
    backbone = run.config.backbone
    backbone_hash = hashlib.sha256(
        f"{backbone.name} {backbone.stride} {backbone.zoom}".encode()
    ).hexdigest()[:12]
    return keys.build_features_key(step.data, backbone_hash, step.split, step.index)
