"""Concept detectors that are independent of their source network, and agreement metrics."""
