"""Layers and tensor operations that several model families use."""
