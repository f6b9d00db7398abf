"""Certificates of brightness, contrast and occlusion, against images that are really changed."""

from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance

from interp_core.attacks.base import compute_cross_entropy_loss, compute_loss_and_gradient
from interp_core.config import OcclusionConfig
from interp_core.errors import InputError
from interp_core.verification.occlusion import certify_occlusion, list_masks
from interp_core.verification.photometric import TRANSFORMS, certify_photometric_change


@pytest.mark.parametrize("kind", TRANSFORMS)
def test_no_factor_in_the_certified_range_changes_the_label(robust_model, samples, kind):
    x = samples[0][:100]
    labels = robust_model(x).argmax(1)
    change = certify_photometric_change(robust_model, x, kind=kind, max_change=0.9)
    assert change.median() > 0.2
    for fraction in np.linspace(-1, 1, 21):
        changed = TRANSFORMS[kind](x, (1 + fraction * change).float().view(-1, 1, 1, 1))
        for images in (changed, (255 * changed).round() / 255):
            assert robust_model(images).argmax(1).equal(labels)
    assert not robust_model(TRANSFORMS[kind](x, torch.tensor(0.1))).argmax(1).equal(labels)


def test_darkening_with_pillow_breaks_no_certificate(robust_model, samples):
    x = samples[0][:100]
    change = certify_photometric_change(robust_model, x, kind="brightness", max_change=0.9)
    darkened = [
        ImageEnhance.Brightness(Image.fromarray(pixels)).enhance(1 - amount)
        for pixels, amount in zip(
            (255 * x[:, 0]).round().byte().numpy(), change.tolist(), strict=True
        )
    ]
    darkened = torch.tensor(np.stack(darkened))[:, None] / 255
    assert darkened.mean() < 0.8 * x.mean()
    assert robust_model(darkened).argmax(1).equal(robust_model(x).argmax(1))


@pytest.mark.parametrize(
    ("size", "side", "masks"), [((28, 28), 5, 4), ((9, 31), 8, 3), ((20, 13), 1, 16)]
)
def test_every_square_lies_inside_a_mask(size, side, masks):
    regions = list_masks(size, OcclusionConfig(side=side, masks=masks))
    assert len(regions) <= masks**2
    for corner in product(*(range(length - side + 1) for length in size)):
        assert any(
            all(
                axis.start <= start <= axis.stop - side
                for axis, start in zip(region, corner, strict=True)
            )
            for region in regions
        )


def test_adversarial_patch_never_gets_another_guarded_label(robust_model, samples):
    config = OcclusionConfig(side=5, masks=6)
    labels = robust_model(samples[0]).argmax(1)
    is_certified = certify_occlusion(robust_model, samples[0], labels, config)
    x, labels = samples[0][is_certified], labels[is_certified]
    assert 10 < len(x) < len(is_certified)
    fooled_count = 0
    for top, left in product((5, 12, 18), repeat=2):
        patched, square = x.clone(), (..., slice(top, top + 5), slice(left, left + 5))
        for _ in range(5):
            gradient = compute_loss_and_gradient(
                lambda inputs, y: (compute_cross_entropy_loss(robust_model(inputs), y), y < 0),
                patched,
                labels,
            ).gradient
            patched[square] = (patched[square] + 0.4 * gradient[square].sign()).clamp(0, 1)
        predicted = robust_model(patched).argmax(1)
        is_fooled = predicted != labels
        fooled_count += int(is_fooled.sum())
        is_answered = certify_occlusion(
            robust_model, patched[is_fooled], predicted[is_fooled], config
        )
        assert not is_answered.any()
    assert fooled_count > 0


def test_invalid_arguments_are_refused(robust_model, samples):
    with pytest.raises(InputError, match="from 1 to 27 pixels"):
        certify_occlusion(robust_model, *samples, OcclusionConfig(side=28))
    with pytest.raises(InputError, match="max_change=2"):
        certify_photometric_change(robust_model, samples[0], kind="contrast", max_change=2)
