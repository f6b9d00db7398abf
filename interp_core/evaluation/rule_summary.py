"""Each class's rule in the reviewers' names. It is stored with a run, and needs no torch."""

from pydantic import BaseModel, ConfigDict

REGION_PHRASES = {"anywhere": "anywhere", "centre": "in the centre"}


class NamedTerm(BaseModel):
    """`weight` times the concept's highest activation in `region` is added to a class's logit."""

    model_config = ConfigDict(frozen=True)

    concept: str
    region: str
    weight: float
    concept_index: int
    """The concept's index in the last layer."""
    fraction: float
    """The term's fraction of the sum of the rule's terms, on the samples predicted as the class."""

    @property
    def region_phrase(self) -> str:
        return REGION_PHRASES.get(self.region, f"at the {self.region}")


class RuleSummary(BaseModel):
    model_config = ConfigDict(frozen=True)

    rules: dict[str, tuple[NamedTerm, ...]]
    """By class name, in descending order of `fraction`."""
    biases: dict[str, float]
    sample_count: int
    """The number of samples that the fractions were measured on."""
    k: int
    top_k_fraction: float
    """The mean fraction of the predicted class's terms that its top `k` concepts carry."""
