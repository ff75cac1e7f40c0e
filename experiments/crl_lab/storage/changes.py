"""Comparing what two runs depended on, or one run then and now, by the entries of run.json.

What only one side has recorded is no change, since runs of format 1 have little of it.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from crl_lab.flatland.pools import SCENARIOS

Record = Mapping[str, Any]

FLAG = "--allow-changes"
EXPORT = "the export in start_from"


def find_changes(old: Record, new: Record) -> list[str]:
    """Name each piece of code or data that differs, as in "my_walk.py" or "gymnasium (1.1 and 1.3)"."""
    changes = [*_code_changes(old, new, "environment"), *_code_changes(old, new, "method")]
    changes += [name for key, name in _DIGESTS.items() if key in old and key in new and old[key] != new[key]]
    return list(dict.fromkeys(changes))


def problem_changes(old: Record, new: Record) -> list[str]:
    """Name only the changes after which two runs' returns are not of the same problem."""
    scenarios = {record.get("scenario_digests", {}).get("evaluation") for record in (old, new)} - {None}
    return [*_code_changes(old, new, "environment"), *[SCENARIOS] * (len(scenarios) > 1)]


def software_changes(old: Record, new: Record) -> list[str]:
    """Name what differs in the device and in the software that every run uses."""
    before, now = (
        {"the device": one.get("device"), "crl-jax's commit": one.get("commit"), **one.get("versions", {})}
        for one in (old, new)
    )
    return [
        f"{name} ({before[name]!s:.24} and {value!s:.24})"
        for name, value in now.items()
        if before.get(name, value) != value
    ]


def history_changes(first: Record, second: Record) -> list[str]:
    """Name the changes that the runs were resumed across, unless both did so alike."""
    histories = [
        [(entry["step"], entry["changes"]) for entry in record.get("allowed_changes", [])]
        for record in (first, second)
    ]
    if histories[0] == histories[1]:
        return []
    return [f"{name} during training" for history in histories for _, names in history for name in names]


def history_notes(record: Record, subject: str) -> list[str]:
    """Return a sentence about `subject` for each time that the run was resumed across a change."""
    return [
        f"{subject} was resumed at step {entry['step']:,} across a change in {in_words(entry['changes'])}, "
        f"with {FLAG}."
        for entry in record.get("allowed_changes", [])
    ]


def in_words(names: Iterable[str], most: int = 5) -> str:
    """List the first few distinct names, and count the rest."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + f" and {len(distinct) - most:,} more" * (len(distinct) > most)


_DIGESTS = {"start_digest": EXPORT, "scenario_digests": SCENARIOS}


def _code_changes(old: Record, new: Record, role: str) -> Iterator[str]:
    if not ("dependencies" in old and "dependencies" in new):
        return
    before, now = old["dependencies"][role], new["dependencies"][role]
    # Files are compared by their contents alone, so that they can be moved and renamed.
    shared = set(before["code"].values()) & set(now["code"].values())
    yield from dict.fromkeys(
        name for side in (now, before) for name, digest in side["code"].items() if digest not in shared
    )
    for name, version in now["packages"].items():
        if before["packages"].get(name, version) != version:
            yield f"{name} ({before['packages'][name]} and {version})"
