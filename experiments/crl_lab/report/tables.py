"""What the report's tables say, as plain text."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from crl_jax.metrics import Averaging
from crl_lab.report.comparison import Comparison
from crl_lab.report.notes import comparison_notes, run_notes
from crl_lab.report.references import reference_label
from crl_lab.report.statistics import INTERVAL, format_estimate
from crl_lab.storage.changes import in_words
from crl_lab.storage.results import Results

SAMPLED_NOTE = (
    "The sampled return is the continual return with actions drawn from the policy, and not greedy."
)
_OF_CURVES = {
    "normalised_training_return": "The training return is the mean score of the episodes played in training.",
    "training_return": "The training return is the mean over all steps of the episodes played in training.",
    "peak_forgetting": "Peak forgetting is the mean over earlier tasks of the best evaluation less the last.",
    "area_transfer": "Area transfer compares each task's learning curve with that of single-task runs.",
}
_BEST = "the best evaluation in these runs"
_UNITS = {"return": "relative to each task's peak return", "completion": "in completion"}
_AVERAGING = {
    "pairs": "means over all pairs of tasks",
    "tasks": "means of per-task means (AACL's Eq. 8 and 9)",
}


class Table(NamedTuple):
    """A table as plain text. Its first column is a label, and the others are numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def metrics_table(comparison: Comparison, averaging: Averaging = "pairs") -> Table:
    """Return the main table, with a row for each run and reference policy and a column for each metric."""
    table = (
        _finished_metrics(comparison, averaging)
        if comparison.runs
        else Table(comparison.title, ["Method", "Seeds", "State"], [])
    )
    table = table._replace(notes=[*table.notes, *comparison.naming.shared_note, *comparison.notes])
    if not comparison.unfinished:
        return table
    marks = ["unfinished"] * (len(table.header) - 2)
    rows = [[label, str(seeds), *marks] for label, seeds in comparison.unfinished_seeds.items()]
    note = f"Unfinished, and in no value or figure: {in_words(map(str, comparison.unfinished))}."
    return table._replace(rows=[*table.rows, *rows], notes=[*table.notes, note])


def curve_table(comparison: Comparison) -> Table:
    """Return the table of the metrics that come from whole curves, and not only from the tasks' ends."""
    names = [name for name in comparison.metric_names() if name in _OF_CURVES]
    rows = [
        _row(label, run, names, "pairs")
        for label, run in zip(comparison.labels, comparison.runs, strict=True)
    ]
    notes = [
        interval_note(comparison.runs),
        *(_OF_CURVES[name] for name in names),
        *comparison.naming.shared_note,
    ]
    return Table(
        f"Learning curves on {comparison.title}", ["Method", "Seeds", *map(heading, names)], rows, notes
    )


def game_table(comparison: Comparison) -> Table:
    """Return each task's raw final return, beside the two returns that normalise it."""
    tasks, first = comparison.distinct_tasks, comparison.runs[0]
    rows = [
        [label, *(format_estimate(run.returns[run.healthy, -1, task]) for task in tasks)]
        for label, run in zip(comparison.labels, comparison.runs, strict=True)
    ]
    rows += [
        [f"{one.label}: score 0", *(format_estimate(one.values["return"][:, task]) for task in tasks)]
        for one in comparison.references
        if one.policy == "random"
    ]
    rows.append(["reference: score 1", *(f"{first.reference_returns[task]:z.3f}" for task in tasks)])
    notes = [interval_note(comparison.runs), _scale_note(comparison), *comparison.naming.shared_note]
    return Table(f"Raw final returns on {comparison.title}", ["Method", *tasks.values()], rows, notes)


def summary_tables(comparison: Comparison, averaging: Averaging = "pairs") -> list[Table]:
    """Return the tables that sum up a comparison, with the main one last."""
    games = [game_table(comparison)] if comparison.runs and comparison.runs[0].normalised else []
    return [
        *games,
        *([curve_table(comparison)] if comparison.runs else []),
        metrics_table(comparison, averaging),
    ]


def _row(label: str, run: Results, names: Sequence[str], averaging: Averaging) -> list[str]:
    metrics = run.metrics(averaging)
    cells = [format_estimate(metrics[name][run.healthy]) if name in metrics else "" for name in names]
    return [label, seed_count(run), *cells]


def _scale_note(comparison: Comparison) -> str:
    first, sources = comparison.runs[0], defaultdict(list)
    for place in comparison.distinct_tasks:
        task = first.tasks[place]
        source = task.get("reference", {}).get("source", _BEST)
        sources[source].append(f"{first.reference_returns[place]:.4g} on {task['name']}")
    listing = "; ".join(f"{in_words(values, 10)} ({source})" for source, values in sources.items())
    advice = " To fix a task's reference, give it a reference_return." * (_BEST in sources)
    return f"A score is 0 for random play, and 1 for a return of {listing}.{advice}"


def _finished_metrics(comparison: Comparison, averaging: Averaging) -> Table:
    rows, normalised = [], comparison.runs[0].normalised
    unit = "in normalised scores" if normalised else _UNITS[comparison.runs[0].continual_measure]
    notes = [interval_note(comparison.runs), *([_scale_note(comparison)] if normalised else [])]
    notes.append(f"Forgetting and forward transfer are {_AVERAGING[averaging]}, {unit}.")
    names = main_metrics(comparison)
    for label, run in zip(comparison.labels, comparison.runs, strict=True):
        rows.append(_row(label, run, names, averaging))
        notes += [*divergence_note(label, run), *run_notes(label, run)]
    hosts = defaultdict(list)
    for reference in comparison.references:
        found = reference.metrics
        cells = [format_estimate(found[name]) if name in found else "n/a" for name in names]
        rows.append([reference.label, str(len(reference.run.seeds)), *cells])
        hosts[reference.run.location].append(reference.label)
    if run.headline_metrics:
        headlines = heading(", ".join(run.headline_metrics))
        task = run.tasks[run.record["headline"]["task"]]["name"]
        notes.append(f"{headlines}: on {task}, at the end of training. Higher is better.")
    if any(name.endswith("sampled_return") for name in names):
        notes.append(SAMPLED_NOTE)
    for location, labels in hosts.items():
        who = ", ".join(labels) if len(hosts) > 1 else "The references"
        notes.append(f"{who} played the evaluation episodes of {location}.")
    notes += comparison_notes(comparison.labels, comparison.runs)
    notes += dict.fromkeys(run.record["caveat"] for run in comparison.runs if run.record.get("caveat"))
    return Table(comparison.title, ["Method", "Seeds", *map(heading, names)], rows, notes)


def main_metrics(comparison: Comparison) -> list[str]:
    """Return the metrics of the main table."""
    return [name for name in comparison.metric_names() if name not in _OF_CURVES]


def heading(metric: str) -> str:
    """Return a metric's name as the heading of a column."""
    return metric.replace("_", " ").capitalize()


def seed_count(run: Results) -> str:
    """Return a run's number of seeds as text, such as "3", or "2 of 3" if one diverged."""
    return f"{run.healthy.sum()} of {len(run.seeds)}" if run.diverged_seeds else str(len(run.seeds))


def matrix_tables(comparison: Comparison) -> list[Table]:
    """Return each run's train × evaluation matrix as a table."""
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
            [
                interval_note([run]),
                *divergence_note(label, run),
                *run_notes(label, run),
                *comparison.naming.shared_note,
            ],
        )
        for label, run in zip(comparison.labels, comparison.runs, strict=True)
    ]


def interval_note(runs: Sequence[Results]) -> str:
    """Return the sentence that says what a table's ± means, or why it has none."""
    if all(run.healthy.sum() < 2 for run in runs):
        return "An interval needs at least two seeds."
    return f"Values are {INTERVAL}."


def divergence_note(label: str, run: Results) -> list[str]:
    """Return a note that names the seeds that diverged, or no note if none did."""
    seeds = ", ".join(map(str, run.diverged_seeds))
    return [f"{label} diverged on seed {seeds}; its values cover only the other seeds."] if seeds else []
