"""Showing how far a long report is."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.progress import track

from crl_lab.messages import notify

# It passes on the items of a list, and is told what is being done with them.
Track = Callable[[Sequence[Any], str], Iterable[Any]]
# Without a terminal, fewer items than this are done before a line would be of use.
_MANY = 100


def untracked(items: Sequence[Any], description: str) -> Iterable[Any]:
    """Show nothing."""
    return items


def with_bar(items: Sequence[Any], description: str) -> Iterable[Any]:
    """Show a bar on standard error, or in a job's log a line for each tenth of a long list."""
    if (console := Console(stderr=True)).is_terminal:
        yield from track(items, description, console=console, transient=True)
        return
    for done, item in enumerate(items):
        if len(items) >= _MANY and done % -(-len(items) // 10) == 0:
            notify(f"{done / len(items):4.0%}  {description}")
        yield item
