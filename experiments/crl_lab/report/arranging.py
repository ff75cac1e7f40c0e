"""What a user can ask of a report's comparisons: names, an order, and single-task runs to measure against."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from crl_jax.names import unknown_name
from crl_lab.errors import CrlError
from crl_lab.report.comparison import Comparison
from crl_lab.report.grouping import Paths, compare, problem_of
from crl_lab.storage.results import Results
from crl_lab.storage.training_log import Curve


class NoSingleTaskRunError(CrlError):
    """A task has no single-task run to be measured against."""


def arranged(
    comparisons: Sequence[Comparison], labels: Mapping[str, str], order: Sequence[str]
) -> list[Comparison]:
    """Rename and order the runs. A name is a label or a method's name, and in `order` also a new name."""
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
            covered.append(replace(comparison, runs=[against(run, alone) for run in comparison.runs]))
        except NoSingleTaskRunError as error:
            covered.append(
                replace(comparison, notes=[*comparison.notes, f"There is no area transfer: {error}"])
            )
            lacks.append(error)
    if not any(run.single_task for comparison in covered for run in comparison.runs):
        raise lacks[0]
    return covered


def against(run: Results, single_task_runs: Sequence[Results]) -> Results:
    """Return `run` with the curves that its area transfer needs, from its learner's single-task runs."""
    curves = {}
    for place in sorted({task["identity"] for task in run.record["tasks"]}):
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
        if len(fitting) > 1:
            raise CrlError(
                f"both {fitting[0].location} and {fitting[1].location} are single-task runs of task {place} "
                f"({task['name']}). Give only one of them."
            )
        curves[place] = Curve(fitting[0].steps, fitting[0].returns[fitting[0].healthy, :, 0])
    return replace(run, single_task=curves)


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
