import torch

from interp_core.concepts.drift import Responses, find_drift


class FirstFeatureResponses(Responses):
    firing_fraction = 0.2

    def __init__(self, inputs):
        self.inputs, self.strengths = inputs, inputs[:, :1]

    def describe_inputs(self, concept, rows):
        return self.inputs[rows]

    def locate_peak(self, concept, row):
        return None


def test_only_unfamiliar_inputs_that_fire_the_concept_are_drift():
    for seed in range(20):
        inputs = torch.randn(600, 8, generator=torch.Generator().manual_seed(seed))
        old, new = FirstFeatureResponses(inputs[:500]), inputs[500:]
        assert find_drift(old, FirstFeatureResponses(new), 0) is None
        new[:15, 0], new[:15, 1] = -3, 9
        assert find_drift(old, FirstFeatureResponses(new), 0) is None
        new[:15, 0] = 2
        assert set(find_drift(old, FirstFeatureResponses(new), 0).novel_rows) >= set(range(15))
