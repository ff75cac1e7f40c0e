"""A finished run's evaluations, and the metrics that follow from them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from crl_jax.metrics import Averaging, continual_metrics
from crl_lab.errors import CrlError
from crl_lab.run_directory import RunDirectory


@dataclass(frozen=True)
class Results:
    """What a run measured.

    Attributes:
        paths: The run's directory, or several if its seeds were trained apart.
        record: The contents of run.json.
        steps: The step of each evaluation.
        values: Each metric's mean over greedy episodes, by seed, evaluation and task. NaN after divergence.
        references: Each reference policy's metrics on the same episodes, by seed and task.
    """

    paths: tuple[Path, ...]
    record: dict[str, Any]
    steps: np.ndarray
    values: dict[str, np.ndarray]
    references: dict[str, dict[str, np.ndarray]]

    @property
    def returns(self) -> np.ndarray:
        return self.values["return"]

    @property
    def tasks(self) -> list[dict[str, Any]]:
        """Those that were trained on, then those that were only evaluated."""
        return all_tasks(self.record)

    @property
    def headline_metrics(self) -> list[str]:
        """What the environment is judged by besides the return, such as Flatland's completion."""
        return self.record.get("headline", {}).get("metrics", [])

    @property
    def measure(self) -> str:
        """The metric that curves and matrices show."""
        return [*self.headline_metrics, "return"][0]

    @property
    def path(self) -> Path:
        return self.paths[0]

    @property
    def location(self) -> str:
        """Many runs in one folder, as a sweep's seeds are, get that folder and their count."""
        if len(self.paths) > 2 and len({path.parent for path in self.paths}) == 1:
            return f"{self.path.parent} ({len(self.paths)} runs)"
        return " + ".join(map(str, self.paths))

    @property
    def seeds(self) -> list[int]:
        return self.record["seeds"]

    @property
    def boundaries(self) -> list[int]:
        return [0, *(task["last_step"] for task in self.record["tasks"])]

    @property
    def healthy(self) -> np.ndarray:
        """For each seed, whether its weights were finite at every evaluation."""
        return np.isfinite(self.returns).all(axis=(1, 2))

    @property
    def diverged_seeds(self) -> list[int]:
        return [seed for seed, healthy in zip(self.seeds, self.healthy, strict=True) if not healthy]

    @property
    def matrix(self) -> np.ndarray:
        """`measure` by seed, boundary and task. Boundary 0 is before training, and i + 1 after task i."""
        return self.values[self.measure][:, np.searchsorted(self.steps, self.boundaries)]

    def metrics(self, averaging: Averaging = "pairs") -> dict[str, np.ndarray]:
        """Each metric's value per seed, NaN for a seed that diverged."""
        returns = self.returns[..., : len(self.record["tasks"])]
        tables, peaks = returns[:, np.searchsorted(self.steps, self.boundaries)], np.abs(returns).max(axis=1)
        per_seed = [continual_metrics(*seed, averaging) for seed in zip(tables, peaks, strict=True)]
        metrics = self._headline({name: values[:, -1] for name, values in self.values.items()})
        metrics |= {name: np.array([found[name] for found in per_seed]) for name in per_seed[0]}
        return {name: np.where(self.healthy, values, np.nan) for name, values in metrics.items()}

    def reference_metrics(self) -> dict[str, dict[str, np.ndarray]]:
        """For each reference policy, those of `metrics` that need no training."""
        trained = len(self.record["tasks"])
        return {
            policy: self._headline(values) | {"continual_return": values["return"][:, :trained].mean(axis=1)}
            for policy, values in self.references.items()
        }

    def _headline(self, by_seed_and_task: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            name: by_seed_and_task[name][:, self.record["headline"]["task"]] for name in self.headline_metrics
        }

    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""
        return {
            **{key: self.record[key] for key in ("name", "method", "scale", "changes", "seeds")},
            "steps": self.boundaries[-1],
            "averaging": "pairs",
            "diverged_seeds": self.diverged_seeds,
            "metrics": {name: json_numbers(values) for name, values in self.metrics().items()},
            "references": {
                policy: {name: json_numbers(values) for name, values in metrics.items()}
                for policy, metrics in self.reference_metrics().items()
            },
        }


def join_results(runs: Sequence[Results]) -> Results:
    """The seeds of runs that differ in nothing else, in order."""
    first, *_ = runs = sorted(runs, key=lambda run: run.seeds)
    values, references = jax.tree.map(
        lambda *parts: np.concatenate(parts), *((run.values, run.references) for run in runs)
    )
    return Results(
        tuple(path for run in runs for path in run.paths),
        first.record | {"seeds": [seed for run in runs for seed in run.seeds]},
        first.steps,
        {metric: values[metric] for metric in first.values},
        {policy: references[policy] for policy in first.references},
    )


def json_numbers(values: np.ndarray) -> Any:
    """Nested lists, with null for NaN, which JSON does not have."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def load_results(path: str | PathLike[str]) -> Results:
    """Read a finished run. Its checkpoints are not needed."""
    run = RunDirectory(Path(path))
    run.read_record()
    if run.policy.exists():
        raise CrlError(f"{run.path} is an export, which has no logs to report. Score it with crl eval.")
    if not run.summary.exists():
        raise CrlError(f"{run.path} has not finished. Resume it with: {run.resume_command}")
    results = read_evaluations(run)
    try:
        saved, found = json.loads(run.summary.read_bytes())["metrics"], results.metrics()
        agrees = all(
            np.allclose(np.array(saved[name], float), found[name], equal_nan=True)
            for name in ("continual_return", *results.headline_metrics)
        )
    except (OSError, ValueError, LookupError, TypeError):
        agrees = False
    if not agrees:
        raise CrlError(
            f"{run.evaluations} and {run.summary.name} disagree. Restore the changed one from a copy."
        )
    return results


def read_evaluations(run: RunDirectory) -> Results:
    record = run.read_record()
    seeds, tasks = record["seeds"], range(len(all_tasks(record)))
    with _reading(run.evaluations) as table:
        steps = np.unique(table["step"])
        values = _by_metric(table, seed=seeds, step=steps, eval_task=tasks)
        results = Results((run.path,), record, steps, values, {})
        if (
            not np.isin(results.boundaries, steps).all()
            or {"return", *results.headline_metrics} - values.keys()
        ):
            raise ValueError("a task boundary has no evaluation")
    if run.references.exists():
        with _reading(run.references) as table:
            for policy, rows in table.groupby("policy", sort=False):
                results.references[policy] = _by_metric(rows, seed=seeds, eval_task=tasks)
            results.reference_metrics()
    return results


def all_tasks(record: dict[str, Any]) -> list[dict[str, Any]]:
    return record["tasks"] + record.get("evaluated_only", [])


@contextmanager
def _reading(path: Path) -> Iterator[pd.DataFrame]:
    try:
        yield pd.read_csv(path, dtype={"seed": int, "step": int, "eval_task": int, "value": float})
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise CrlError(f"{path} has missing, repeated or unreadable rows. Restore it from a copy.") from error


def _by_metric(table: pd.DataFrame, **axes: Any) -> dict[str, np.ndarray]:
    index, shape = pd.MultiIndex.from_product(axes.values()), [len(axis) for axis in axes.values()]
    return {
        metric: rows.set_index(list(axes))["value"].loc[index].to_numpy().reshape(shape)
        for metric, rows in table.groupby("metric", sort=False)
    }
