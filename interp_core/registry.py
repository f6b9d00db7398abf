"""The model families, by the value of the config key `family`."""

from pkgutil import resolve_name
from typing import Any

FAMILIES = {
    "curves": "interp_core.families.curves.family:CurveFamily",
    "layerwise": "interp_core.families.layerwise.family:LayerwiseFamily",
    "parts": "interp_core.families.parts.family:PartsFamily",
    "prototypes": "interp_core.families.prototypes.family:PrototypeFamily",
}
"""The import path of each `Family` subclass. Paths keep this module free of import cycles."""


def create_family(name: str) -> Any:
    """Instantiate the family registered as `name`. Raise ValueError if there is none."""
    if name not in FAMILIES:
        raise ValueError(f"family={name!r} is unknown. Use one of {', '.join(FAMILIES)}")
    return resolve_name(FAMILIES[name])()
