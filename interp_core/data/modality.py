"""The kinds of input: images and table rows."""

from collections.abc import Callable
from dataclasses import dataclass

from interp_core.data.schema import InputSchema
from interp_core.errors import InputError


@dataclass(frozen=True)
class Modality:
    description: str
    sample_noun: str
    preset_name: str
    threat_model: str
    """Completes the sentence "An attacker may change every ..."."""
    round_eps: Callable[[float], float]
    """Rounds a derived ε to a positive value that users can read in their own units."""


IMAGE = Modality(
    description="images",
    sample_noun="image",
    preset_name="images",
    threat_model="pixel by up to ε, on a scale from 0 to 1",
    round_eps=lambda eps: max(1, round(255 * eps)) / 255,
)
TABLE = Modality(
    description="a table",
    sample_noun="row",
    preset_name="table",
    threat_model="numeric column by up to ε times its range in the training rows",
    round_eps=lambda eps: float(f"{max(eps, 1e-4):.1g}"),
)


def get_modality(schema: InputSchema) -> Modality:
    return TABLE if schema.columns else IMAGE


def require_modality(schema: InputSchema, expected: Modality, *, preset_suffix: str = "") -> None:
    """Raise InputError, naming the preset to use, unless `schema` has the `expected` modality."""
    if (actual := get_modality(schema)) is not expected:
        raise InputError(
            f"This data is {actual.description}, but the config is for {expected.description}. "
            f"Use the preset {actual.preset_name}{preset_suffix}."
        )


def check_occlusion(schema: InputSchema, side: int) -> None:
    """Raise InputError unless `schema` is of classified images that hold a square of `side`."""
    if schema.columns or schema.preparation.is_numeric:
        raise InputError("The occlusion certificate needs a model that classifies images.")
    if not 0 < side < (short_side := min(schema.input_shape[1:])):
        raise InputError(
            f"An occlusion of side {side} does not fit the model's inputs. "
            f"Use from 1 to {short_side - 1} pixels."
        )
