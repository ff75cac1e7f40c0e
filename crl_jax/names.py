"""Matching the names that users type."""

import difflib
from collections.abc import Iterable


def canonical(name: str) -> str:
    """Return the spelling of a preset, method or action: lower case, with hyphens."""
    return name.strip().lower().replace("_", "-").replace(" ", "-")


def unknown_name(kind: str, name: str, known: Iterable[str], listed_by: str = "") -> str:
    """Return the message for a name that does not exist, with the nearest one that does.

    `listed_by` is a command to name in place of a long list.
    """
    choices = list(known)
    shown = name[:80]
    nearest = difflib.get_close_matches(shown, choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    others = f"To see them all, run: {listed_by}" if listed_by else f"Choose from: {', '.join(choices)}"
    return f"unknown {kind} {shown!r}.{hint} {others}"
