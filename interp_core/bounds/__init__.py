"""Interval bound propagation (IBP) rules, one for each layer type."""
