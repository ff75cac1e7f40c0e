"""The format version, and the chain of migrations for each kind of thing that a run stores.

Migrations work in memory, so opening an old run never changes it. A new version adds one step to every chain.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from crl_jax.formats import FormatError, check_version, migrate
from crl_lab.config import format_1, format_2, format_3, format_4
from crl_lab.errors import CrlError

FORMAT_VERSION = 5

Kind = Literal["record", "config", "checkpoint", "export"]
_CHAINS: dict[Kind, Sequence[Callable[[dict[str, Any]], dict[str, Any]]]] = {
    "record": [
        format_1.upgrade_record,
        format_2.upgrade_record,
        format_3.upgrade_record,
        format_4.upgrade_record,
    ],
    "config": [format_1.upgrade_config, format_2.upgrade_config, dict, format_4.upgrade_config],
    "checkpoint": [format_1.upgrade_checkpoint, format_2.upgrade_checkpoint, dict, dict],
    "export": [dict, format_2.upgrade_export, dict, dict],
}


def check_format(version: Any, path: Path) -> None:
    """Refuse the file at `path` if this release cannot read its format `version`."""
    try:
        check_version(version, FORMAT_VERSION)
    except FormatError as error:
        raise CrlError(f"{path} {error}") from None


def upgrade(kind: Kind, content: dict[str, Any], version: Any, path: Path) -> dict[str, Any]:
    """Return `content`, which was read from `path` in format `version`, as the present format has it."""
    check_format(version, path)
    return migrate(content, version, _CHAINS[kind])
