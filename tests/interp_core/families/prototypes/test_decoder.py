import torch
from torch import nn

from interp_core.families.prototypes.architecture import PrototypeArchitecture
from interp_core.families.prototypes.autoencoder import Decoder


def test_upsampling_matches_bilinear_interpolation():
    architecture = PrototypeArchitecture(
        input_shape=(3, 130, 75), classes=("a",), owners=(0,), layers=(), columns=()
    )
    decoder = Decoder(architecture)
    z = torch.randn(2, decoder.hidden.in_features)
    low_resolution = decoder.output(decoder.hidden(z).relu()).sigmoid().view(2, 3, 44, 25)
    expected = nn.functional.interpolate(low_resolution, (130, 75), mode="bilinear")
    assert torch.allclose(decoder(z), expected, atol=1e-5)
