"""What a table's rows and a figure's lines are called."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from crl_lab.config.config import short_key

Record = dict[str, Any]
_LEARNER = "learner.name"


def method_label(record: Record, with_learner: bool = False) -> str:
    """Return a run's method and all its changed options. The learner is named if asked, or if unusual."""
    changed = dict(record["changes"])
    learner = changed.pop(_LEARNER, record.get("learner") if with_learner else None)
    return _label(record["method"], learner, changed)


def names_learner(record: Record) -> bool:
    """Whether a run's method is on another learner than its usual one."""
    return _LEARNER in record["changes"]


@dataclass(frozen=True)
class Labels:
    """Short labels for the runs of one table, which name only what differs between them.

    Attributes:
        records: The contents of each run's run.json.
        renamed: New names, by the label or the method that they replace.
    """

    records: Sequence[Record]
    renamed: Mapping[str, str] = field(default_factory=dict)

    def of(self, record: Record) -> str:
        """Return a run's label, with any new name."""
        label, method = self.unrenamed(record), record["method"]
        return self.renamed.get(label, self.renamed.get(method, method) + label.removeprefix(method))

    def unrenamed(self, record: Record) -> str:
        """Return a run's method, with its learner and those of its options in which the runs differ."""
        learner = record.get("learner") if self._learners_differ else None
        return _label(record["method"], learner, self.options_of(record))

    def options_of(self, record: Record) -> dict[str, Any]:
        """Return a run's value of each option in which the runs differ, by its dotted key."""
        values = {key: _value(record, key) for key in self._varied}
        return {key: value for key, value in values.items() if value is not None}

    @cached_property
    def shared_note(self) -> list[str]:
        """A note with what the labels leave out because it is the same in all the runs, if there is any."""
        shared = {
            key: x
            for record in self.records
            for key, x in record["changes"].items()
            if key not in self._varied and not key.startswith("branch.")
        }
        if self._learners_differ:
            shared.pop(_LEARNER, None)
        listing = ", ".join(_assignments({key.removesuffix(".name"): x for key, x in shared.items()}))
        return [f"Wherever they apply, the runs have {listing}."] if shared else []

    @cached_property
    def _learners_differ(self) -> bool:
        learners = {record.get("learner") for record in self.records}
        return len(learners) > 1 and any(map(names_learner, self.records))

    @cached_property
    def _varied(self) -> list[str]:
        def differs(key: str) -> bool:
            if key.startswith("branch."):  # A table's notes say which runs are branches.
                return len({json.dumps(_value(x, key)) for x in self.records if x.get("branch")}) > 1
            # A method or a learner that lacks an option does not differ in it.
            own = key.startswith(("method.", "learner."))
            each = [((x["method"], x.get("learner")) if own else None, _value(x, key)) for x in self.records]
            having = {kind for kind, value in each if value is not None}
            return len({json.dumps(value) for kind, value in each if kind in having}) > 1

        keys = dict.fromkeys(key for record in self.records for key in record["changes"] if key != _LEARNER)
        return list(filter(differs, keys))


def told_apart(labels: Sequence[str], locations: Sequence[str]) -> list[str]:
    """Add its run's location to each label that several runs have."""
    uses = Counter(labels)
    return [x if uses[x] == 1 else f"{x} in {where}" for x, where in zip(labels, locations, strict=True)]


def _value(record: Record, key: str) -> Any:
    """Return a run's value of an option, which may be its default, or None if it has no simple one."""
    if key in record["changes"] or key.endswith("tasks"):
        return record["changes"].get(key)
    value: Any = record["config"]
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _assignments(options: Mapping[str, Any]) -> list[str]:
    # A grid that a script made can hold values such as 0.30000000000000004.
    values = (float(f"{x:.12g}") if isinstance(x, float) else x for x in options.values())
    return [
        f"{short_key(key)}={x if isinstance(x, str) else json.dumps(x)}"
        for key, x in zip(options, values, strict=True)
    ]


def _label(method: str, learner: str | None, options: Mapping[str, Any]) -> str:
    on = f" on {learner}" if learner and learner not in re.split("[-+]", method) else ""
    return method + on + (f" ({', '.join(_assignments(options))})" if options else "")
