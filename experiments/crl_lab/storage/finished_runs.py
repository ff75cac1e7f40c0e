"""Reading a finished run's logs, and checking that they still say what the run measured."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from crl_lab.errors import CrlError
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.csv_tables import EVALUATIONS, REFERENCES, Row
from crl_lab.storage.run_directory import RunDirectory

Metrics = dict[str, np.ndarray]


class UnfinishedError(CrlError):
    """The run lacks something that `crl train` makes when it is run again."""


def read_summary(run: RunDirectory) -> dict[str, Any]:
    """Return the contents of summary.json, or raise an `UnfinishedError`."""
    if not run.summary.exists():
        raise UnfinishedError(f"{run.path} has not finished. Resume it with: {run.resume_command}")
    with suppress(ValueError, LookupError, TypeError):
        summary = json.loads(run.summary.read_bytes())
        if summary["metrics"]["continual_return"]:
            return dict(summary)
    raise UnfinishedError(f"{run.summary} is empty or damaged. Make it again with: {run.resume_command}")


def evaluation_arrays(
    run: RunDirectory, rows: Sequence[Row], seeds: Sequence[int], tasks: int, boundaries: Sequence[int]
) -> tuple[np.ndarray, Metrics]:
    """Return the steps of the evaluations, and each metric by seed, step and task."""
    steps = sorted({step for _, step, *_ in rows})
    if not set(boundaries) <= set(steps) or (steps[0], steps[-1]) != (0, boundaries[-1]):
        raise incomplete(run.evaluations)
    cells = ((metric, (seed, step, task), value) for seed, step, _, task, metric, value in rows)
    return np.array(steps), _arrays(run.evaluations, cells, seeds, steps, range(tasks))


def reference_arrays(
    run: RunDirectory, rows: Sequence[Row], seeds: Sequence[int], tasks: int
) -> dict[str, Metrics]:
    """Return each reference policy's metrics by seed and task."""
    by_policy = defaultdict(list)
    for seed, policy, task, metric, value in rows:
        by_policy[policy].append((metric, (seed, task), value))
    return {
        policy: _arrays(run.references, cells, seeds, range(tasks)) for policy, cells in by_policy.items()
    }


def log_digests(evaluations: Sequence[Row], references: Sequence[Row]) -> dict[str, str]:
    """Return what summary.json keeps of the two files' rows."""
    return {"evaluations": EVALUATIONS.digest(evaluations), "references": REFERENCES.digest(references)}


def saved_array(run: RunDirectory, values: Any, *shape: int) -> np.ndarray | None:
    """Return nested lists from summary.json as an array of that shape, or None if it has none."""
    try:
        return None if values is None else np.array(values, float).reshape(shape)
    except (ValueError, TypeError):
        raise UnfinishedError(f"{run.summary} is damaged. Make it again with: {run.resume_command}") from None


def check_evaluations(run: RunDirectory, rows: Sequence[Row], summary: Mapping[str, Any]) -> None:
    """Refuse rows of evaluations.csv that are not those that `summary` was made from."""
    if "log_digests" not in summary:  # Format 1 has none.
        check_against_checkpoint(run, rows)
    elif summary["log_digests"]["evaluations"] != EVALUATIONS.digest(rows):
        raise _changed(run.evaluations)


def check_metrics(run: RunDirectory, metrics: Metrics, summary: Mapping[str, Any]) -> None:
    """Refuse logs whose `metrics` are not those in `summary`."""
    if not _agree(summary["metrics"], metrics):
        raise CrlError(
            f"{run.evaluations} and {run.summary.name} disagree. Restore the changed one from a copy."
        )


def check_against_checkpoint(run: RunDirectory, rows: Sequence[Row]) -> None:
    """Refuse rows of evaluations.csv that are not those that the newest checkpoint saw, if there is one."""
    step, marks = Checkpoints(run.checkpoints).newest_marks()
    if step and not EVALUATIONS.rebuild(rows, step, marks["evaluations"]):
        raise _changed(run.evaluations)


def check_references(
    run: RunDirectory, rows: Sequence[Row], metrics: Mapping[str, Metrics], summary: Mapping[str, Any]
) -> None:
    """Refuse rows of references.csv that are not those that `summary` was made from."""
    saved, digest = summary.get("references", {}), REFERENCES.digest(rows)
    if saved and not rows:
        raise UnfinishedError(
            f"{run.references} is missing or empty. Make it again with: {run.resume_command}"
        )
    if (
        summary.get("log_digests", {}).get("references", digest) != digest
        or saved.keys() != metrics.keys()
        or not all(_agree(saved[policy], metrics[policy]) for policy in saved)
    ):
        raise CrlError(
            f"{run.references} has other numbers or rows than the run wrote. Restore it from a copy, "
            f"or delete it and make it again with: {run.resume_command}"
        )


def incomplete(path: Path) -> CrlError:
    """Return the error for a log that does not have each of its rows exactly once."""
    return CrlError(
        f"{path} has missing, repeated or unreadable rows. Restore it from a copy, or save it as UTF-8 CSV."
    )


def _changed(path: Path) -> CrlError:
    return CrlError(
        f"{path} has other numbers or rows than the run wrote. It was edited, or saved with fewer digits. "
        "Restore it from a copy."
    )


def _agree(saved: Mapping[str, Any], found: Metrics) -> bool:
    try:
        return all(
            np.allclose(np.array(values, float), _finite(found[name]), 1e-9, 1e-9, equal_nan=True)
            for name, values in saved.items()
        )
    except (ValueError, LookupError, TypeError):
        return False


def _finite(values: np.ndarray) -> np.ndarray:
    """Replace infinities with NaN, since summary.json has null for both."""
    return np.where(np.isfinite(values), values, np.nan)


def _arrays(path: Path, cells: Iterable[tuple[str, tuple[int, ...], str]], *axes: Sequence[int]) -> Metrics:
    by_metric: dict[str, dict[tuple[int, ...], float]] = defaultdict(dict)
    for metric, place, value in cells:
        if place in by_metric[metric]:
            raise incomplete(path)
        by_metric[metric][place] = float(value)
    places = list(product(*axes))
    if any(values.keys() != set(places) for values in by_metric.values()):
        raise incomplete(path)
    return {
        metric: np.reshape([values[place] for place in places], [len(axis) for axis in axes])
        for metric, values in sorted(by_metric.items())
    }
