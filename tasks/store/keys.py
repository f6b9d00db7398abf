"""Construction and parsing of store keys. docs/store.md documents the layout.

A *key* is relative to the store's root. A *record name* is relative to one run, and
`build_run_key` converts it to a key. All these strings are part of the stored format.
"""

import re
from typing import Literal

MANIFEST_FILE = "record.json"

# Top-level prefixes.
DATA_PREFIX = "data"
ALIASES_PREFIX = "names"
SOURCES_PREFIX = "sources"
POOLS_PREFIX = "pools"
RUNS_PREFIX = "runs"
VETOES_PREFIX = "vetoes"
PROBES_PREFIX = "probes"
LATE_CHANGES_PREFIX = "changed-answers"

# Record names and prefixes within a run.
RUN_RECORD = "run"
DATA_RECORD = "data"
POOL_RECORD = "pool"
SUPERSEDED_RECORD = "superseded"
DETECTORS_RECORD = "detectors"
REFERENCE_RECORD = "unconstrained"
CONTROLS_RECORD = "controls"
EVENTS_PREFIX = "events"
AMENDMENTS_PREFIX = "amendments"
VOTES_PREFIX = "votes"
MODELS_PREFIX = "models"
REPAIRS_PREFIX = "repairs"
AUDITS_PREFIX = "audits"
EVALUATIONS_PREFIX = "evaluations"
CHECKPOINTS_PREFIX = "checkpoints"

type RoundRecordKind = Literal[
    "training", "update", "verdicts", "extension", "revocation", "restart", "repair"
]
ROUND_RECORD_KINDS: tuple[RoundRecordKind, ...] = (
    "training",
    "verdicts",
    "extension",
    "revocation",
    "restart",
    "update",
    "repair",
)

_CHECKPOINTS_PATTERN = f"{RUNS_PREFIX}/(?P<run_id>[^/]+)/{CHECKPOINTS_PREFIX}/"


def join_key(*parts: str) -> str:
    return "/".join(parts)


def build_manifest_key(record_key: str) -> str:
    return join_key(record_key, MANIFEST_FILE)


def build_sequence_key(prefix: str, number: int) -> str:
    """Zero-pad `number`, so that the lexicographic order of keys is their numeric order."""
    return f"{prefix}/{number:06}"


def build_data_key(data_name: str) -> str:
    return join_key(DATA_PREFIX, data_name)


def build_features_key(data_name: str, backbone_hash: str, split_name: str, index: int) -> str:
    """Features lie below their dataset, so that they are deleted with it."""
    return join_key(
        build_data_key(data_name), "features", backbone_hash, f"{split_name}-{index + 1}"
    )


def format_features_record_name(data_name: str, split_name: str, index: int) -> str:
    return join_key("features", data_name, f"{split_name}-{index + 1}")


def build_alias_prefix(alias: str) -> str:
    return join_key(ALIASES_PREFIX, alias)


def build_source_key(source_hash: str) -> str:
    return join_key(SOURCES_PREFIX, source_hash)


def build_probe_key(token: str) -> str:
    return join_key(PROBES_PREFIX, token)


def build_pool_prefix(pool_name: str) -> str:
    return join_key(POOLS_PREFIX, pool_name)


def build_concept_key(pool_name: str, concept_id: str) -> str:
    return join_key(build_pool_prefix(pool_name), concept_id)


def build_concept_changes_prefix(pool_name: str, concept_id: str) -> str:
    return join_key(build_concept_key(pool_name, concept_id), "changes")


def build_vetoes_prefix(pool_name: str) -> str:
    return join_key(VETOES_PREFIX, pool_name)


def build_veto_key(pool_name: str, run_id: str) -> str:
    return join_key(build_vetoes_prefix(pool_name), run_id)


def build_late_changes_prefix(concept_id: str) -> str:
    return join_key(LATE_CHANGES_PREFIX, concept_id)


def build_run_prefix(run_id: str) -> str:
    return join_key(RUNS_PREFIX, run_id)


def build_run_key(run_id: str, record_name: str) -> str:
    return join_key(build_run_prefix(run_id), record_name)


def build_checkpoints_prefix(run_id: str, record_name: str) -> str:
    """Return the prefix of the checkpoints of the step that commits `record_name`."""
    return build_run_key(run_id, join_key(CHECKPOINTS_PREFIX, record_name))


def build_checkpoint_key(training_prefix: str, step: int) -> str:
    """Zero-pad `step`, so that the lexicographic order of keys is their numeric order."""
    return f"{training_prefix}/{step:09}"


def format_round_name(layer_index: int, round_index: int) -> str:
    """Convert zero-based indices to a one-based name: (0, 1) gives `layer-1/round-2`."""
    return f"layer-{layer_index + 1}/round-{round_index + 1}"


def format_round_record_name(round_name: str, kind: RoundRecordKind) -> str:
    return join_key(round_name, kind)


def format_notification_record_name(round_name: str, notification_index: int) -> str:
    return f"{round_name}/notices/{notification_index}"


def format_claims_prefix(notification_record_name: str) -> str:
    return join_key(notification_record_name, "claims")


def format_votes_prefix(card_id: str) -> str:
    return join_key(VOTES_PREFIX, card_id)


def format_model_record_name(model_name: str) -> str:
    return join_key(MODELS_PREFIX, model_name)


def format_audit_record_name(audit_name: str, kind: Literal["pairs", "picks"]) -> str:
    return join_key(AUDITS_PREFIX, audit_name, kind)


def format_evaluation_record_name(evaluation_name: str) -> str:
    """Return the name of the record that holds an evaluation's config."""
    return join_key(EVALUATIONS_PREFIX, evaluation_name, "settings")


def format_shard_record_name(evaluation_name: str, model_name: str, shard_index: int) -> str:
    return join_key(EVALUATIONS_PREFIX, evaluation_name, model_name, f"shard-{shard_index + 1}")


def format_report_record_name(
    evaluation_name: str, *, has_baselines: bool, audit_count: int
) -> str:
    baselines_suffix = "-with-baselines" if has_baselines else ""
    audit_suffix = f"-audit-{audit_count}" if audit_count else ""
    return join_key(EVALUATIONS_PREFIX, evaluation_name, f"report{baselines_suffix}{audit_suffix}")


def is_content_addressed(key: str) -> bool:
    """Return whether `key` derives from a hash of the dataset or of its source files."""
    return key.startswith((f"{DATA_PREFIX}/", f"{SOURCES_PREFIX}/"))


def is_run_record_key(key: str) -> bool:
    """Return whether `key` is the record whose existence makes a run visible."""
    return key.startswith(f"{RUNS_PREFIX}/") and key.endswith(f"/{RUN_RECORD}")


def is_checkpoint_key(key: str) -> bool:
    return re.match(_CHECKPOINTS_PATTERN, key) is not None


def parse_checkpoint_object_key(object_key: str) -> str | None:
    """Return the record key of the step that wrote a checkpoint object, or None for any other."""
    pattern = rf"{_CHECKPOINTS_PATTERN}(?P<record_name>.+)/[0-9a-f]{{16}}/\d+/.+"
    match = re.fullmatch(pattern, object_key)
    return build_run_key(match["run_id"], match["record_name"]) if match else None


def parse_data_manifest_key(object_key: str) -> str | None:
    """Return the dataset name in the key of a dataset's manifest, or None for any other key."""
    match = re.fullmatch(f"{DATA_PREFIX}/([^/]+)/{re.escape(MANIFEST_FILE)}", object_key)
    return match[1] if match else None


def parse_concept_key(record_key: str) -> tuple[str, bool]:
    """Return the concept id in a pool's `record_key`, and whether the record is a change."""
    _, _, concept_id, *remainder = record_key.split("/")
    return concept_id, bool(remainder)
