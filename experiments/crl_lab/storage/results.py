"""A finished run's evaluations, and the metrics that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from crl_jax.metrics import (
    Averaging,
    area_transfer,
    continual_metrics,
    mean_height,
    normalised_scores,
    peak_forgetting,
)
from crl_lab.storage.training_log import Curve


@dataclass(frozen=True)
class Results:
    """What a run measured.

    Attributes:
        paths: The run's directory, or several if its seeds were trained apart.
        record: The contents of run.json.
        steps: The step of each evaluation.
        values: Each metric's mean over greedy episodes, by seed, evaluation and task. NaN after divergence.
        references: Each reference policy's metrics on the same episodes, by seed and task.
        joined: The runs whose seeds these are, if they were trained apart.
        training_returns: The mean return during training by seed and position, if the run logged it.
        best_returns: The best return on each task in the runs that this one is compared with, if any.
        single_task: For each task that is trained on, its learning curves when it is learned alone, if known.
    """

    paths: tuple[Path, ...]
    record: dict[str, Any]
    steps: np.ndarray
    values: dict[str, np.ndarray]
    references: dict[str, dict[str, np.ndarray]]
    joined: tuple["Results", ...] = ()
    training_returns: np.ndarray | None = None
    best_returns: np.ndarray | None = None
    single_task: Mapping[int, Curve] = field(default_factory=dict)

    @property
    def parts(self) -> tuple["Results", ...]:
        """The results of each run directory by itself. There are several only if runs were joined."""
        return self.joined or (self,)

    @property
    def returns(self) -> np.ndarray:
        """The mean greedy return, by seed, evaluation and task."""
        return self.values["return"]

    @property
    def tasks(self) -> list[dict[str, Any]]:
        """A description of each task: first those trained on, then those that were only evaluated."""
        return all_tasks(self.record)

    @property
    def listed(self) -> int:
        """How many of `tasks` are trained on."""
        return len(self.record["tasks"]) // self.record.get("cycles", 1)

    @property
    def order(self) -> list[int]:
        """For each position in training, the place of its task among `tasks`. Each cycle repeats them."""
        return [position % self.listed for position in range(len(self.record["tasks"]))]

    @property
    def normalised(self) -> bool:
        """Whether means over tasks need `scores`, because the tasks' returns are in different units."""
        return self.record.get("normalised", False) and "random" in self.references

    @cached_property
    def reference_returns(self) -> np.ndarray:
        """The return that counts as 1 on each task: a stated or known one, or else the best evaluation."""
        best = np.fmax.reduce(self.returns, (0, 1)) if self.best_returns is None else self.best_returns
        return np.array(
            [task.get("reference", {"value": x})["value"] for task, x in zip(self.tasks, best, strict=True)]
        )

    def scores(self, returns: np.ndarray, tasks: Any = slice(None)) -> np.ndarray:
        """Normalise returns, so that each seed's random play is 0 and the task's reference is 1.

        Args:
            returns: An array whose first axis is the seeds, and whose last is the tasks.
            tasks: The places of those tasks. By default, all.

        Returns:
            The scores. They are NaN where the reference is no better than random play.
        """
        random = np.expand_dims(
            self.references["random"]["return"][:, tasks], tuple(range(1, returns.ndim - 1))
        )
        return normalised_scores(returns, random, self.reference_returns[tasks])

    @property
    def headline_metrics(self) -> list[str]:
        """The metrics that the environment is judged by besides the return, such as completion."""
        return self.record.get("headline", {}).get("metrics", [])

    @property
    def measure(self) -> str:
        """The metric that curves and matrices show."""
        return [*self.headline_metrics, "return"][0]

    @property
    def continual_measure(self) -> str:
        """What the continual metrics are computed from. Normalised scores are always of returns."""
        return "return" if self.normalised else self.record.get("measure", "return")

    @property
    def path(self) -> Path:
        """The run's directory, or the first of them if its seeds were trained apart."""
        return self.paths[0]

    @cached_property
    def location(self) -> str:
        """Text that says where the run is. Many runs in one folder get that folder and their count."""
        if len(self.paths) > 2 and len({path.parent for path in self.paths}) == 1:
            return f"{self.path.parent} ({len(self.paths)} runs)"
        return " + ".join(map(str, self.paths))

    @property
    def seeds(self) -> list[int]:
        """The seeds, in the order of the arrays' first axis."""
        return self.record["seeds"]

    @property
    def boundaries(self) -> list[int]:
        """Step 0, followed by the last step of each task."""
        return [0, *(task["last_step"] for task in self.record["tasks"])]

    @cached_property
    def healthy(self) -> np.ndarray:
        """For each seed, whether its weights were finite at every evaluation."""
        # A branch cannot evaluate its new tasks where the source left no checkpoint.
        branch = self.record.get("branch", {})
        unmeasured = np.isin(range(len(self.tasks)), branch.get("new_tasks", []))
        unmeasured = unmeasured & (self.steps < branch.get("step", 0))[:, None]
        return (np.isfinite(self.returns) | unmeasured).all(axis=(1, 2))

    @property
    def diverged_seeds(self) -> list[int]:
        """The seeds whose weights were not finite at some evaluation."""
        return [seed for seed, healthy in zip(self.seeds, self.healthy, strict=True) if not healthy]

    @cached_property
    def matrix(self) -> np.ndarray:
        """The `measure` by seed, boundary and task. Boundary 0 is before training, and i + 1 after task i."""
        return self.values[self.measure][:, np.searchsorted(self.steps, self.boundaries)]

    def metrics(self, averaging: Averaging = "pairs") -> dict[str, np.ndarray]:
        """Compute the continual-learning metrics of each seed.

        Args:
            averaging: "pairs" averages forgetting and transfer over all pairs of tasks, as the AACL paper's
                tables do. "tasks" averages each task's mean, as its Eq. 8 and 9 do.

        Returns:
            For each metric, an array with a value for each seed. It is NaN for a seed that diverged. The
            manual's page on metrics defines them.
        """
        if averaging not in self._metrics:
            found = self._final_metrics() | self._pairwise_metrics(averaging) | self._curve_metrics()
            self._metrics[averaging] = {name: np.where(self.healthy, x, np.nan) for name, x in found.items()}
        return {name: values.copy() for name, values in self._metrics[averaging].items()}

    def reference_metrics(self) -> dict[str, dict[str, np.ndarray]]:
        """Return, for each reference policy, those of `metrics` that need no training."""
        return {
            policy: self._headline(values) | self._means(values) for policy, values in self.references.items()
        }

    @cached_property
    def _metrics(self) -> dict[str, dict[str, np.ndarray]]:
        return {}

    def _final_metrics(self) -> dict[str, np.ndarray]:
        final = {name: values[:, -1] for name, values in self.values.items()}
        return self._headline(final) | self._means(final)

    def _means(self, final: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Average the `continual_measure` and the returns over the tasks that are trained on."""
        own = {name: final[name] for name in ("return", "sampled_return") if name in final}
        each = {f"normalised_{name}": self.scores(x) for name, x in own.items() if self.normalised}
        each[f"continual_{self.continual_measure}"] = final[self.continual_measure]
        each |= {"continual_return" if name == "return" else name: x for name, x in own.items()}
        return {name: values[:, : self.listed].mean(1) for name, values in each.items()}

    def _pairwise_metrics(self, averaging: Averaging) -> dict[str, np.ndarray]:
        returns = self.returns[..., : self.listed]
        # Scores and completions already share a unit, while raw returns are divided by each task's peak.
        share_unit = self.normalised or self.continual_measure != "return"
        peaks = np.ones(returns.shape[::2]) if share_unit else np.fmax.reduce(np.abs(returns), 1)
        tables = self._comparable[:, np.searchsorted(self.steps, self.boundaries), : self.listed]
        each = [continual_metrics(*seed, averaging, self.order) for seed in zip(tables, peaks, strict=True)]
        return {
            name: np.array([found[name] for found in each]) for name in ("forgetting", "forward_transfer")
        }

    def _curve_metrics(self) -> dict[str, np.ndarray]:
        found, boundaries = {}, np.array(self.boundaries)
        if (during := self.training_returns) is not None:
            each = {"normalised_training_return": self.scores(during, self.order)} if self.normalised else {}
            for name, values in (each | {"training_return": during}).items():
                found[name] = np.average(values, 1, np.diff(boundaries))
        firsts = sorted({task["identity"] for task in self.record["tasks"]})
        earlier = [task for task in firsts if task != self.record["tasks"][-1]["identity"]]
        found["peak_forgetting"] = np.array(
            [
                peak_forgetting(self.steps, curves[:, earlier], boundaries[earlier])
                for curves in self._comparable
            ]
        )
        if self.single_task:
            found["area_transfer"] = np.mean([self._area_transfer(task) for task in firsts], 0)
        return found

    def _area_transfer(self, task: int) -> np.ndarray:
        (start, end), alone = self.boundaries[task : task + 2], self.single_task[task]
        during = (self.steps >= start) & (self.steps <= end)
        curves = self.values[self.continual_measure][:, during, task]
        areas = [mean_height(self.steps[during] - start, x, end - start) for x in curves]
        reference = self.reference_returns[task]
        reference = reference if "reference" in self.tasks[task] else max(reference, alone.values.max())
        reference = reference if self.continual_measure == "return" else 1.0
        return area_transfer(areas, mean_height(alone.steps, alone.values.mean(0), end - start), reference)

    @cached_property
    def _comparable(self) -> np.ndarray:
        return self.scores(self.returns) if self.normalised else self.values[self.continual_measure]

    def _headline(self, by_seed_and_task: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            name: by_seed_and_task[name][:, self.record["headline"]["task"]] for name in self.headline_metrics
        }

    def summary(self) -> dict[str, Any]:
        """Return the contents of summary.json, except for the digests of the logs."""
        return {
            **{key: self.record[key] for key in ("name", "method", "scale", "changes", "seeds")},
            "steps": self.boundaries[-1],
            "averaging": "pairs",
            "measure": self.continual_measure,
            "diverged_seeds": self.diverged_seeds,
            "metrics": {name: json_numbers(values) for name, values in self.metrics().items()},
            "training_returns": None
            if self.training_returns is None
            else json_numbers(self.training_returns),
            "references": {
                policy: {name: json_numbers(values) for name, values in metrics.items()}
                for policy, metrics in self.reference_metrics().items()
            },
        }


def join_results(runs: Sequence[Results]) -> Results:
    """Put the seeds of runs that differ in nothing else in order. It keeps what all of them measured."""
    first, *_ = runs = sorted((part for run in runs for part in run.parts), key=lambda run: run.seeds)

    def shared(each: Sequence[dict[str, Any]]) -> list[str]:
        return [name for name in each[0] if all(name in own for own in each)]

    def concatenate(each: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        return {name: np.concatenate([own[name] for own in each]) for name in shared(each)}

    devices = " + ".join(dict.fromkeys(run.record["device"] for run in runs))
    policies = shared([run.references for run in runs])
    during: list[Any] = [run.training_returns for run in runs]
    return Results(
        tuple(run.path for run in runs),
        first.record | {"seeds": [seed for run in runs for seed in run.seeds], "device": devices},
        first.steps,
        concatenate([run.values for run in runs]),
        {policy: concatenate([run.references[policy] for run in runs]) for policy in policies},
        tuple(runs),
        None if any(x is None for x in during) else np.concatenate(during),
        first.best_returns,
    )


def all_tasks(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the tasks in run.json: one cycle of those that were trained on, then those only evaluated."""
    listed = len(record["tasks"]) // record.get("cycles", 1)
    return record["tasks"][:listed] + record.get("evaluated_only", [])


def json_numbers(values: np.ndarray) -> Any:
    """Convert an array to nested lists, with None for NaN, which JSON does not have."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
