"""Loading a run's config from a preset or a YAML file, with KEY=VALUE overrides."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import yaml
from pydantic import BaseModel, ValidationError

from interp_core import config
from interp_core.config import RunConfig
from interp_core.errors import InputError

Preset = Literal[
    "mnist",
    "cmnist",
    "mnist-wide",
    "mnist-adversarial",
    "mnist-paper",
    "cmnist-paper",
    "mnist-prototypes",
    "cifar10-prototypes",
    "faces-prototypes",
    "images",
    "images-backbone",
    "images-prototypes",
    "table",
    "table-dense",
    "table-prototypes",
    "demo",
]
PRESETS: tuple[Preset, ...] = get_args(Preset)
NEW_RUN_SETTINGS: dict[str, Any] = {"training": {"balance": True}}
"""Underlies every preset and file. The schema's defaults are what stored configs mean."""
NETWORK_KEY_PATTERN = re.compile(
    r"layers|rules\.|conditioning\.|prototypes\.|training\.(?!balance)|robustness\.(?!eps$)"
)
"""Settings that only a network has. On the preset `table`, any of them selects `table-dense`."""
MAX_CONFIG_BYTES = 64 * 1024
MAX_NESTING_DEPTH = 8


def load_config(
    source: str, overrides: Sequence[str] = (), *, eps: float | None = None
) -> RunConfig:
    """Load and validate a run's config.

    Args:
        source: A preset name, or the path of a YAML file.
        overrides: KEY=VALUE strings, such as `training.epochs=8` or `layers.0.spare=2`.
        eps: Sets `robustness.eps`, and is added to `evaluation.eps`.

    Raises:
        InputError: The file is unreadable, or a key or value is invalid.
    """
    preset_tree, user_tree = _load_trees(source)
    user_keys = _list_dotted_keys(user_tree)
    user_keys += [override.partition("=")[0].strip() for override in overrides]
    is_table_preset = preset_tree.get("family") == "curves"
    if is_table_preset and any(map(NETWORK_KEY_PATTERN.match, user_keys)):
        preset_tree = _load_trees("table-dense")[0] | {"name": preset_tree["name"]}
    base_tree = _merge_trees(NEW_RUN_SETTINGS, preset_tree)
    file_config = _validate_tree(RunConfig, _merge_trees(base_tree, user_tree), source)
    loaded = apply_overrides(file_config, overrides)
    if eps is not None:
        eps_list = ", ".join(map(repr, (*loaded.evaluation.eps, eps)))
        loaded = apply_overrides(
            loaded, [f"robustness.eps={eps!r}", f"evaluation.eps=[{eps_list}]"]
        )
    if not loaded.auto:
        return loaded
    if eps is not None:
        user_keys.append("robustness.eps")
    return loaded.model_copy(update={"fixed": tuple(sorted({*loaded.fixed, *user_keys}))})


def apply_overrides[Model: BaseModel](original: Model, overrides: Sequence[str]) -> Model:
    """Return a validated copy of `original` with the KEY=VALUE `overrides` applied.

    Raises InputError for a malformed override, an unknown key or an invalid value.
    """
    tree = original.model_dump(mode="json")
    for override in overrides:
        key, separator, value = override.partition("=")
        if not separator:
            raise InputError(f"{override!r} is not KEY=VALUE. An example is training.epochs=8.")
        *parent_parts, leaf_part = key.strip().split(".")
        node = tree
        for part in parent_parts:
            node = node[_resolve_key(node, part, key)]
        leaf = _resolve_key(node, leaf_part, key)
        node[leaf] = value if isinstance(node[leaf], str) else _parse_yaml(value.encode(), key)
    return _validate_tree(type(original), tree, "the settings")


def _load_trees(source: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the preset's settings and the user file's settings. Either may be empty."""
    path = (
        Path(__file__).parent / "presets" / f"{source}.yaml" if source in PRESETS else Path(source)
    )
    try:
        with path.open("rb") as file:
            tree = _parse_yaml(file.read(MAX_CONFIG_BYTES + 1), source)
    except OSError as error:
        raise InputError(
            f"{source!r} is neither a preset nor a readable file. "
            f"The presets are {', '.join(PRESETS)}."
        ) from error
    if not isinstance(tree, dict):
        raise InputError(
            f"{source} is not a YAML mapping. Start it with `preset: mnist` or similar."
        )
    preset = tree.pop("preset", None)
    if preset is not None and preset not in PRESETS:
        raise InputError(f"{source}: unknown preset {preset!r}. Use one of {', '.join(PRESETS)}.")
    tree = {"name": path.stem[:100], **tree}
    if source in PRESETS:
        return tree, {}
    return _load_trees(preset)[0] if preset else {"dataset": "auto"}, tree


def _list_dotted_keys(tree: dict[str, Any]) -> list[str]:
    keys = list[str]()
    for key, value in tree.items():
        if isinstance(value, dict):
            keys += [f"{key}.{child_key}" for child_key in _list_dotted_keys(value)]
        else:
            keys.append(str(key))
    return keys


def _merge_trees(base: dict[str, Any], overlay: dict[str, Any]) -> dict[str, Any]:
    merged_sections = {
        key: _merge_trees(base[key], value)
        for key, value in overlay.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | overlay | merged_sections


class _ConfigLoader(yaml.SafeLoader):
    """Rejects duplicate keys, which PyYAML would otherwise overwrite silently."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.YAMLError(
                    f"duplicate key {key.value!r} (line {key.start_mark.line + 1})"
                )
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


# Accept a decimal comma where it is unambiguous, as in 0,01. The ambiguous 1,000 stays a string,
# which a numeric field rejects.
_ConfigLoader.add_implicit_resolver(
    "!comma", re.compile(r"(0,\d+|\d+,(?!\d{3}$)\d+)$"), "0123456789"
)
_ConfigLoader.add_constructor("!comma", lambda _, node: float(node.value.replace(",", ".")))


def _parse_yaml(content: bytes, source: str) -> Any:
    if len(content) > MAX_CONFIG_BYTES:
        raise InputError(f"{source} is larger than the config size limit of 64 kB.")
    try:
        depth = 0
        for event in yaml.parse(content):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING_DEPTH or isinstance(event, yaml.AliasEvent):
                raise yaml.YAMLError(
                    f"aliases, and nesting deeper than {MAX_NESTING_DEPTH}, are not allowed"
                )
        return yaml.load(content, _ConfigLoader)
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{source} is not UTF-8 text ({error.reason}). Save it with UTF-8 encoding."
        ) from error
    except (yaml.YAMLError, ValueError) as error:
        detail = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise InputError(f"{source} is not valid YAML: {detail}") from error


def _resolve_key(node: Any, part: str, dotted_key: str) -> Any:
    """Return the list index or mapping key of `node` that `part` of `dotted_key` refers to."""
    if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
        return int(part)
    if isinstance(node, dict) and part in node:
        return part
    if isinstance(node, list):
        hint = f"Valid indices are 0 to {len(node) - 1}."
    else:
        hint = _suggest_key(part, list(node) if isinstance(node, dict) else [])
    raise InputError(f"There is no setting {dotted_key!r}. {hint}")


def _validate_tree[Model: BaseModel](
    model_type: type[Model], tree: dict[str, Any], source: str
) -> Model:
    try:
        return model_type.model_validate(tree)
    except ValidationError as error:
        # A misspelled key also causes a missing-field error, so report the unknown key first.
        detail = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
        location = ".".join(map(str, detail["loc"]))
        if not location and detail["type"] == "value_error":
            raise InputError(f"In {source}, {detail['ctx']['error']}.") from error
        if detail["type"] != "extra_forbidden":
            raise InputError(f"In {source}, {location}: {detail['msg']}.") from error
        sections = [value for value in vars(config).values() if isinstance(value, type(RunConfig))]
        valid_keys = [key for section in sections for key in getattr(section, "model_fields", ())]
        valid_keys.append("preset")
        hint = _suggest_key(str(detail["loc"][-1]), valid_keys)
        raise InputError(f"In {source}, there is no setting {location!r}. {hint}") from error


def _suggest_key(key: str, valid_keys: list[str]) -> str:
    if key in valid_keys:
        return "It belongs in another section."
    matches = difflib.get_close_matches(key, valid_keys, n=1)
    return f"Did you mean {matches[0]!r}?" if matches else "See docs/configuration.md."
