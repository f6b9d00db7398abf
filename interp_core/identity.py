"""Serialisation of configs for hashes, such that fields added later leave a hash unchanged."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

type FieldTree = Mapping[str, "FieldTree"]


def serialise_identity(config: BaseModel, original_fields: FieldTree) -> str:
    """Return the JSON that identifies `config`.

    Args:
        config: The config to serialise.
        original_fields: The nested names of the fields that the hash covered when it was first
            stored. They are always included, first and in this order. Any other field is included
            only if it differs from its default, so its default must mean the original behaviour.
    """
    values = config.model_dump(mode="json")
    non_default_values = config.model_dump(mode="json", exclude_defaults=True)
    return to_json(_select_fields(values, non_default_values, original_fields)).decode()


def _select_fields(
    values: dict[str, Any], non_default_values: dict[str, Any], original_fields: FieldTree
) -> dict[str, Any]:
    selected = {
        name: _select_fields(values[name], non_default_values.get(name, {}), children)
        if children
        else values[name]
        for name, children in original_fields.items()
    }
    return selected | {
        name: value for name, value in sorted(non_default_values.items()) if name not in selected
    }
