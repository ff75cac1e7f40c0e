"""Runs' results as tidy pandas DataFrames, with one measurement in each row."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from crl_jax.metrics import Averaging
from crl_lab.messages import notify
from crl_lab.report.arranging import arranged, with_single_task_runs
from crl_lab.report.comparison import Comparison
from crl_lab.report.grouping import Paths, compare
from crl_lab.storage.results import Results
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.storage.training_log import read_curves


class Frames:
    """The results of a set of runs. Each table is made when it is first used.

    Every table starts with the columns `name`, `scale`, `label`, `method` and `learner`, and one for each
    option in which the runs of a sequence differ, under its dotted key. It ends with `seed`, `metric`,
    `value` and `diverged`, and has its own columns in between.
    """

    def __init__(self, comparisons: Sequence[Comparison], averaging: Averaging = "pairs") -> None:
        self._averaging = averaging
        self._runs = [
            (_identity(one, label, run), run)
            for one in comparisons
            for label, run in zip(one.labels, one.runs, strict=True)
        ]

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Every evaluation, by `step`, `train_task` (−1 before training), `eval_task` and its name `task`."""
        return pd.concat([_evaluations(*run, run[1].steps) for run in self._runs], ignore_index=True)

    @cached_property
    def matrices(self) -> pd.DataFrame:
        """The rows of `curves` from before training and from the end of each task."""
        return pd.concat([_evaluations(*run, run[1].boundaries) for run in self._runs], ignore_index=True)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Each seed's continual-learning metrics."""
        parts = [
            _tidy(identity, run, {}, name, values[:, None])
            for identity, run in self._runs
            for name, values in run.metrics(self._averaging).items()
        ]
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def training(self) -> pd.DataFrame:
        """The training log with its diagnostics, by `step` and `train_task`."""
        parts = [
            _tidy(identity, run, _moments(run, curve.steps), name, curve.values)
            for identity, run in self._runs
            for name, curve in read_curves(list(map(RunDirectory, run.paths)), run.seeds).items()
        ]
        return pd.concat(parts or [pd.DataFrame()], ignore_index=True)


def load_frames(
    runs: Paths,
    *,
    averaging: Averaging = "pairs",
    allow_changes: bool = False,
    labels: Mapping[str, str] | None = None,
    order: Sequence[str] = (),
    single_task: Paths = (),
) -> Frames:
    """Read finished runs into tidy DataFrames. The arguments are those of `write_report`.

    Args:
        runs: Run directories, or folders that have some anywhere below them.
        averaging: "pairs" or "tasks", as in `Results.metrics`.
        allow_changes: Whether to pool seeds that ran on different code, data, software or devices.
        labels: New names for runs, by their label or their method's name.
        order: Labels or methods, whose runs then come first and in this order.
        single_task: Runs of one task each, against which the area transfer is measured.

    Returns:
        An object with the tables `curves`, `matrices`, `metrics` and `training`.
    """
    comparisons = arranged(compare(runs, allow_changes), labels or {}, order)
    if single_task:
        known = {note for one in comparisons for note in one.notes}
        comparisons = with_single_task_runs(comparisons, single_task, allow_changes)
        for note in (note for one in comparisons for note in one.notes if note not in known):
            notify(f"warning: {note}")
    return Frames(comparisons, averaging)


def _identity(comparison: Comparison, label: str, run: Results) -> dict[str, Any]:
    options = {
        key: tuple(x) if isinstance(x, list) else x
        for key, x in comparison.naming.options_of(run.record).items()
    }
    named = {key: run.record.get(key) for key in ("name", "scale", "label", "method", "learner")}
    return named | {"label": label} | options


def _moments(run: Results, steps: np.ndarray) -> dict[str, np.ndarray]:
    return {"step": steps, "train_task": np.searchsorted(run.boundaries, steps) - 1}


def _evaluations(identity: dict[str, Any], run: Results, steps: Any) -> pd.DataFrame:
    count, rows = len(run.tasks), np.searchsorted(run.steps, steps)
    tasks = {"eval_task": np.arange(count), "task": np.array([task["name"] for task in run.tasks], object)}
    columns = _moments(run, np.repeat(steps, count)) | {
        name: np.tile(x, len(rows)) for name, x in tasks.items()
    }
    measured = run.values | ({"normalised_return": run.scores(run.returns)} if run.normalised else {})
    return pd.concat(
        _tidy(identity, run, columns, name, values[:, rows].reshape(len(values), -1))
        for name, values in measured.items()
    )


def _tidy(
    identity: dict[str, Any], run: Results, columns: dict[str, np.ndarray], metric: str, values: np.ndarray
) -> pd.DataFrame:
    """Make rows of `values`, which has a row for each seed and a column for each entry of `columns`."""
    seeds, count = values.shape
    return pd.DataFrame(
        {name: [value] * values.size for name, value in identity.items()}
        | {name: np.tile(entries, seeds) for name, entries in columns.items()}
        | {"seed": np.repeat(run.seeds, count), "metric": metric, "value": values.ravel()}
        | {"diverged": np.repeat(~run.healthy, count)}
    )
