"""How functions tell the user what they are doing."""

import sys
from collections.abc import Callable

Say = Callable[[str], None]


def silent(text: str) -> None:
    """Discard a message."""


def notify(text: str) -> None:
    """Print a message to standard error, which leaves standard output for results."""
    print(text, file=sys.stderr)
