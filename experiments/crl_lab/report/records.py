"""The rows of the report's CSV files."""

from typing import Any

import numpy as np

from crl_jax.metrics import Averaging
from crl_lab.report.bootstrap import centres
from crl_lab.report.comparison import Comparison
from crl_lab.report.notes import run_notes
from crl_lab.report.statistics import estimate
from crl_lab.storage.results import Results

Record = dict[str, Any]


def metric_records(comparison: Comparison, averaging: Averaging) -> list[Record]:
    """Return the rows of metrics.csv: each metric's mean and intervals, for each run and reference."""
    return [
        _record(comparison, run, {"metric": name, "averaging": averaging}, values, policy)
        | _bootstrap_columns(values[run.healthy | bool(policy)])
        | {"notes": "" if policy else " ".join(run_notes(comparison.label_of(run.record), run))}
        for run, policy, metrics in _runs_and_references(comparison, averaging)
        for name, values in metrics.items()
    ]


def seed_records(comparison: Comparison, averaging: Averaging, located: bool = False) -> list[Record]:
    """Return each seed's metrics. With `located`, a column tells apart the rows that were not pooled."""
    return [
        _identity(comparison, run, policy)
        | {"seed": seed, "metric": name, "averaging": averaging, "value": values[row]}
        | {"diverged": not (policy or run.healthy[row]), "device": run.record["device"]}
        | ({"run": run.location} if located else {})
        for run, policy, metrics in _runs_and_references(comparison, averaging)
        for row, seed in enumerate(run.seeds)
        for name, values in metrics.items()
    ]


def curve_records(comparison: Comparison) -> list[Record]:
    """Return a row for every evaluation of every seed, in the metric that curves show."""
    return [
        _identity(comparison, run, "")
        | {"seed": seed, "step": step, "task": run.tasks[task]["name"], "metric": run.measure}
        | {"value": run.values[run.measure][row, column, task]}
        for run in comparison.runs
        for row, seed in enumerate(run.seeds)
        for column, step in enumerate(run.steps)
        for task in comparison.distinct_tasks
    ]


def matrix_records(comparison: Comparison) -> list[Record]:
    """Return the rows of matrix.csv: each cell of each run's train × evaluation matrix."""
    records = []
    for run in comparison.runs:
        matrix = run.matrix
        for row, task in np.ndindex(matrix.shape[1:]):
            keys = {"metric": run.measure, "train_task": row - 1, "eval_task": task}
            records.append(_record(comparison, run, keys, matrix[:, row, task]))
    return records


def _runs_and_references(
    comparison: Comparison, averaging: Averaging
) -> list[tuple[Results, str, dict[str, np.ndarray]]]:
    """Return each run's metrics with an empty label, and then each reference policy's with its label."""
    references = [(one.run, one.label, one.metrics) for one in comparison.references]
    return [(run, "", run.metrics(averaging)) for run in comparison.runs] + references


def _identity(comparison: Comparison, run: Results, policy: str) -> Record:
    method = policy or comparison.label_of(run.record)
    label = policy or comparison.naming.of(run.record)
    return {"name": run.record["name"], "scale": run.record["scale"], "method": method, "label": label}


def _record(
    comparison: Comparison, run: Results, keys: Record, values: np.ndarray, policy: str = ""
) -> Record:
    healthy, identity = run.healthy | bool(policy), _identity(comparison, run, policy)
    mean, _, half_width = map(float, estimate(values[healthy]))
    return {
        **identity,
        **keys,
        "mean": mean,
        "ci95_low": mean - half_width,
        "ci95_high": mean + half_width,
        "seeds": int(healthy.sum()),
        "diverged_seeds": int((~healthy).sum()),
        "unfinished_seeds": comparison.unfinished_seeds[identity["label"]],
        "device": run.record["device"],
        "run": run.location,
    }


def _bootstrap_columns(values: np.ndarray) -> Record:
    mean, iqm = centres(values)
    bounds = {"bootstrap_low": mean.low, "bootstrap_high": mean.high}
    return bounds | dict(zip(("iqm", "iqm_low", "iqm_high"), iqm, strict=True))
