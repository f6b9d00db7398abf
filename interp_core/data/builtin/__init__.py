"""Public datasets that are available by name."""
