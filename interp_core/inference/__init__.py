"""Predictions for single inputs, with their attributions and certificates."""
