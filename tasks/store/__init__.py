"""Immutable records, on a filesystem or on S3."""
