"""Normalisation of the names of classes, columns and concepts."""

import unicodedata


def normalise_name(name: str) -> str:
    """Apply Unicode NFC to `name`, and strip and collapse its whitespace."""
    return " ".join(unicodedata.normalize("NFC", name).split())
