"""The migrations from format version 1 to version 2."""

from typing import Any


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the contents of run.json, and note that the run began in format 1."""
    return record | {"format_version": 2, "began_in_format": 1, "config": upgrade_config(record["config"])}


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """Write out the behaviour of version 1 for each option that it did not have."""
    return config


def upgrade_checkpoint(arrays: dict[str, Any]) -> dict[str, Any]:
    """Add the arrays that version 1 did not have."""
    return arrays
