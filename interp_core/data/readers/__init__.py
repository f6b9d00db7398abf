"""Readers that convert users' files into samples, one for each format or layout."""
