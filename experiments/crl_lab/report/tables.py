"""What the report's tables say, as plain text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crl_jax.metrics import Averaging
from crl_lab.report.comparison import Comparison, method_label
from crl_lab.report.statistics import INTERVAL, estimate, format_estimate
from crl_lab.results import Results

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
    rows = []
    notes = [interval_note(comparison.runs)]
    notes.append(
        f"Forgetting and forward transfer are {_AVERAGING[averaging]}, relative to each task's peak return."
    )
    for label, run in zip(comparison.labels, comparison.runs, strict=True):
        metrics = run.metrics(averaging)
        seeds = f"{run.healthy.sum()} of {len(run.seeds)}" if run.diverged_seeds else str(len(run.seeds))
        rows.append([label, seeds, *(format_estimate(values[run.healthy]) for values in metrics.values())])
        notes += divergence_note(label, run)
    reference_run = comparison.reference_run
    for policy, found in reference_run.reference_metrics().items():
        cells = [format_estimate(found[name]) if name in found else "n/a" for name in metrics]
        rows.append([reference_label(policy), str(len(reference_run.seeds)), *cells])
    if run.headline_metrics:
        names = ", ".join(name.replace("_", " ") for name in run.headline_metrics).capitalize()
        task = run.tasks[run.record["headline"]["task"]]["name"]
        notes.append(f"{names}: on {task}, at the end of training. Higher is better.")
    if reference_run.references:
        notes.append(f"The references played the evaluation episodes of {reference_run.location}.")
    notes += dict.fromkeys(run.record["caveat"] for run in comparison.runs if run.record.get("caveat"))
    header = ["Method", "Seeds", *(name.replace("_", " ").capitalize() for name in metrics)]
    return Table(comparison.title, header, rows, notes)


def matrix_tables(comparison: Comparison) -> list[Table]:
    """Each run's train × evaluation matrix."""
    columns = comparison.distinct_tasks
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


def metric_records(comparison: Comparison, averaging: Averaging) -> list[dict[str, Any]]:
    """The rows of metrics.csv."""
    return [
        _record(run, {"metric": name, "averaging": averaging}, values)
        for run in comparison.runs
        for name, values in run.metrics(averaging).items()
    ] + [
        _record(comparison.reference_run, {"metric": name, "averaging": averaging}, values, policy)
        for policy, metrics in comparison.reference_run.reference_metrics().items()
        for name, values in metrics.items()
    ]


def matrix_records(comparison: Comparison) -> list[dict[str, Any]]:
    """The rows of matrix.csv."""
    records = []
    for run in comparison.runs:
        matrix = run.matrix
        for row, task in np.ndindex(matrix.shape[1:]):
            keys = {"metric": run.measure, "train_task": row - 1, "eval_task": task}
            records.append(_record(run, keys, matrix[:, row, task]))
    return records


def _record(run: Results, keys: dict[str, Any], values: np.ndarray, policy: str = "") -> dict[str, Any]:
    healthy = run.healthy | bool(policy)
    mean, _, half_width = map(float, estimate(values[healthy]))
    return {
        "name": run.record["name"],
        "scale": run.record["scale"],
        "method": reference_label(policy) if policy else method_label(run.record),
        **keys,
        "mean": mean,
        "ci95_low": mean - half_width,
        "ci95_high": mean + half_width,
        "seeds": int(healthy.sum()),
        "diverged_seeds": int((~healthy).sum()),
        "device": run.record["device"],
        "run": run.location,
    }
