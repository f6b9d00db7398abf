"""Datasets as memory-mapped arrays, and the readers that build them."""
