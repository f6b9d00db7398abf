import pytest
import torch
from torch.nn import functional

from interp_core.evaluation.corruption_metrics import SEVERITIES
from interp_core.evaluation.corruptions import CORRUPTIONS
from interp_core.runtime.seeding import create_generator


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize(
    "kind", [kind for kind in CORRUPTIONS if kind not in ("brightness", "contrast")]
)
def test_distortion_grows_with_severity(kind, channel_count):
    coarse = torch.rand(2, channel_count, 5, 7, generator=create_generator(0))
    x = functional.interpolate(coarse, (60, 84), mode="bilinear")
    corrupted = [
        CORRUPTIONS[kind](x, severity, create_generator(0)) for severity in SEVERITIES[kind]
    ]
    assert all(y.shape == x.shape and 0 <= y.min() <= y.max() <= 1 for y in corrupted)
    weak, medium, strong = (float((y - x).abs().mean()) for y in corrupted)
    assert 0 < weak < medium < strong


def test_rotation_keeps_distances_in_a_wide_image():
    x = torch.zeros(1, 1, 21, 41)
    x[0, 0, 10, 26] = 1
    rotated = CORRUPTIONS["rotation"](x, 90, create_generator(0))
    assert rotated[0, 0, [4, 16], 20].max() == pytest.approx(1, abs=1e-4)
