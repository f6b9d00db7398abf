import torch

from interp_core.concepts.detector import compute_preactivations, extract_detectors
from tests import builders


def test_batched_detectors_match_individual_detectors(robust_model, samples):
    x = samples[0][:20]
    other_model = builders.build_network({"neurons": 2, "kernel": 4}, {"neurons": 3, "kernel": 3})
    detectors = [
        *extract_detectors(robust_model, 1, x),
        *extract_detectors(other_model, 1, x),
        *extract_detectors(other_model, 0, x),
    ]
    geometry = other_model.architecture.compute_geometry()[1]
    preactivations = compute_preactivations(detectors, x, geometry)
    for index, detector in enumerate(detectors):
        assert torch.allclose(
            preactivations[:, index], detector.compute_preactivation(x, geometry), atol=1e-5
        )
    assert torch.allclose(
        preactivations[:, 8:11].relu(), other_model.compute_responses(1, x), atol=1e-5
    )
