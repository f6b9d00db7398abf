"""The architecture of a prototype network."""

import math

from interp_core.config import MAX_PROTOTYPES, EncoderShape, LayerShape, RunConfig
from interp_core.data.schema import InputSchema, PreprocessingSpec
from interp_core.errors import InputError
from interp_core.families.base import get_family
from interp_core.families.layerwise.architecture import Architecture

MAX_SATURATION_MARGIN = 0.45
MAX_DENSE_WEIGHT_COUNT = 2**26
"""The size limit of the first dense layer after the convolutions."""


class PrototypeArchitecture(EncoderShape):
    input_shape: tuple[int, ...]
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    layers: tuple[LayerShape, ...]
    margin: float = 0
    """Pixel values within this distance of 0 or 1 saturate to black or white."""
    limits: tuple[tuple[float, float], ...] = ()
    """The range that each column is clipped to. Empty unless the table has outliers."""
    owners: tuple[int, ...]
    """The class index of each prototype."""
    preparation: PreprocessingSpec = PreprocessingSpec()
    added_class_count: int = 0
    """The number of trailing `classes` that were added after the encoder was trained."""

    @classmethod
    def from_config(cls, config: RunConfig, data: InputSchema) -> "PrototypeArchitecture":
        """Build the architecture before growth, with one prototype per class.

        Raises:
            InputError: `config` does not support `data`, the classes need more than
                `prototypes.most` prototypes, or the first dense layer would be too large.
        """
        prototype_config = config.prototypes
        class_count = len(data.classes)
        get_family(config.family).check_compatibility(config, data)
        required_count = class_count * max(1, prototype_config.per_class)
        if required_count > prototype_config.most:
            raise InputError(
                f"{class_count} classes need {required_count} prototypes, but prototypes.most is "
                f"{prototype_config.most}. Raise it, up to {MAX_PROTOTYPES}."
            )
        architecture = cls(
            **prototype_config.model_dump(include=set(EncoderShape.model_fields)),
            input_shape=data.input_shape,
            columns=data.columns,
            classes=data.classes,
            preparation=data.preparation,
            layers=tuple(layer.to_shape(layer.neurons) for layer in config.layers),
            margin=min(MAX_SATURATION_MARGIN, prototype_config.saturation * config.robustness.eps),
            owners=tuple(range(class_count)),
        )
        dense_width = (*prototype_config.hidden, prototype_config.latent)[0]
        if architecture.feature_count * dense_width > MAX_DENSE_WEIGHT_COUNT:
            raise InputError(
                f"The first dense layer would have {architecture.feature_count:,} × "
                f"{dense_width:,} weights, but the limit is {MAX_DENSE_WEIGHT_COUNT:,}. "
                "Use smaller images, or layers with more stride or pooling."
            )
        return architecture

    @property
    def feature_count(self) -> int:
        """The input size of the first dense layer."""
        if not self.layers:
            return len(self.preparation.list_features(self.columns)) or math.prod(self.input_shape)
        conv_architecture = Architecture(
            input_shape=self.input_shape, classes=self.classes, layers=self.layers
        )
        return self.layers[-1].neurons * math.prod(
            conv_architecture.compute_geometry()[-1].pooled_size
        )
