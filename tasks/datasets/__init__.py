"""Datasets in the store, and the sources that they are read from."""
