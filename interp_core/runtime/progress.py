"""Progress bars on standard error."""

from collections.abc import Iterable, Sequence

import rich.progress
from rich.console import Console

console = Console(stderr=True)


def track_progress[T](items: Sequence[T], description: str) -> Iterable[T]:
    """Iterate over `items`, with a progress bar if standard error is a terminal."""
    if not console.is_terminal:
        return items
    return rich.progress.track(items, description, console=console, transient=True)
