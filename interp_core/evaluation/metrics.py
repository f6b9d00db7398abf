"""The metrics of an evaluation.

Each accuracy is a fraction of the whole test split, and counts only correctly classified samples.
"""

from statistics import NormalDist

from pydantic import BaseModel, ConfigDict

MAX_BALANCED_ACCURACY_GAP = 0.01
MAX_WORST_CLASS_GAP = 0.1
"""From either distance to the accuracy on, summaries lead with the metrics by class."""


class Robustness(BaseModel):
    """A classifier's robustness metrics at one ε."""

    model_config = ConfigDict(frozen=True)

    eps: float
    attacked: float
    """Robust accuracy: the fraction that survived every label attack at this and all smaller ε."""
    certified: float | None
    """Certified accuracy. None for a model with a backbone."""
    explanation_attacked: float
    """The fraction that survived the label attacks and the explanation attack."""
    explanation_certified: float | None
    broken_by: dict[str, int]
    """For each attack, the number of samples that it was the first to break, at this ε."""
    similarity_certified: float | None = None
    """Prototype networks only: the fraction whose label and k nearest prototypes are certified."""
    intersection: float | None = None
    """The mean fraction of the top k that remains under attack, misclassified samples included."""

    def format_cells(self) -> dict[str, str]:
        """Return one table row, as formatted values by column header."""
        return {
            "ε": f"{self.eps:g}",
            "Robust accuracy": _format_optional(self.attacked, ".2%"),
            "Certified accuracy": _format_optional(self.certified, ".2%"),
            "Explanation certified": _format_optional(self.explanation_certified, ".2%"),
        }


class NumericRobustness(BaseModel):
    """A regression model's robustness metrics at one ε."""

    model_config = ConfigDict(frozen=True)

    eps: float
    attacked_rmse: float
    """The RMSE of each sample's worst output under attack."""
    certified_rmse: float | None
    """The RMSE of each sample's worst output within the certified bounds."""
    reach: float | None
    """The median, over the samples, of the certified bound on the change in the output."""
    explanation_certified: float | None

    def format_cells(self) -> dict[str, str]:
        """Return one table row, as formatted values by column header."""
        return {
            "ε": f"{self.eps:g}",
            "RMSE, attacked": _format_optional(self.attacked_rmse, ".4g"),
            "RMSE, certified": _format_optional(self.certified_rmse, ".4g"),
            "Explanation certified": _format_optional(self.explanation_certified, ".2%"),
        }


class NumericSummary(BaseModel):
    model_config = ConfigDict(frozen=True)

    samples: int
    rmse: float
    robustness: list[NumericRobustness]

    def __str__(self) -> str:
        return f"RMSE {self.rmse:.4g} on {self.samples} test samples"


class ClassScore(BaseModel):
    name: str
    samples: int
    recall: float | None
    precision: float | None


class Scores(BaseModel):
    """Metrics on clean samples: the first four for classification, the others for regression."""

    accuracy: float | None = None
    balanced_accuracy: float | None = None
    per_class: list[ClassScore] | None = None
    confusion: list[list[int]] | None = None
    """Indexed by [true class][predicted class]."""
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    calibration_error: float | None = None
    """The expected calibration error (ECE) of the predicted class's probability."""
    abstention_rate: float | None = None
    """The fraction of the samples that abstain. The other metrics count their best guesses."""

    @property
    def worst_class(self) -> ClassScore | None:
        """The class with the lowest recall, among those that have test samples."""
        tested_classes = [score for score in self.per_class or () if score.recall is not None]
        return min(tested_classes, key=lambda score: score.recall or 0, default=None)

    @property
    def is_accuracy_misleading(self) -> bool:
        """Whether accuracy is far from the balanced accuracy, or from the worst class's recall."""
        if not (worst_class := self.worst_class) or self.accuracy is None:
            return False
        return (
            abs(self.accuracy - (self.balanced_accuracy or 0)) >= MAX_BALANCED_ACCURACY_GAP
            or self.accuracy - (worst_class.recall or 0) >= MAX_WORST_CLASS_GAP
        )

    def format_summary(self) -> str:
        """Return the main metrics as one line of text, the most informative first."""
        abstentions = f"; {self.abstention_rate:.1%} abstain" if self.abstention_rate else ""
        if self.rmse is not None:
            return f"RMSE {self.rmse:.4g}, R² {_format_optional(self.r2, '.3f')}{abstentions}"
        accuracy = _format_optional(self.accuracy, ".2%")
        balanced_accuracy = _format_optional(self.balanced_accuracy, ".2%")
        if self.is_accuracy_misleading and (worst_class := self.worst_class):
            return (
                f"balanced accuracy {balanced_accuracy}, worst class {worst_class.name!r} with "
                f"recall {worst_class.recall:.2%}, accuracy {accuracy}{abstentions}"
            )
        return f"accuracy {accuracy}, balanced {balanced_accuracy}{abstentions}"


class ExplanationMetrics(BaseModel):
    """Metrics that detect an uninformative explanation."""

    model_config = ConfigDict(frozen=True)

    in_use: float
    """The fraction of the concepts that rank first for at least one sample."""
    usual_for_class: float
    """The fraction of the samples whose top k is the modal top k of their predicted class."""
    fall_without_top: float
    """The mean drop in the predicted class's probability when the top k are ablated."""
    fall_without_random: float
    """The same when k random concepts are ablated."""
    nearest_agrees: float | None = None
    """How often the top prototype's nearest training sample has the predicted class."""
    doubts: list[str] = []
    """One warning for each check that failed."""


class PartFaithfulness(BaseModel):
    """How a part concept responds to masking, on `samples` held-out images that contain it."""

    model_config = ConfigDict(frozen=True)

    samples: int
    present_with_region_only: int = 0
    absent_with_region_hidden: int = 0
    area: float = 0
    """The mean fraction of an image that the region covers."""
    repeats_class: bool = False


class Summary(BaseModel):
    model_config = ConfigDict(frozen=True)

    samples: int
    accuracy: float
    robustness: list[Robustness]
    median_radius: float
    overlap: float
    distinct_explanations: int
    certificates_attacked: int
    attacked_samples: int | None = None
    """The size of the random sample that robust accuracy is measured on; None for all."""
    searched_samples: int | None = None
    """The same for `median_radius` and `explanation_attacked`, in a model with exact bounds."""
    warnings: list[str]
    meaning: ExplanationMetrics | None = None

    def __str__(self) -> str:
        return f"accuracy {self.accuracy:.2%} on {self.samples} test samples"

    def compute_confidence_interval(
        self, fraction: float, sample_count: int | None = None
    ) -> tuple[float, float]:
        """Return the 95% Wilson interval of a `fraction` of `sample_count`, or the test split."""
        return compute_wilson_interval(fraction, sample_count or self.samples)


def compute_wilson_interval(fraction: float, sample_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval (lower, upper) of a binomial proportion."""
    correction = NormalDist().inv_cdf(0.975) ** 2 / sample_count  # z² / n
    centre = (fraction + correction / 2) / (1 + correction)
    radius = (correction * (fraction * (1 - fraction) + correction / 4)) ** 0.5 / (1 + correction)
    return max(0.0, centre - radius), min(1.0, centre + radius)


def _format_optional(value: float | None, format_spec: str) -> str:
    return "none" if value is None else format(value, format_spec)
