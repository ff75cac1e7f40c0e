"""The migration from format version 3 to version 4, which adds cycles, wrappers and branches."""

from typing import Any


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of run.json, for a run that went through its tasks once."""
    config = record["config"] | {"cycles": 1}
    return {"began_in_format": 3} | record | {"format_version": 4, "config": config, "cycles": 1}
