"""A finished run's evaluations, and the metrics that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from crl_jax.metrics import Averaging, continual_metrics
from crl_lab.errors import CrlError
from crl_lab.storage import finished_runs
from crl_lab.storage.csv_tables import EVALUATIONS, REFERENCES, Row
from crl_lab.storage.run_directory import RunDirectory, write_json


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
    """

    paths: tuple[Path, ...]
    record: dict[str, Any]
    steps: np.ndarray
    values: dict[str, np.ndarray]
    references: dict[str, dict[str, np.ndarray]]
    joined: tuple["Results", ...] = ()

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
    def headline_metrics(self) -> list[str]:
        """The metrics that the environment is judged by besides the return, such as completion."""
        return self.record.get("headline", {}).get("metrics", [])

    @property
    def measure(self) -> str:
        """The metric that curves and matrices show."""
        return [*self.headline_metrics, "return"][0]

    @property
    def path(self) -> Path:
        """The run's directory, or the first of them if its seeds were trained apart."""
        return self.paths[0]

    @property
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

    @property
    def healthy(self) -> np.ndarray:
        """For each seed, whether its weights were finite at every evaluation."""
        return np.isfinite(self.returns).all(axis=(1, 2))

    @property
    def diverged_seeds(self) -> list[int]:
        """The seeds whose weights were not finite at some evaluation."""
        return [seed for seed, healthy in zip(self.seeds, self.healthy, strict=True) if not healthy]

    @property
    def matrix(self) -> np.ndarray:
        """The `measure` by seed, boundary and task. Boundary 0 is before training, and i + 1 after task i."""
        return self.values[self.measure][:, np.searchsorted(self.steps, self.boundaries)]

    def metrics(self, averaging: Averaging = "pairs") -> dict[str, np.ndarray]:
        """Compute the continual-learning metrics of each seed.

        Args:
            averaging: "pairs" averages forgetting and transfer over all pairs of tasks, as the AACL paper's
                tables do. "tasks" averages each task's mean, as its Eq. 8 and 9 do.

        Returns:
            For each metric, an array with a value for each seed. It is NaN for a seed that diverged.
        """
        returns = self.returns[
            ...,
            [
                i % (len(self.record["tasks"]) // self.record.get("cycles", 1))
                for i in range(len(self.record["tasks"]))
            ],
        ]
        tables, peaks = returns[:, np.searchsorted(self.steps, self.boundaries)], np.abs(returns).max(axis=1)
        per_seed = [continual_metrics(*seed, averaging) for seed in zip(tables, peaks, strict=True)]
        metrics = self._headline({name: values[:, -1] for name, values in self.values.items()})
        for name in per_seed[0]:
            metrics[name] = np.array([found[name] for found in per_seed])
            if name == "continual_return" and (sampled := self.values.get("sampled_return")) is not None:
                metrics["sampled_return"] = sampled[:, -1, : len(self.record["tasks"])].mean(axis=1)
        return {name: np.where(self.healthy, values, np.nan) for name, values in metrics.items()}

    def reference_metrics(self) -> dict[str, dict[str, np.ndarray]]:
        """Return, for each reference policy, those of `metrics` that need no training."""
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
        """Return the contents of summary.json, except for the digests of the logs."""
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
    """Put the seeds of runs that differ in nothing else in order. It keeps what all of them measured."""
    first, *_ = runs = sorted((part for run in runs for part in run.parts), key=lambda run: run.seeds)

    def shared(each: Sequence[dict[str, Any]]) -> list[str]:
        return [name for name in each[0] if all(name in own for own in each)]

    def concatenate(each: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        return {name: np.concatenate([own[name] for own in each]) for name in shared(each)}

    devices = " + ".join(dict.fromkeys(run.record["device"] for run in runs))
    policies = shared([run.references for run in runs])
    return Results(
        tuple(run.path for run in runs),
        first.record | {"seeds": [seed for run in runs for seed in run.seeds], "device": devices},
        first.steps,
        concatenate([run.values for run in runs]),
        {policy: concatenate([run.references[policy] for run in runs]) for policy in policies},
        tuple(runs),
    )


def json_numbers(values: np.ndarray) -> Any:
    """Convert an array to nested lists, with None for NaN, which JSON does not have."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def load_results(path: str | PathLike[str]) -> Results:
    """Read a finished run, and check that its logs are as it wrote them.

    Args:
        path: The run directory. Its checkpoints are not needed.

    Returns:
        The run's evaluations, from which `Results.metrics` computes the continual-learning metrics.

    Raises:
        CrlError: If the run has not finished, or if one of its files is damaged or was edited.
    """
    run = RunDirectory(Path(path))
    record = run.read_record()
    refuse_export(run)
    try:
        summary = finished_runs.read_summary(run)
        evaluations, references = EVALUATIONS.read(run.evaluations), REFERENCES.read(run.references)
    except OSError as error:
        raise CrlError(f"cannot read {error.filename}: {error.strerror}. Check its permissions.") from error
    results = _from_evaluations(run, record, evaluations)
    finished_runs.check_evaluations(run, evaluations, results.metrics(), summary)
    results = _with_references(run, results, references)
    finished_runs.check_references(run, references, results.reference_metrics(), summary)
    # The summary has the policies in the order that they were played in, which a sorted file has lost.
    policies = summary.get("references", {})
    return replace(results, references={policy: results.references[policy] for policy in policies})


def refuse_export(run: RunDirectory) -> None:
    """Raise a `CrlError` if `run` is an export, and so has no results."""
    if run.policy.exists():
        raise CrlError(f"{run.path} is an export, which has no logs to report. Score it with crl eval.")


def is_finished(run: RunDirectory) -> bool:
    """Return whether `crl train` has nothing left to do in `run`. An edited log raises a `CrlError`."""
    try:
        return run.summary.exists() and bool(load_results(run.path))
    except finished_runs.UnfinishedError:
        return False


def write_summary(run: RunDirectory) -> None:
    """Write summary.json for a run whose last checkpoint is saved, which marks it as finished."""
    evaluations, references = EVALUATIONS.read(run.evaluations), REFERENCES.read(run.references)
    finished_runs.check_against_checkpoint(run, evaluations)
    results = _with_references(run, _from_evaluations(run, run.read_record(), evaluations), references)
    digests = finished_runs.log_digests(evaluations, references)
    write_json(run.summary, results.summary() | {"log_digests": digests})


def all_tasks(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the tasks in run.json: those that were trained on, then those that were only evaluated."""
    return record["tasks"][: len(record["tasks"]) // record.get("cycles", 1)] + record.get(
        "evaluated_only", []
    )


def _from_evaluations(run: RunDirectory, record: dict[str, Any], rows: Sequence[Row]) -> Results:
    empty = Results((run.path,), record, np.zeros(0), {}, {})
    steps, values = finished_runs.evaluation_arrays(
        run, rows, empty.seeds, len(empty.tasks), empty.boundaries
    )
    if {"return", *empty.headline_metrics} - values.keys():
        raise finished_runs.incomplete(run.evaluations)
    return replace(empty, steps=steps, values=values)


def _with_references(run: RunDirectory, results: Results, rows: Sequence[Row]) -> Results:
    references = finished_runs.reference_arrays(run, rows, results.seeds, len(results.tasks))
    if any({"return", *results.headline_metrics} - values.keys() for values in references.values()):
        raise finished_runs.incomplete(run.references)
    return replace(results, references=references)
