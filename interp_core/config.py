"""The configuration schema of a run. Field descriptions appear in Prefect's run form."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from interp_core.registry import create_family

Eps = Annotated[float, Field(ge=0, le=1)]
Epochs = Annotated[float, Field(gt=0, le=10_000)]
Weight = Annotated[float, Field(ge=0)]
PhotometricKind = Literal["brightness", "contrast"]
CorruptionKind = Literal[PhotometricKind, "blur", "noise", "jpeg", "shift", "rotation"]
LabelAttack = Literal["pgd", "margin", "fgsm", "auto-pgd", "square"]
ReviewerName = Literal["label-studio", "api", "simulated", "none"]

POOL_NAME_PATTERN = r"[a-z0-9][a-z0-9_-]{0,62}"
MAX_PROTOTYPES = 400
"""A certificate bounds every pair of prototypes, so its cost is quadratic in their count."""
ATTACK_CODES: dict[str, int] = {
    "pgd": 0,
    "margin": 1,
    "fgsm": 2,
    "auto-pgd": 3,
    "square": 4,
    "exact": 5,
}
"""The stored value of `broken_by` for each attack. A new attack takes a new code."""
LABEL_ATTACKS: tuple[LabelAttack, ...] = get_args(LabelAttack)
"""In execution order. An attack receives only the samples that earlier attacks did not break."""


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class LayerShape(ConfigSection):
    """A convolution, ReLU and max-pooling; for tabular data, a dense layer and ReLU."""

    neurons: int = Field(ge=1, le=2048, description="Maximum number of neurons in the layer.")
    kernel: int = Field(default=5, ge=1, le=64)
    stride: int = Field(default=1, ge=1, le=64)
    padding: int = Field(default=0, ge=0, le=64)
    pool: int = Field(default=2, ge=1, description="Max-pooling window size; 1 disables pooling.")


class LayerConfig(LayerShape):
    spare: int = Field(
        default=0, ge=0, le=1024, description="Extra candidate neurons per review round."
    )
    effort: Epochs = Field(
        default=1, description="Multiplier of training.epochs for the layer's first round."
    )
    anchor: float = Field(
        default=0,
        ge=0,
        le=1,
        description="Minimum cosine of a neuron to the patch cluster that it starts from; "
        "0 starts neurons at random.",
    )
    selectivity: float = Field(
        default=0,
        ge=0,
        le=4,
        description="Standard deviations by which a neuron's threshold must exceed its mean input.",
    )
    lines: int = Field(
        default=0,
        ge=0,
        description="Number of neurons constrained to be colour-invariant line detectors.",
    )
    inputs: int = Field(
        default=0, ge=0, description="Maximum number of inputs per neuron; 0 for no limit."
    )
    coherence: float = Field(
        default=0,
        ge=0,
        le=1,
        description="Target for how well a neuron's mean activating patch predicts its response.",
    )
    simplicity: float = Field(
        default=0,
        ge=0,
        le=1,
        description="Target for how well the patches' principal components explain a neuron.",
    )

    @model_validator(mode="after")
    def _validate_lines(self) -> Self:
        if self.lines and (self.lines > self.neurons or self.kernel < 3):
            raise ValueError(
                f"lines={self.lines} needs neurons >= {self.lines} and kernel >= 3, "
                f"but neurons={self.neurons} and kernel={self.kernel}"
            )
        return self

    @property
    def is_anchored(self) -> bool:
        """Whether the neurons start from patch clusters. `lines` takes precedence over `anchor`."""
        return self.anchor > 0 and not self.lines

    def to_shape(self, neurons: int) -> LayerShape:
        """Return this layer's geometry with a width of `neurons`."""
        geometry = self.model_dump(include={"kernel", "stride", "padding", "pool"})
        return LayerShape(neurons=neurons, **geometry)


class ContrastConfig(ConfigSection):
    """A fixed stretch of the pixel values before the first layer. The default changes nothing."""

    low: float = Field(default=0, ge=0, le=1, description="Values up to this become 0.")
    high: float = Field(default=1, ge=0, le=1, description="Values from this on become 1.")

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.high - self.low < 1 / 255:
            raise ValueError(f"high={self.high} must exceed low={self.low} by at least 1/255")
        return self


class RulesConfig(ConfigSection):
    """The rule head: each class adds up a few concepts, each in a named region."""

    terms: int = Field(
        default=0, ge=0, description="Maximum number of terms per class; 0 for a dense head."
    )


class EncoderShape(ConfigSection):
    """The encoder of a prototype network, apart from its convolution geometry."""

    hidden: tuple[Annotated[int, Field(ge=1, le=2048)], ...] = Field(
        default=(256,), max_length=8, description="Widths of the encoder's dense layers."
    )
    latent: int = Field(default=32, ge=1, le=512, description="Dimension of the latent space.")
    batch_norm: bool = False


class PrototypeConfig(EncoderShape):
    saturation: Weight = Field(
        default=0, description="Pixels within this multiple of ε of 0 or 1 are set to 0 or 1."
    )
    reconstruction: Weight = Field(default=1, description="Weight of the reconstruction loss.")
    anchoring: Weight = Field(
        default=0.05, description="Weight of the distance from a prototype to its nearest sample."
    )
    clustering: Weight = Field(
        default=0.05, description="Weight of the distance from a sample to its nearest prototype."
    )
    diversity: Weight = Field(
        default=10, description="Weight of the penalty on prototypes closer than `distance`."
    )
    distance: float = Field(
        default=1.5,
        gt=0,
        description="Minimum distance between prototypes: d_min in Huai et al. (2022).",
    )
    per_class: int = Field(
        default=0,
        ge=0,
        description="Fixed number of prototypes per class; 0 selects it automatically.",
    )
    most: int = Field(
        default=200, ge=2, le=MAX_PROTOTYPES, description="Maximum number of prototypes."
    )
    step: int = Field(
        default=5, ge=1, description="Maximum number of prototypes added per growth step."
    )
    gain: float = Field(
        default=0.05,
        ge=0,
        le=1,
        description="Required relative drop in validation loss per prototype added to every class.",
    )


class CurvesConfig(ConfigSection):
    """A table model with one curve per column. The lists and `tolerances` name columns."""

    columns: int = Field(default=64, ge=1, le=200, description="Maximum number of columns to use.")
    pairs: int = Field(default=4, ge=0, le=32, description="Maximum number of column pairs.")
    forbid: tuple[str, ...] = Field(
        default=(), description="Columns that the model must not use, and the report checks."
    )
    rising: tuple[str, ...] = Field(default=(), description="Columns whose curve must not fall.")
    falling: tuple[str, ...] = Field(default=(), description="Columns whose curve must not rise.")
    tolerances: dict[str, Weight] = Field(
        default_factory=dict,
        description="By column, the change to certify at robustness.eps, in its own units.",
    )

    @model_validator(mode="after")
    def _validate_directions(self) -> Self:
        if conflicts := sorted({*self.rising} & {*self.falling}):
            raise ValueError(f"{conflicts[0]!r} is in both rising and falling")
        return self


class AugmentationConfig(ConfigSection):
    """Random transformations of the training images."""

    shift: int = Field(
        default=0, ge=0, description="Maximum translation along either axis, in pixels."
    )
    zoom: float = Field(
        default=0, ge=0, le=0.5, description="Maximum change of scale, as a fraction."
    )
    turn: float = Field(default=0, ge=0, le=180, description="Maximum rotation, in degrees.")
    mirror: bool = Field(default=False, description="Apply random horizontal flips.")
    brightness: float = Field(
        default=0, ge=0, le=0.9, description="Maximum change of brightness, as a fraction."
    )


class BackboneConfig(ConfigSection):
    """A frozen, pretrained feature extractor that precedes the reviewed layers."""

    name: str = Field(
        default="", pattern=r"^[\w.-]*$", description="timm model name; empty for no backbone."
    )
    stride: Literal[8, 16, 32] = Field(
        default=16, description="Output stride of the feature map to use."
    )
    zoom: Literal[1, 2, 4, 8] = Field(
        default=1, description="Upsampling factor applied to images before the backbone."
    )

    @property
    def pixel_stride(self) -> int:
        """The feature map's stride, in pixels of the image before upsampling."""
        return self.stride // self.zoom


class DataConfig(ConfigSection):
    """Options for reading data files. They do not apply to a stored dataset."""

    target: str = Field(
        default="", description="Target column of a table; defaults to the last column."
    )
    task: Literal["auto", "classification", "regression"] = "auto"
    group: str = Field(
        default="", description="Group column: rows with the same value stay in the same split."
    )
    ignore: tuple[str, ...] = Field(default=(), description="Columns to exclude.")
    categories: tuple[str, ...] = Field(
        default=(), description="Numeric columns to treat as categorical."
    )
    keep: tuple[str, ...] = Field(
        default=(),
        description="Columns to use as written, though they would be excluded or refused.",
    )
    header: bool | None = Field(
        default=None, description="Whether a table has a header row; detected by default."
    )
    decimal: Literal["", ".", ","] = ""
    sheet: str = ""
    side: int = Field(
        default=128,
        ge=4,
        le=1024,
        description="Maximum image side in pixels; larger images are downscaled.",
    )
    skip_broken: bool = False
    exclude: tuple[str, ...] = Field(
        default=(), description="Glob patterns of files and directories to leave out."
    )
    label_pattern: str = Field(
        default="", description="Regular expression whose first group is an image's class."
    )

    @field_validator("task", mode="before")
    @classmethod
    def _resolve_task_alias(cls, task: Any) -> Any:
        aliases = {"classes": "classification", "number": "regression", "numeric": "regression"}
        return aliases.get(str(task), task)


class SplitConfig(ConfigSection):
    """Split fractions and seed, for data without predefined splits."""

    test: float = Field(default=0.2, gt=0, lt=0.5)
    validation: float = Field(default=0.1, gt=0, lt=0.5)
    seed: int = Field(default=0, ge=0, lt=2**63)


class TrainingConfig(ConfigSection):
    epochs: Epochs = Field(
        default=4, description="Epochs of a layer's first round, or of prototype training."
    )
    retry_epochs: Epochs = Field(default=2, description="Epochs of every later round.")
    head_epochs: Epochs = Field(
        default=6, description="Epochs of the head refit after the last review."
    )
    batch_size: int = Field(default=128, ge=2)
    optimiser: Literal["adam", "soap"] = "adam"
    soap_side: int = Field(
        default=1024, ge=1, description="Largest weight matrix dimension that SOAP preconditions."
    )
    learning_rate: float = Field(default=0.001, gt=0)
    head_rate: float = Field(
        default=0.3,
        gt=0,
        description="Learning rate of the head refit, as a multiple of learning_rate.",
    )
    weight_decay: Weight = 0
    balance: bool = Field(
        default=False,
        description="Oversample classes with under a quarter of the largest one's samples.",
    )
    balance_min_count: int = Field(
        default=0,
        ge=0,
        description="Of three or more classes, one with fewer samples is not oversampled.",
    )
    triage: float = Field(
        default=0,
        ge=0,
        le=1,
        description="q of the generalised cross-entropy; higher down-weights hard samples.",
    )
    sparsity: Weight = Field(default=0.8, description="Weight of the mean activation penalty.")
    correlation: Weight = Field(
        default=0.1, description="Weight of the penalty on correlation with accepted neurons."
    )
    clarity: Weight = Field(
        default=1, description="Weight of the hinge losses for coherence and simplicity."
    )


class ConditioningConfig(ConfigSection):
    """Measures that keep a layer-wise network trainable on images without a black background."""

    standardise: bool | None = Field(default=None, description="Standardise each image channel.")
    data_biases: bool | None = Field(
        default=None, description="Initialise biases so that every neuron starts active."
    )
    dead_neuron_penalty: bool | None = Field(
        default=None, description="Penalise inactive and off-centre neurons in every layer."
    )
    cubic_eps_ramp: bool | None = Field(
        default=None, description="Ramp ε cubically, so that early loose bounds kill no neurons."
    )


class RobustnessConfig(ConfigSection):
    method: Literal["none", "certified", "adversarial"] = "none"
    eps: Eps = Field(default=0.1, description="L∞ perturbation radius to train against.")
    overshoot: float = Field(
        default=1.1, ge=1, le=4, description="Multiplier of eps during training."
    )
    clean_share: float = Field(
        default=0.3,
        ge=0,
        le=1,
        description="Fraction of the prediction loss computed on clean inputs.",
    )
    explanation: Weight = Field(
        default=0, description="Weight of the top-k hinge loss in certified training."
    )
    attack_steps: int = Field(
        default=3, ge=1, description="PGD steps per batch in adversarial training."
    )


class ReviewConfig(ConfigSection):
    reviewer: ReviewerName = "label-studio"
    rounds: int = Field(default=4, ge=1, description="Maximum number of review rounds per layer.")
    patience: int = Field(
        default=2, ge=1, description="Limit on consecutive rounds that add no accepted neuron."
    )
    round_cards: int = Field(
        default=0, ge=0, description="Maximum number of cards per round; 0 for all candidates."
    )
    run_cards: int = Field(
        default=0, ge=0, description="Maximum number of cards per run; 0 for 3 per neuron."
    )
    votes: int = Field(default=1, ge=1, le=20, description="Number of reviewers per card.")
    notify: str = Field(
        default="",
        pattern=r"^([a-z0-9-]+/[a-z0-9-]+)?$",
        description="A Prefect notification block, such as slack-webhook/reviewers.",
    )
    remind_hours: float = Field(default=24, ge=1e-4, le=1e5, description="Hours between reminders.")


class PoolConfig(ConfigSection):
    name: str = Field(
        default="default",
        pattern=f"^{POOL_NAME_PATTERN}$",
        description="Concept pool name; `none` disables the pool.",
    )
    reuse: bool = Field(
        default=True, description="Reuse pooled concepts; if false, the run only adds to the pool."
    )
    share: float = Field(
        default=0.25,
        ge=0,
        le=1,
        description="Maximum fraction of a layer initialised from other configs' concepts.",
    )
    correlation: float = Field(
        default=0.97, ge=0.5, le=1, description="Minimum correlation for a match."
    )
    delta: float = Field(
        default=0.5,
        gt=0,
        description="Distance threshold on normalised responses: δ in Pan and Zhang (2021).",
    )
    degree: float = Field(
        default=0.9,
        ge=0,
        le=1,
        description="Minimum fraction of samples within delta: u in Pan and Zhang (2021).",
    )


class Budget(ConfigSection):
    """Iteration and query limits of the attacks."""

    steps: int = Field(
        default=40, ge=1, description="Steps of the PGD, margin and explanation attacks."
    )
    restarts: int = Field(
        default=1, ge=1, description="Random starts of the PGD, margin and explanation attacks."
    )
    auto_pgd_steps: int = Field(default=100, ge=1, description="Auto-PGD steps per loss function.")
    queries: int = Field(default=1000, ge=1, description="Model queries of the Square attack.")

    @property
    def step_fraction(self) -> float:
        """The step size as a fraction of ε: enough to cross the box twice, clamped to [0.1, 2]."""
        return min(2.0, max(0.1, 4 / self.steps))


class OcclusionConfig(ConfigSection):
    side: int = Field(default=0, ge=0, description="Of the square, in input pixels; 0 for none.")
    masks: int = Field(default=4, ge=2, le=16, description="Number of masks along each axis.")
    samples: int = Field(default=200, ge=1, description="Size of the random test sample.")


class EvaluationConfig(ConfigSection):
    eps: tuple[Eps, ...] = Field(default=(0.1, 0.2, 0.3), min_length=1, max_length=32)
    attacks: tuple[LabelAttack, ...] = Field(default=LABEL_ATTACKS, min_length=1)
    budget: Budget = Budget()
    k: int = Field(default=3, ge=1, description="Number of concepts in an explanation.")
    shard_size: int = Field(default=2500, ge=1)
    attack_samples: int = Field(
        default=0, ge=0, description="Attack a random sample of this many test samples; 0 for all."
    )
    corruptions: tuple[CorruptionKind, ...] = get_args(CorruptionKind)
    corruption_samples: int | None = Field(
        default=None, ge=1, description="Size of the random test sample; by default by the model."
    )
    occlusion: OcclusionConfig = OcclusionConfig()
    baselines: bool = Field(
        default=False, description="Also train and evaluate the baseline networks."
    )

    @field_validator("eps")
    @classmethod
    def _sort_eps(cls, eps: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(eps)))

    @field_validator("corruptions")
    @classmethod
    def _sort_corruptions(cls, kinds: tuple[CorruptionKind, ...]) -> tuple[CorruptionKind, ...]:
        return tuple(kind for kind in get_args(CorruptionKind) if kind in kinds)

    @field_validator("attacks")
    @classmethod
    def _sort_attacks(cls, attacks: tuple[LabelAttack, ...]) -> tuple[LabelAttack, ...]:
        return tuple(name for name in LABEL_ATTACKS if name in attacks)


class AcceptanceConfig(ConfigSection):
    """The criteria for using a finished model. They have no effect on training."""

    sign_off: bool = Field(default=True, description="People must have accepted every concept.")
    min_recall: float = Field(default=0.2, ge=0, le=1, description="Minimum recall of any class.")
    max_reliance: float = Field(
        default=0.05, ge=0, le=1, description="Maximum reliance on a forbidden concept."
    )
    max_cost: Weight = Field(
        default=0.03,
        description="Maximum loss of balanced accuracy, or of R², against the unconstrained model.",
    )
    audit: bool = Field(
        default=True, description="The latest blind audit must not find the names at chance level."
    )
    min_score: float | None = Field(
        default=None, ge=0, le=1, description="Minimum balanced accuracy, or R²."
    )
    min_certified: float | None = Field(
        default=None, ge=0, le=1, description="Minimum certified accuracy at robustness.eps."
    )


class RunConfig(ConfigSection):
    name: str = Field(default="custom", min_length=1, max_length=100)
    family: str = Field(default="layerwise", description="A name in `interp_core.registry`.")
    dataset: Literal["auto", "mnist", "cmnist", "cifar10", "faces", "own"] = "mnist"
    auto: bool = Field(
        default=False, description="Derive network sizes, ε and epochs from the dataset."
    )
    fixed: tuple[str, ...] = Field(
        default=(), description="Config keys that `auto` must not change."
    )
    compare: bool = Field(
        default=False, description="Also train an unconstrained reference network."
    )
    data: DataConfig = DataConfig()
    split: SplitConfig = SplitConfig()
    seed: int = Field(default=0, ge=0, lt=2**63)
    layers: tuple[LayerConfig, ...] = Field(default=(), max_length=32)
    contrast: ContrastConfig = ContrastConfig()
    rules: RulesConfig = RulesConfig()
    backbone: BackboneConfig = BackboneConfig()
    prototypes: PrototypeConfig = PrototypeConfig()
    curves: CurvesConfig = CurvesConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    training: TrainingConfig = TrainingConfig()
    conditioning: ConditioningConfig = ConditioningConfig()
    robustness: RobustnessConfig = RobustnessConfig()
    review: ReviewConfig = ReviewConfig()
    pool: PoolConfig = PoolConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    acceptance: AcceptanceConfig = AcceptanceConfig()

    @property
    def reviewed_layer_count(self) -> int:
        return len(create_family(self.family).list_layer_widths(self))

    @property
    def unit(self) -> str:
        """The noun for what one card shows, such as "neuron"."""
        return str(create_family(self.family).concept_noun)

    def resolve_conditioning(self) -> ConditioningConfig:
        """Return `conditioning` with each unset key switched on for the user's own data."""
        is_own = self.dataset in ("own", "auto")
        explicit = self.conditioning.model_dump(exclude_none=True)
        has_raw_first_layer = (
            self.backbone.name
            or self.contrast != ContrastConfig()
            or any(layer.lines for layer in self.layers)
        )
        standardise = explicit.get("standardise", is_own) and not has_raw_first_layer
        defaults = {
            "data_biases": is_own,
            "dead_neuron_penalty": is_own,
            "cubic_eps_ramp": standardise,
        }
        return ConditioningConfig(**defaults | explicit | {"standardise": standardise})

    @model_validator(mode="before")
    @classmethod
    def _set_default_reviewer(cls, raw_config: Any) -> Any:
        match raw_config:
            case {"family": str(name)} if isinstance(review := raw_config.get("review", {}), dict):
                reviewer = create_family(name).default_reviewer
                return raw_config | {"review": {"reviewer": reviewer} | review}
        return raw_config

    @model_validator(mode="after")
    def _validate_family(self) -> Self:
        if self.family != "curves" and self.curves != CurvesConfig():
            raise ValueError("curves.* needs family: curves, and no settings of a network")
        create_family(self.family).validate_config(self)
        return self
