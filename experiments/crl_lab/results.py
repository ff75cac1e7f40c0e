"""A finished run's evaluations, and the metrics that follow from them."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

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
        returns: Mean greedy returns, by seed, evaluation and task. NaN once a seed has diverged.
    """

    paths: tuple[Path, ...]
    record: dict[str, Any]
    steps: np.ndarray
    returns: np.ndarray

    @property
    def path(self) -> Path:
        return self.paths[0]

    @property
    def location(self) -> str:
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
        """Returns by seed, boundary and task. Boundary 0 is before training, and i + 1 after task i."""
        return self.returns[:, np.searchsorted(self.steps, self.boundaries)]

    def metrics(self, averaging: Averaging = "pairs") -> dict[str, np.ndarray]:
        """Each metric's value per seed, NaN for a seed that diverged."""
        peaks = np.abs(self.returns).max(axis=1)
        per_seed = [continual_metrics(*seed, averaging) for seed in zip(self.matrix, peaks, strict=True)]
        return {
            name: np.where(self.healthy, [found[name] for found in per_seed], np.nan) for name in per_seed[0]
        }

    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""
        return {
            **{key: self.record[key] for key in ("name", "method", "scale", "changes", "seeds")},
            "steps": self.boundaries[-1],
            "averaging": "pairs",
            "diverged_seeds": self.diverged_seeds,
            "metrics": {name: json_numbers(values) for name, values in self.metrics().items()},
        }


def json_numbers(values: np.ndarray) -> Any:
    """Nested lists, with null for NaN, which JSON does not have."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def load_results(path: str | PathLike[str]) -> Results:
    """Read a finished run. Its checkpoints are not needed."""
    run = RunDirectory(Path(path))
    run.read_record()
    if not run.summary.exists():
        raise CrlError(f"{run.path} has not finished. Resume it with: {run.resume_command}")
    results = read_evaluations(run)
    try:
        saved = json.loads(run.summary.read_bytes())["metrics"]["continual_return"]
        agrees = np.allclose(np.array(saved, float), results.metrics()["continual_return"], equal_nan=True)
    except (OSError, ValueError, LookupError, TypeError):
        agrees = False
    if not agrees:
        raise CrlError(
            f"{run.evaluations} and {run.summary.name} disagree. Restore the changed one from a copy."
        )
    return results


def read_evaluations(run: RunDirectory) -> Results:
    record = run.read_record()
    try:
        table = pd.read_csv(
            run.evaluations, dtype={"seed": int, "step": int, "eval_task": int, "value": float}
        )
        returns = table[table["metric"] == "return"].set_index(["seed", "step", "eval_task"])["value"]
        steps = np.unique(returns.index.get_level_values("step"))
        axes = [record["seeds"], steps, range(len(record["tasks"]))]
        values = returns.loc[pd.MultiIndex.from_product(axes)].to_numpy()
        results = Results((run.path,), record, steps, values.reshape([len(axis) for axis in axes]))
        if not np.isin(results.boundaries, steps).all():
            raise ValueError("a task boundary has no evaluation")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise CrlError(
            f"{run.evaluations} has missing, repeated or unreadable rows. Restore it from a copy."
        ) from error
    return results
