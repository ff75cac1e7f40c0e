"""Grouping the runs that can stand side by side in one table."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from crl_lab.config.config import short_key
from crl_lab.errors import CrlError
from crl_lab.messages import notify
from crl_lab.report.discovery import LeaveOut, find_runs
from crl_lab.report.pooling import pool_seeds
from crl_lab.report.references import Reference, choose_references
from crl_lab.storage.changes import FLAG, in_words, problem_changes
from crl_lab.storage.results import Results, all_tasks, load_results, refuse_export
from crl_lab.storage.run_directory import RunDirectory

# These say how a learner meets its environment. Runs that differ in them are variants, and share a table.
_SHOWN_IN_LABELS = ("clip_rewards", "episodic_life", "action_masks", "merge_stacks", "keep_statistics")


@dataclass(frozen=True)
class Comparison:
    """The runs of one task sequence at one scale, which share a table.

    Attributes:
        runs: The finished runs, if any.
        has_namesake: Whether another comparison in the report has the same name and scale.
        unfinished: The contents of each unfinished run's run.json, by its directory.
        notes: Sentences on which runs were left out, and on how the environment differs from a namesake's.
    """

    runs: Sequence[Results]
    has_namesake: bool = False
    unfinished: dict[Path, dict[str, Any]] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def record(self) -> dict[str, Any]:
        """The contents of one run's run.json, for the facts that all the runs share."""
        return self.runs[0].record if self.runs else next(iter(self.unfinished.values()))

    def label_of(self, record: dict[str, Any]) -> str:
        """Return a run's `method_label`. If any method here is on an unusual learner, all name theirs."""
        return method_label(record, self._names_learners)

    @cached_property
    def _names_learners(self) -> bool:
        return any(map(_names_learner, [*(run.record for run in self.runs), *self.unfinished.values()]))

    @cached_property
    def unfinished_seeds(self) -> Counter[str]:
        """How many unfinished seeds each method has, by its label."""
        return Counter(self.label_of(record) for record in self.unfinished.values() for _ in record["seeds"])

    @property
    def title(self) -> str:
        """The heading of the comparison's tables and figures."""
        example = self.runs[0].path if self.runs else next(iter(self.unfinished))
        return (
            f"{self.record['name']}, {self.record['scale']} scale" + f", as in {example}" * self.has_namesake
        )

    @property
    def labels(self) -> list[str]:
        """A label for each run: its method and changed options, and its folder if those are not enough."""
        labels = [self.label_of(run.record) for run in self.runs]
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

    @cached_property
    def references(self) -> list[Reference]:
        """The rows of the reference policies."""
        return choose_references(self.runs)

    def metric_names(self) -> list[str]:
        """Return the metrics that any of the runs has, in the order of the table's columns."""
        each = sorted((list(run.metrics()) for run in self.runs), key=len, reverse=True)
        return list(dict.fromkeys(name for names in each for name in names))

    @property
    def stage_labels(self) -> list[str]:
        """The labels of the rows of the train × evaluation matrix."""
        tasks = self.runs[0].record["tasks"]
        return ["untrained", *(f"{position}: {task['name']}" for position, task in enumerate(tasks))]


def method_label(record: dict[str, Any], with_learner: bool = False) -> str:
    """Return a run's method and its changed options. The learner is named if asked, or if it is unusual."""
    changed = dict(record["changes"])
    learner = changed.pop("learner.name", record.get("learner") if with_learner else None)
    changes = [f"{short_key(key)}={x if isinstance(x, str) else json.dumps(x)}" for key, x in changed.items()]
    on = f" on {learner}" if learner and learner not in re.split("[-+]", record["method"]) else ""
    return record["method"] + on + (f" ({', '.join(changes)})" if changes else "")


def _names_learner(record: dict[str, Any]) -> bool:
    return "learner.name" in record["changes"]


def _by_learner(runs: Sequence[Results]) -> Sequence[Results]:
    """Gather each learner's runs, where a table names the learners."""
    if not any(_names_learner(run.record) for run in runs):
        return runs
    return sorted(runs, key=lambda run: run.record.get("learner") or "")


@dataclass
class _Group:
    """The runs found so far for one table. `record` stands for the environment that they ran on."""

    record: dict[str, Any]
    finished: list[Results] = field(default_factory=list)
    unfinished: dict[Path, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)


def warn_left_out(reason: str) -> None:
    """Say on standard error what a report leaves out."""
    notify(f"warning: left out of the report: {reason}")


def compare(
    paths: Iterable[str | PathLike[str]], allow_changes: bool = False, leave_out: LeaveOut = warn_left_out
) -> list[Comparison]:
    """Load run directories, or folders with run directories anywhere below them.

    What cannot be reported is passed to `leave_out`. It is an error only if no finished run remains.
    """
    runs = find_runs(paths, leave_out)
    if not runs:
        raise CrlError("there is nothing to report on; give at least one run directory")
    tables: dict[tuple[str, ...], list[_Group]] = defaultdict(list)
    problems = []
    for run in runs:
        group = None
        try:
            record = run.read_record()
            refuse_export(run)
            group = _group_for(record, tables[_table_key(run, record)], allow_changes)
            if run.summary.exists():
                group.finished.append(load_results(run.path))
            else:
                group.unfinished[run.path] = record
        except (CrlError, OSError) as error:
            problems.append(str(error))
            if group:
                group.notes.append(f"Left out: {error}")
    shown = {key: [one for one in groups if one.finished or one.unfinished] for key, groups in tables.items()}
    if not any(group.finished for groups in shown.values() for group in groups):
        _refuse_empty_report(problems, runs)
    for problem in problems:
        leave_out(problem)
    titles = Counter(key[:2] for key, groups in shown.items() for _ in groups)
    return [
        Comparison(
            _by_learner(pool_seeds(group.finished, allow_changes)),
            titles[key[:2]] > 1,
            group.unfinished,
            [*_environment_notes(group, groups), *group.notes],
        )
        for key, groups in shown.items()
        for group in groups
    ]


def _table_key(run: RunDirectory, record: dict[str, Any]) -> tuple[str, ...]:
    try:
        # The last step is left out, because it depends on the learner's batch.
        ignored = dict.fromkeys(_SHOWN_IN_LABELS)
        own = [task | {"last_step": None, "env": task.get("env", {}) | ignored} for task in all_tasks(record)]
        tasks = json.dumps(own, sort_keys=True)
    except (TypeError, AttributeError) as error:
        raise CrlError(f"{run.record} is damaged. Restore it from a copy.") from error
    return record["name"], record["scale"], tasks, str(record.get("headline"))


def _group_for(record: dict[str, Any], groups: list[_Group], allow_changes: bool) -> _Group:
    """Return the one of `groups` with the same environment, which is added if there is none."""
    for group in groups:
        changes = problem_changes(group.record, record)
        if allow_changes or not changes:
            group.changes += changes
            group.record = record | group.record  # A run of format 1 has recorded less than later ones.
            return group
    groups.append(_Group(record))
    return groups[-1]


def _environment_notes(group: _Group, namesakes: Sequence[_Group]) -> list[str]:
    if group.changes:
        return [f"These runs share a table with {FLAG}, and differ in {in_words(group.changes)}."]
    if changes := [name for other in namesakes for name in problem_changes(other.record, group.record)]:
        return [f"Other runs of these tasks have a table of their own: they differ in {in_words(changes)}."]
    return []


def _refuse_empty_report(problems: Sequence[str], runs: Sequence[RunDirectory]) -> None:
    if not problems:
        load_results(runs[0].path)  # It says how to resume.
    elif len(runs) == 1:
        raise CrlError(problems[0])
    else:
        raise CrlError("\n  ".join(["there is no finished run that can be reported:", *problems]))
