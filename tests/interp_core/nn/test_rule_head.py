from itertools import product

import pytest
import torch

from interp_core.nn.regions import RegionPool
from interp_core.nn.rule_head import RuleHead, RuleTerm


def create_head(generator):
    head = RuleHead(3, 4, ("left", "right"))
    with torch.no_grad():
        head.weight.copy_(torch.randn(4, 6, generator=generator).relu())
        head.bias.copy_(torch.randn(4, generator=generator))
    return head


def test_terms_and_bias_sum_to_the_logit():
    generator = torch.Generator().manual_seed(0)
    head, activations = create_head(generator), torch.rand(4, 3, 1, 2, generator=generator)
    terms = head.compute_terms(activations, torch.arange(4))
    torch.testing.assert_close(terms.sum((1, 2)) + head.bias, head(activations).diagonal())


@pytest.mark.parametrize("seed", range(3))
def test_margin_bounds_equal_the_minimum_over_all_corners(seed):
    generator = torch.Generator().manual_seed(seed)
    head = create_head(generator)
    lower, width = torch.rand(2, 1, 6, generator=generator)
    logits = head(lower + width * torch.tensor(list(product((0, 1), repeat=6))))
    for label in range(4):
        bounds = head.compute_margin_bounds(lower, lower + width, torch.tensor([label]))
        torch.testing.assert_close(bounds[0], (logits[:, [label]] - logits).amin(0))


def test_rules_list_positive_terms_by_class_and_weight():
    head = RuleHead(2, 2, ("left", "right"))
    with torch.no_grad():
        head.weight.copy_(torch.tensor([[0, 1, 2, 0], [0, 0, 0, 0.5]]))
    assert head.get_rules() == [
        RuleTerm(0, 1, 0, "left", 2),
        RuleTerm(0, 0, 1, "right", 1),
        RuleTerm(1, 1, 1, "right", 0.5),
    ]


@pytest.mark.parametrize(
    ("grid", "position", "expected"),
    [
        ((10, 10), (9, 0), ["bottom left"]),
        ((10, 10), (0, 5), ["top"]),
        ((10, 10), (5, 3), ["left", "centre"]),
        ((2, 7), (1, 6), ["right"]),
        ((2, 2), (1, 1), ["anywhere"]),
    ],
)
def test_region_names_match_the_position(grid, position, expected):
    pool, maps = RegionPool(grid), torch.zeros(1, 1, *grid)
    maps[0, 0][position] = 1
    assert [pool.names[index] for index in pool(maps).flatten().nonzero()] == expected


@pytest.mark.parametrize("side", range(1, 14))
def test_regions_cover_the_grid_and_match_their_slices(side):
    pool, maps = RegionPool((side, 5)), torch.rand(side, 5)
    is_covered = torch.zeros(side, 5, dtype=torch.bool)
    for index, maximum in enumerate(pool(maps[None, None]).flatten()):
        is_covered[pool.get_slices(index)] = True
        assert maps[pool.get_slices(index)].max() == maximum
    assert is_covered.all()
