import pytest
import torch
from torch.nn import functional

from interp_core.config import TrainingConfig
from interp_core.nn.rule_head import RuleHead
from interp_core.training.loop import fit
from interp_core.training.rule_pruning import RulePruner


def train_head(epochs, **limits):
    """Concept 4 + c indicates class c. Concepts 0 to 3 are noise."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(96) % 3
    activations = torch.rand(96, 7, generator=generator)
    activations[:, 4:] += 2 * functional.one_hot(labels)
    head = RuleHead(7, 3)
    pruner = RulePruner(head, **limits)
    fit(
        list(head.parameters()),
        lambda batch: functional.cross_entropy(head(activations[batch.rows]), labels[batch.rows]),
        sample_count=96,
        epochs=epochs,
        config=TrainingConfig(learning_rate=0.02),
        generator=generator,
        description="",
        apply_constraints=pruner.step,
    )
    pruner.prune()
    return head, pruner


def test_pruning_keeps_the_informative_terms():
    head, _ = train_head(60, max_terms=1, max_concepts=3)
    assert [(term.class_index, term.concept_index) for term in head.get_rules()] == [
        (0, 4),
        (1, 5),
        (2, 6),
    ]


@pytest.mark.parametrize("epochs", [1, 30])
def test_limits_hold_after_any_number_of_steps(epochs):
    head, _ = train_head(epochs, max_terms=2, max_concepts=2)
    assert (head.weight >= 0).all()
    assert (head.weight > 0).sum(1).max() <= 2
    assert (head.weight > 0).any(0).sum() == 2


def test_protected_concepts_outrank_more_useful_ones():
    _, pruner = train_head(30, max_terms=7, max_concepts=3, protected_count=2)
    assert pruner.get_concept_mask()[:4].tolist() == [1, 1, 0, 0]
