"""Refusing to resume a run on other code or data than it began on, unless the user allows it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from crl_lab.errors import CrlError
from crl_lab.flatland.pools import SCENARIOS, scenario_folder
from crl_lab.messages import notify
from crl_lab.storage.changes import EXPORT, FLAG, find_changes, in_words
from crl_lab.storage.run_directory import RunDirectory


def blocking_changes(record: Mapping[str, Any], now: Mapping[str, Any], step: int) -> list[str]:
    """Name the changes that a run with a checkpoint at `step` must not silently go on across.

    The export matters only until the run has trained. The code matters only afterwards, so that a plugin
    which failed at once can be mended and run again.
    """
    changes = find_changes(record, now)
    if step:
        return [name for name in changes if name != EXPORT]
    return [name for name in changes if name in (EXPORT, SCENARIOS)]


def refuse_changes(directory: RunDirectory, changes: list[str]) -> None:
    """Raise a `CrlError` that names the `changes`, if there are any."""
    allow = f"To go on regardless, add {FLAG}, which the run records and its tables show."
    if changes == [SCENARIOS]:
        raise CrlError(
            f"{directory.path} began on other scenarios than those in {scenario_folder()}, so it cannot go "
            f"on. Copy that folder from where the run began, or choose another --out. {allow}"
        )
    if changes:
        raise CrlError(
            f"since {directory.path} began, there was a change in {in_words(changes)}, so it cannot go on. "
            f"Undo the change, or choose another --out. {allow}"
        )


def record_changes(directory: RunDirectory, now: Mapping[str, Any], step: int) -> None:
    """Record in a held run that it depends on `now` after `step`, and keep what it depended on before."""
    record = directory.read_record()
    now = {key: value for key, value in now.items() if not (step and key == "start_digest")}
    if step and (changes := find_changes(record, now)):
        notify(f"warning: {directory.path} goes on across a change in {in_words(changes)}.")
        entry = {
            "step": step,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "changes": changes,
            "before": {key: record[key] for key in now if key in record},
        }
        record["allowed_changes"] = [*record.get("allowed_changes", []), entry]
    directory.write_record(record | now)
