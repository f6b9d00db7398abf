"""Object metadata, as returned by a listing."""

from datetime import datetime
from typing import NamedTuple


class ObjectInfo(NamedTuple):
    key: str
    size: int
    """In bytes."""
    modified_at: datetime
