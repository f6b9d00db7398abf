"""How much a model relies on a forbidden concept. This module does not import torch."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

MAX_RELIANCE = 0.05
"""The largest reliance at which a concept counts as removed."""
MAX_DIRECTED_RELIANCE = 0.1
"""The same for adding alone, and for erasing alone."""

RepairMethod = Literal["edit", "reweight", "none"]
"""Pasting and erasing; resampling; or nothing, for a concept that says nothing of the class."""


class ForbiddenConcept(BaseModel):
    """A reliance is the fraction of held-out labels that adding or erasing the concept changes."""

    model_config = ConfigDict(frozen=True)

    name: str
    reliance_before: float | None
    """That of the model in which the concept was forbidden. None if it could not be measured."""
    reliance_after: float | None
    removed: bool
    """Whether the run claims that the final model does not use the concept."""
    warning: str = ""
    """Why `removed` is false, as a sentence for the top of the report."""
    cards: tuple[str, ...] = ()
    """The ids of the cards that showed the concept."""
    method: RepairMethod = "none"
    dropped: tuple[str, ...] = ()
    """The accepted concepts that were dropped because they respond to it."""

    def describe_method(self) -> str:
        return {
            "edit": "It was erased from the training images, and pasted into all classes alike.",
            "reweight": "Images were reweighted, so that it says nothing of the class.",
            "none": "None was needed: in the training images it says nothing of the class.",
        }[self.method]
