"""Additive models for tables: one piecewise-linear curve per column, and a few column pairs."""
