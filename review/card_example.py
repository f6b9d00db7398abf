"""The record of a sample that shows a card's concept."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class CardExample(BaseModel):
    """A sample on a card that shows the concept."""

    model_config = ConfigDict(frozen=True)

    split: Literal["train", "validation"]
    index: int
    """The sample's zero-based index in `split`."""
    source: str | None
    """Its path below the data's root, or its file and line. None for built-in data."""
    box: tuple[float, float, float, float] | None = None
    """(left, top, right, bottom) as fractions of the image. None for a table row."""
