"""The training loop, its optimisers, data loading and checkpoints."""
