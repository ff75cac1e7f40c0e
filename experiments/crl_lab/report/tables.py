"""What the report's tables say, as plain text."""

from collections.abc import Sequence
from typing import NamedTuple

from crl_jax.metrics import Averaging
from crl_lab.report.comparison import Comparison
from crl_lab.report.statistics import INTERVAL, format_estimate
from crl_lab.results import Results

_MOST_NAMED = 5
_AVERAGING = {
    "pairs": "means over all pairs of tasks",
    "tasks": "means of per-task means (AACL's Eq. 8 and 9)",
}


class Table(NamedTuple):
    """The first column is a label, and the others are numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def metrics_table(comparison: Comparison, averaging: Averaging = "pairs") -> Table:
    table = (
        _finished_metrics(comparison, averaging)
        if comparison.runs
        else Table(comparison.title, ["Method", "Seeds", "State"], [])
    )
    if not comparison.unfinished:
        return table
    marks = ["unfinished"] * (len(table.header) - 2)
    rows = [[label, str(seeds), *marks] for label, seeds in comparison.unfinished_seeds.items()]
    paths = [str(path) for path in comparison.unfinished]
    named = ", ".join(paths[:_MOST_NAMED]) + f" and {len(paths) - _MOST_NAMED:,} more" * (
        len(paths) > _MOST_NAMED
    )
    note = f"Unfinished, and in no value or figure: {named}."
    return table._replace(rows=[*table.rows, *rows], notes=[*table.notes, note])


def _finished_metrics(comparison: Comparison, averaging: Averaging) -> Table:
    rows = []
    notes = [interval_note(comparison.runs)]
    notes.append(
        f"Forgetting and forward transfer are {_AVERAGING[averaging]}, relative to each task's peak return."
    )
    for label, run in zip(comparison.labels, comparison.runs, strict=True):
        metrics = run.metrics(averaging)
        cells = [format_estimate(values[run.healthy]) for values in metrics.values()]
        rows.append([label, seed_count(run), *cells])
        notes += divergence_note(label, run)
    reference_run = comparison.reference_run
    for policy, found in reference_run.reference_metrics().items():
        cells = [format_estimate(found[name]) if name in found else "n/a" for name in metrics]
        rows.append([reference_label(policy), str(len(reference_run.seeds)), *cells])
    if run.headline_metrics:
        names = heading(", ".join(run.headline_metrics))
        task = run.tasks[run.record["headline"]["task"]]["name"]
        notes.append(f"{names}: on {task}, at the end of training. Higher is better.")
    if reference_run.references:
        notes.append(f"The references played the evaluation episodes of {reference_run.location}.")
    notes += dict.fromkeys(run.record["caveat"] for run in comparison.runs if run.record.get("caveat"))
    return Table(comparison.title, ["Method", "Seeds", *map(heading, metrics)], rows, notes)


def heading(metric: str) -> str:
    return metric.replace("_", " ").capitalize()


def seed_count(run: Results) -> str:
    return f"{run.healthy.sum()} of {len(run.seeds)}" if run.diverged_seeds else str(len(run.seeds))


def matrix_tables(comparison: Comparison) -> list[Table]:
    """Each run's train × evaluation matrix."""
    columns = comparison.distinct_tasks if comparison.runs else {}
    return [
        Table(
            f"{label} on {comparison.title}: {run.measure} on each task",
            ["After training on", *columns.values()],
            [
                [stage, *(format_estimate(run.matrix[run.healthy, row, task]) for task in columns)]
                for row, stage in enumerate(comparison.stage_labels)
            ]
            + [
                [
                    reference_label(policy),
                    *(format_estimate(values[run.measure][:, task]) for task in columns),
                ]
                for policy, values in run.references.items()
            ],
            [interval_note([run]), *divergence_note(label, run)],
        )
        for label, run in zip(comparison.labels, comparison.runs, strict=True)
    ]


def reference_label(policy: str) -> str:
    return f"{policy} (reference)"


def interval_note(runs: Sequence[Results]) -> str:
    if all(run.healthy.sum() < 2 for run in runs):
        return "An interval needs at least two seeds."
    return f"Values are {INTERVAL}."


def divergence_note(label: str, run: Results) -> list[str]:
    seeds = ", ".join(map(str, run.diverged_seeds))
    return [f"{label} diverged on seed {seeds}; its values cover only the other seeds."] if seeds else []
