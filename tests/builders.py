"""Small configs, data and networks."""

import gzip
from pathlib import Path

import numpy as np

from interp_core.config import LayerShape
from interp_core.config_file import load_config

TINY = str(Path(__file__).with_name("tiny.yaml"))
TINY_PROTOTYPES = str(Path(__file__).with_name("tiny-prototypes.yaml"))


def build_config(*changes):
    return load_config(TINY, changes)


def build_prototype_config(*changes):
    return load_config(TINY_PROTOTYPES, changes)


def write_idx(directory, train, test, *, zipped=False):
    directory.mkdir(parents=True, exist_ok=True)
    for name, split in (("train", train), ("t10k", test)):
        for kind, array in (("images-idx3", split.values[:, 0]), ("labels-idx1", split.labels)):
            content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            content += array.astype(np.uint8).tobytes()
            path = directory / f"{name}-{kind}-ubyte{'.gz' * zipped}"
            path.write_bytes(gzip.compress(content) if zipped else content)
    return directory


def build_network(*layers, seed=0, input_shape=(1, 28, 28), classes=10):
    """Random weights. Each layer is the keywords of a LayerShape."""
    from interp_core.families.layerwise.architecture import Architecture
    from interp_core.families.layerwise.surgery import create_random_network
    from interp_core.runtime.seeding import create_generator

    architecture = Architecture(
        input_shape=input_shape,
        classes=tuple(map(str, range(classes))),
        layers=tuple(LayerShape(**layer) for layer in layers),
    )
    return create_random_network(architecture, create_generator(seed))
