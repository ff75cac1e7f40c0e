"""Finding runs, and grouping those that can stand side by side."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from crl_lab.config import short_key
from crl_lab.errors import CrlError
from crl_lab.results import Results, all_tasks, join_results, load_results
from crl_lab.run_directory import RunDirectory


@dataclass(frozen=True)
class Comparison:
    """Runs of one task sequence at one scale: the finished ones, if any, and the others' run.json."""

    runs: Sequence[Results]
    has_namesake: bool = False
    unfinished: dict[Path, dict[str, Any]] = field(default_factory=dict)

    @property
    def record(self) -> dict[str, Any]:
        return self.runs[0].record if self.runs else next(iter(self.unfinished.values()))

    @cached_property
    def unfinished_seeds(self) -> Counter[str]:
        """How many each method has, by its `method_label`."""
        return Counter(method_label(record) for record in self.unfinished.values() for _ in record["seeds"])

    @property
    def title(self) -> str:
        example = self.runs[0].path if self.runs else next(iter(self.unfinished))
        return (
            f"{self.record['name']}, {self.record['scale']} scale" + f", as in {example}" * self.has_namesake
        )

    @property
    def labels(self) -> list[str]:
        """Each run's method and departures from the preset, and its folder where those are not enough."""
        labels = [method_label(run.record) for run in self.runs]
        uses = Counter(labels)
        return [
            label if uses[label] == 1 else f"{label} in {run.location}"
            for label, run in zip(labels, self.runs, strict=True)
        ]

    @property
    def distinct_tasks(self) -> dict[int, str]:
        """A label for each task, by position. Repeats are left out: their evaluations are the same."""
        positions = defaultdict(list)
        tasks = self.runs[0].tasks
        for position, task in enumerate(tasks):
            positions[task["identity"]].append(str(position))
        return {
            first: f"{', '.join(found[:3] + ['...'] * (len(found) > 3))}: {tasks[first]['name']}"
            for first, found in positions.items()
        }

    @property
    def reference_run(self) -> Results:
        """The run whose reference policies stand for all: the one that played the most episodes."""
        return max(
            self.runs,
            key=lambda run: (
                bool(run.references) and len(run.seeds) * run.record["config"]["evaluation"]["episodes"]
            ),
        )

    @property
    def stage_labels(self) -> list[str]:
        """The rows of the train × evaluation matrix."""
        tasks = self.runs[0].record["tasks"]
        return ["untrained", *(f"{position}: {task['name']}" for position, task in enumerate(tasks))]


def method_label(record: dict[str, Any]) -> str:
    changes = [
        f"{short_key(key)}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in record["changes"].items()
    ]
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
    runs = [RunDirectory(folder) for folder in folders.values()]
    if all(map(_is_unfinished, runs)):
        load_results(runs[0].path)  # It says how to resume.
    groups: dict[tuple[str, ...], tuple[list[Results], dict[Path, Any]]] = defaultdict(lambda: ([], {}))
    for run in runs:
        record = run.read_record()
        # The last step is left out, because it depends on the learner's batch.
        tasks = json.dumps([task | {"last_step": None} for task in all_tasks(record)], sort_keys=True)
        finished, unfinished = groups[record["name"], record["scale"], tasks, str(record.get("headline"))]
        if _is_unfinished(run):
            unfinished[run.path] = record
        else:
            finished.append(load_results(run.path))
    titles = Counter(key[:2] for key in groups)
    return [
        Comparison(_join_seeds(finished), titles[key[:2]] > 1, unfinished)
        for key, (finished, unfinished) in groups.items()
    ]


def _is_unfinished(run: RunDirectory) -> bool:
    return not (run.summary.exists() or run.policy.exists())


def _join_seeds(runs: Sequence[Results]) -> list[Results]:
    """Join runs that differ only in their seeds, on the same software and device. No seed counts twice."""

    def setting(run: Results) -> str:
        config = run.record["config"] | {"seeds": None, "first_seed": None}
        machine = [run.record.get(key) for key in ("device", "versions", "commit")]
        return json.dumps([config, machine, run.steps.tolist()], sort_keys=True)

    groups: dict[str, list[tuple[set[int], list[Results]]]] = defaultdict(list)
    for run in runs:
        alike = groups[setting(run)]
        if all(not seeds.isdisjoint(run.seeds) for seeds, _ in alike):
            alike.append((set(), []))
        seeds, members = next(group for group in alike if group[0].isdisjoint(run.seeds))
        seeds.update(run.seeds)
        members.append(run)
    return [join_results(members) for alike in groups.values() for _, members in alike]
