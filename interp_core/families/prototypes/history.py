"""The record of prototype growth and pruning."""

from pydantic import BaseModel, ConfigDict


class GrowthStep(BaseModel):
    model_config = ConfigDict(frozen=True)

    prototypes: int
    train_loss: float
    validation_loss: float


class History(BaseModel):
    model_config = ConfigDict(frozen=True)

    growth: tuple[GrowthStep, ...]
    chosen: int
    """The prototype count that growth selected."""
    unused: int
    duplicates: int
    """The numbers of prototypes that were pruned as unused and as duplicates."""
