"""The architecture of a layer-wise network, and the geometry of its feature maps."""

import math
from dataclasses import dataclass

from interp_core.config import BackboneConfig, ConfigSection, ContrastConfig, LayerShape, RunConfig
from interp_core.data.schema import InputSchema, PreprocessingSpec
from interp_core.errors import InputError
from interp_core.families.base import get_family
from interp_core.nn.receptive_field import ReceptiveField
from interp_core.nn.regions import get_region_shape


@dataclass(frozen=True)
class Geometry:
    """The receptive field and feature map sizes of one layer."""

    field: ReceptiveField  # of the layer's neurons, before pooling
    grid: tuple[int, int]  # height and width of the feature map before pooling
    pooled_size: tuple[int, int]  # height and width of the feature map after pooling


class Architecture(ConfigSection):
    input_shape: tuple[int, ...]
    classes: tuple[str, ...]
    layers: tuple[LayerShape, ...]
    columns: tuple[str, ...] = ()
    preparation: PreprocessingSpec = PreprocessingSpec()
    backbone: BackboneConfig | None = None
    standardises: bool = False
    """Whether the stem standardises each image channel, which photographs require."""
    contrast: ContrastConfig | None = None
    has_rule_head: bool = False
    """Whether the head is a `RuleHead`. The last layer then pools over regions, not by `pool`."""

    @classmethod
    def from_config(cls, config: RunConfig, data: InputSchema) -> "Architecture":
        """Build the architecture before any review, including each layer's spare neurons.

        Raises:
            InputError: `config` is for another modality than `data`, or a layer does not fit
                its input.
        """
        get_family(config.family).check_compatibility(config, data)
        layers = [layer.to_shape(layer.neurons + layer.spare) for layer in config.layers]
        if data.columns:
            layers = [LayerShape(neurons=layer.neurons, kernel=1, pool=1) for layer in layers]
        architecture = cls(
            input_shape=data.input_shape,
            classes=data.classes,
            layers=tuple(layers),
            columns=data.columns,
            preparation=data.preparation,
            backbone=config.backbone if config.backbone.name else None,
            standardises=bool(config.resolve_conditioning().standardise and not data.columns),
            contrast=config.contrast if config.contrast != ContrastConfig() else None,
            # A rule is evidence for a class, so a numeric target keeps the dense head.
            has_rule_head=bool(config.rules.terms) and not data.preparation.is_numeric,
        )
        architecture.compute_geometry()  # validates the layer sizes
        return architecture

    def compute_geometry(self) -> list[Geometry]:
        """Return each layer's geometry. A table row is a 1×1 image with one channel per feature.

        Raises:
            InputError: A layer's output would be empty.
        """
        field = ReceptiveField()
        height, width = self.input_shape[1:] or (1, 1)
        if self.backbone:
            # The theoretical receptive field may span the image, but the effective one is local.
            cell = self.backbone.pixel_stride
            field = ReceptiveField(4 * cell, cell, -2 * cell)
            height, width = math.ceil(height / cell), math.ceil(width / cell)
        geometries = []
        for layer_number, layer in enumerate(self.layers, 1):
            row_count, column_count = (
                (side + 2 * layer.padding - layer.kernel) // layer.stride + 1
                for side in (height, width)
            )
            output_size = row_count // layer.pool, column_count // layer.pool
            is_region_pooled = self.has_rule_head and layer_number == len(self.layers)
            if is_region_pooled and min(row_count, column_count) >= 1:
                output_size = get_region_shape((row_count, column_count))
            if min(output_size) < 1:
                raise InputError(
                    f"Layer {layer_number} does not fit its input of {height}×{width} "
                    f"(kernel={layer.kernel}, padding={layer.padding}, pool={layer.pool}). "
                    "Use a smaller kernel or pool, more padding, or fewer layers."
                )
            height, width = output_size
            field = field.apply_window(layer.kernel, layer.stride, layer.padding)
            geometries.append(Geometry(field, (row_count, column_count), output_size))
            field = field.apply_window(layer.pool, layer.pool)
        return geometries

    def resize_layer(self, layer: int, neuron_count: int) -> "Architecture":
        """Return a copy in which `layer` has `neuron_count` neurons."""
        layers = list(self.layers)
        layers[layer] = layers[layer].model_copy(update={"neurons": neuron_count})
        return self.model_copy(update={"layers": tuple(layers)})
