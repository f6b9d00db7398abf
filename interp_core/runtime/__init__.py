"""Devices, memory maps, progress bars, random seeds and text normalisation."""
