import pytest
import torch

from interp_core.config import BackboneConfig
from interp_core.errors import InputError
from interp_core.nn.backbone import Backbone
from interp_core.nn.patch_backbone import PatchBackbone, use_feature_lookup


@pytest.mark.parametrize(
    ("name", "stride", "grid"),
    [
        ("vit_small_patch14_reg4_dinov2.lvd142m", 32, (7, 9)),
        ("resnet18.a1_in1k", 32, (3, 4)),
        ("resnet18.a1_in1k", 16, (6, 8)),
        ("inception_v3", 16, (4, 6)),
    ],
)
def test_grid_is_measured(name, stride, grid):
    backbone = PatchBackbone(BackboneConfig(name=name, stride=stride, zoom=2), (48, 64))
    assert backbone.grid == grid
    assert backbone(torch.rand(2, 1, 48, 64)).shape == (
        2,
        1 + grid[0] * grid[1],
        backbone.feature_count,
    )


def test_dense_backbone_fills_the_grid_of_its_stride():
    backbone = Backbone(BackboneConfig(name="inception_v3", zoom=2))
    assert backbone(torch.rand(1, 3, 48, 64)).shape[2:] == (6, 8)


def test_lookup_serves_known_images_but_never_a_gradient():
    backbone = PatchBackbone(BackboneConfig(name="resnet18", zoom=2), (32, 32))
    x = torch.rand(2, 3, 32, 32)
    computed = backbone(x)
    with use_feature_lookup(lambda image: -computed[0] if image.equal(x[0]) else None):
        assert backbone(x[:1]).equal(-computed[:1])
        assert torch.allclose(backbone(x), torch.stack([-computed[0], computed[1]]), atol=1e-4)
        assert backbone(x[:1].clone().requires_grad_()).requires_grad


def test_unknown_model_is_named():
    with pytest.raises(InputError, match="no-such-net"):
        PatchBackbone(BackboneConfig(name="no-such-net"), (32, 32))
