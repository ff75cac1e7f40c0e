"""Loading runs, and grouping those that can stand side by side in one table."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from crl_lab.errors import CrlError
from crl_lab.messages import notify
from crl_lab.report.comparison import Comparison
from crl_lab.report.discovery import LeaveOut, find_runs
from crl_lab.report.labels import names_learner
from crl_lab.report.pooling import pool_seeds
from crl_lab.report.progress import Track, untracked
from crl_lab.storage.changes import FLAG, in_words, problem_changes
from crl_lab.storage.loading import load_results, refuse_export
from crl_lab.storage.results import Results, all_tasks
from crl_lab.storage.run_directory import RunDirectory

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]
# These say how a learner meets its environment. Runs that differ in them are variants, and share a table.
_SHOWN_IN_LABELS = ("clip_rewards", "episodic_life", "action_masks", "merge_stacks", "keep_statistics")


def problem_of(task: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a task's description in run.json that decides what its returns mean."""
    wrappers = {key: value for key, value in task.get("wrappers", {}).items() if key != "reward_scale"}
    env = task.get("env", {}) | dict.fromkeys(_SHOWN_IN_LABELS)
    return {"env": env, "wrappers": wrappers, "actions": task.get("actions"), "stages": task.get("stages")}


def on_one_scale(runs: Sequence[Results]) -> list[Results]:
    """Let all the runs of a table normalise by the same best returns, where a task has no reference."""
    best = [np.fmax.reduce(run.returns, (0, 1)) for run in runs]
    shared = np.fmax.reduce(best) if runs else None
    return [
        replace(run, best_returns=shared, joined=tuple(replace(x, best_returns=shared) for x in run.joined))
        for run in runs
    ]


def _by_learner(runs: Sequence[Results]) -> Sequence[Results]:
    """Gather each learner's runs, where a table names the learners."""
    if not any(names_learner(run.record) for run in runs):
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
    paths: Paths, allow_changes: bool = False, leave_out: LeaveOut = warn_left_out, track: Track = untracked
) -> list[Comparison]:
    """Load run directories, or folders with run directories anywhere below them.

    What cannot be reported is passed to `leave_out`. It is an error only if no finished run remains.
    """
    runs = find_runs([paths] if isinstance(paths, str | PathLike) else paths, leave_out)
    if not runs:
        raise CrlError("there is nothing to report on; give at least one run directory")
    tables: dict[tuple[str, ...], list[_Group]] = defaultdict(list)
    problems = []
    for run in track(runs, "Reading runs"):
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
            _by_learner(on_one_scale(pool_seeds(group.finished, allow_changes))),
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
        keys = ["name", "identity", "budget", *["reference"] * record.get("normalised", False)]
        own = [problem_of(task) | {key: task.get(key) for key in keys} for task in all_tasks(record)]
        tasks = json.dumps([own, len(record["tasks"])], sort_keys=True)
    except (TypeError, AttributeError) as error:
        raise CrlError(f"{run.record} is damaged. Restore it from a copy.") from error
    return (
        record["name"],
        record["scale"],
        tasks,
        str(record.get("headline")),
        record.get("measure", "return"),
    )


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
