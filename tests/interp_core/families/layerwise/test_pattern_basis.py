import pytest
import torch

from interp_core.families.layerwise import losses
from tests import builders


@pytest.mark.parametrize("padding", [0, 2])
def test_basis_spans_the_centred_principal_component_scores(samples, padding):
    network = builders.build_network(
        {"neurons": 2, "stride": 2}, {"neurons": 2, "padding": padding, "kernel": 3}
    )
    x = samples[0][:20]
    geometry = network.architecture.compute_geometry()[1]
    components = losses.compute_principal_components(x, geometry.field, geometry.grid)
    basis = losses.compute_component_basis(x, geometry.field, geometry.grid, components)
    scores = losses.extract_patches(x, geometry.field, geometry.grid) @ components
    scores -= scores.mean(0)
    assert torch.allclose(basis @ (basis.T @ scores), scores, atol=1e-3)
