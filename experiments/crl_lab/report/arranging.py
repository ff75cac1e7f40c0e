"""What a user can ask of a report's comparisons: names, an order, and single-task runs to measure against."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from crl_jax.names import unknown_name
from crl_lab.errors import CrlError
from crl_lab.report.comparison import Comparison
from crl_lab.report.grouping import Paths, compare, problem_of
from crl_lab.storage.changes import in_words
from crl_lab.storage.results import Results
from crl_lab.storage.training_log import Curve


class NoSingleTaskRunError(CrlError):
    """A task has no single-task run to be measured against."""


def arranged(
    comparisons: Sequence[Comparison], labels: Mapping[str, str], order: Sequence[str]
) -> list[Comparison]:
    """Rename and order the runs. A name is a label or a method's name, and in `order` also a new name."""
    if not isinstance(labels, Mapping):
        raise CrlError('labels should map each old name to a new one, as in {"ewc": "EWC"}')
    order = [order] if isinstance(order, str) else order
    known = {name: None for one in comparisons for names in _names(one) for name in names}
    for name in [*labels, *(name for name in order if name not in labels.values())]:
        if name not in known:
            raise CrlError(unknown_name("label", name, known, "crl report, without it" * (len(known) > 20)))
    return [_arranged(comparison, labels, order) for comparison in comparisons]


def with_single_task_runs(
    comparisons: Sequence[Comparison], paths: Paths, allow_changes: bool
) -> list[Comparison]:
    """Give every comparison the single-task runs at `paths`, if they cover all its tasks. One must be."""
    alone = [run for one in compare(paths, allow_changes) for run in one.runs if len(run.order) == 1]
    covered, lacks = [], []
    for comparison in comparisons:
        try:
            covered.append(_against(comparison, alone))
        except NoSingleTaskRunError as error:
            covered.append(
                replace(comparison, notes=[*comparison.notes, f"There is no area transfer: {error}"])
            )
            lacks.append(error)
    if not any(run.single_task for comparison in covered for run in comparison.runs):
        raise lacks[0]
    return covered


def _against(comparison: Comparison, single_task_runs: Sequence[Results]) -> Comparison:
    """Give each run the curves that its area transfer needs, and note how their training differs from its."""
    runs, unlike = [], defaultdict[str, list[str]](list)
    for label, run in zip(comparison.labels, comparison.runs, strict=True):
        places = sorted({task["identity"] for task in run.record["tasks"]})
        own = {place: _baseline(run, place, single_task_runs) for place in places}
        curves = {
            place: Curve(x.steps, x.values[run.continual_measure][x.healthy, :, 0])
            for place, x in own.items()
        }
        runs.append(replace(run, single_task=curves))
        for alone in own.values():
            if differences := _differences(alone, run):
                unlike[f"{alone.location}, which has {', '.join(differences)}"].append(label)
    notes = [
        f"The area transfer of {in_words(labels)} is measured against {alone}."
        for alone, labels in unlike.items()
    ]
    return replace(comparison, runs=runs, notes=[*comparison.notes, *notes])


def _baseline(run: Results, place: int, single_task_runs: Sequence[Results]) -> Results:
    """Return its learner's single-task run of a task. Of several, that is the one with its options."""
    task, learner = run.tasks[place], run.record.get("learner")
    fitting = [
        alone
        for alone in single_task_runs
        if problem_of(alone.tasks[0]) == problem_of(task)
        and alone.record.get("learner") == learner
        and alone.tasks[0]["budget"] >= task["budget"]
        and alone.healthy.any()
    ]
    if not fitting:
        raise NoSingleTaskRunError(
            f"no single-task run of {learner} is on task {place} ({task['name']}) for {task['budget']:,} "
            f"steps or more. Train one with --set only_task={place}."
        )
    first, *others = [alone for alone in fitting if not _differences(alone, run)] or fitting
    if others:
        raise CrlError(
            f"both {first.location} and {others[0].location} are single-task runs of task {place} "
            f"({task['name']}). Give only one of them."
        )
    return first


def _differences(alone: Results, run: Results) -> list[str]:
    """List a single-task run's learner options that are not those of `run`, and any method of its own."""
    theirs, ours = (x.record["config"].get("learner", {}) for x in (alone, run))
    method = [f"the method {name}" for name in {alone.record["method"]} - {"ft", run.record["method"]}]
    return method + [f"learner.{key}={x}" for key, x in theirs.items() if ours.get(key, x) != x]


def _names(comparison: Comparison) -> list[tuple[str, ...]]:
    """Return the names by which a user can refer to each run."""
    return [
        (label, run.record["method"]) for label, run in zip(comparison.labels, comparison.runs, strict=True)
    ]


def _arranged(comparison: Comparison, labels: Mapping[str, str], order: Sequence[str]) -> Comparison:
    renamed = replace(comparison, renamed=labels)
    names = [
        (new, *old, labels.get(old[1])) for new, old in zip(renamed.labels, _names(comparison), strict=True)
    ]
    ranks = [next((order.index(name) for name in own if name in order), len(order)) for own in names]
    places = sorted(range(len(ranks)), key=ranks.__getitem__)
    return replace(renamed, runs=[comparison.runs[place] for place in places], ordered=bool(order))
