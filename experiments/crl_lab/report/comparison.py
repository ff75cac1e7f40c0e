"""Finding runs, and grouping those that can stand side by side. Runs are never pooled."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from crl_lab.errors import CrlError
from crl_lab.results import Results, load_results


@dataclass(frozen=True)
class Comparison:
    """Runs of one task sequence at one scale."""

    runs: Sequence[Results]

    @property
    def title(self) -> str:
        record = self.runs[0].record
        return f"{record['name']}, {record['scale']} scale"

    @property
    def labels(self) -> list[str]:
        """Each run's method and departures from the preset, and its folder where those are not enough."""
        labels = [method_label(run.record) for run in self.runs]
        uses = Counter(labels)
        return [
            label if uses[label] == 1 else f"{label} in {run.path}"
            for label, run in zip(labels, self.runs, strict=True)
        ]

    @property
    def distinct_tasks(self) -> dict[int, str]:
        """A label for each task, by position. Repeats are left out: their evaluations are the same."""
        positions = defaultdict(list)
        tasks = self.runs[0].record["tasks"]
        for position, task in enumerate(tasks):
            positions[task["identity"]].append(str(position))
        return {
            first: f"{', '.join(found[:3] + ['...'] * (len(found) > 3))}: {tasks[first]['name']}"
            for first, found in positions.items()
        }

    @property
    def stage_labels(self) -> list[str]:
        """The rows of the train × evaluation matrix."""
        tasks = self.runs[0].record["tasks"]
        return ["untrained", *(f"{position}: {task['name']}" for position, task in enumerate(tasks))]


def method_label(record: dict[str, Any]) -> str:
    changes = []
    for key, value in record["changes"].items():
        short_key = key.removeprefix("learner.").removeprefix("method.")
        changes.append(f"{short_key}={value if isinstance(value, str) else json.dumps(value)}")
    return record["method"] + (f" ({', '.join(changes)})" if changes else "")


def compare(paths: Iterable[str | PathLike[str]]) -> list[Comparison]:
    """Load run directories, or folders with run directories anywhere below them."""
    folders: dict[Path, Path] = {}
    for path in map(Path, paths):
        below = (
            [] if (path / "run.json").exists() else sorted(found.parent for found in path.rglob("run.json"))
        )
        folders |= {folder.resolve(): folder for folder in below or [path]}
    if not folders:
        raise CrlError("there is nothing to report on; give at least one run directory")
    groups = defaultdict(list)
    for run in map(load_results, folders.values()):
        tasks = [
            (task["name"], *task["actions"], task["identity"], task["budget"]) for task in run.record["tasks"]
        ]
        groups[run.record["name"], run.record["scale"], *tasks].append(run)
    return [Comparison(runs) for runs in groups.values()]
