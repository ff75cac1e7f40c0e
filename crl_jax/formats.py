"""Bringing what an earlier release stored up to the present format."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Content = TypeVar("Content")


class FormatError(ValueError):
    """The format version is not one that this release reads. The message follows the name of the file."""


def migrate(content: Content, version: Any, steps: Sequence[Callable[[Content], Content]]) -> Content:
    """Apply the migrations that lead from `version` to the present format.

    Args:
        content: What was read from a file.
        version: The format version that the file states. The first is 1.
        steps: One migration for each earlier version, in order. The first leads from version 1 to 2.
    """
    check_version(version, len(steps) + 1)
    for step in steps[version - 1 :]:
        content = step(content)
    return content


def check_version(version: Any, newest: int) -> None:
    """Refuse a format version that no release up to the one that writes `newest` has used."""
    if type(version) is not int or version < 1:
        raise FormatError(
            f"has format version {version!r:.40}, which no release wrote. Restore it from a copy."
        )
    if version > newest:
        raise FormatError(
            f"has format version {version}, and this crl-jax reads versions up to {newest}. "
            "Upgrade crl-jax to open it."
        )
