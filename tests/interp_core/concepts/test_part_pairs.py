import numpy as np

from interp_core.concepts.pairs import sample_part_pairs


def test_a_part_that_never_ranks_first_is_paired_with_images_that_lack_it():
    activations = np.array([[1, 0.8], [1, 0.9], [1, 0.3], [1, 0], [0, 0]], np.float32)
    pairs = sample_part_pairs(activations, 1, [1], np.zeros(5, int), 9, np.random.default_rng(0))
    assert {present.image_index for present, _ in pairs} == {0, 1}
    assert {absent.image_index for _, absent in pairs} == {3, 4}
