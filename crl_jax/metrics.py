"""The metrics of continual learning, from one seed's returns."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from crl_jax.names import unknown_name

Averaging = Literal["pairs", "tasks"]


def continual_metrics(
    returns: ArrayLike,
    peaks: ArrayLike | None = None,
    averaging: Averaging = "pairs",
    order: Sequence[int] | None = None,
) -> dict[str, float]:
    """Compute one seed's continual return, forgetting and forward transfer (AACL, Eq. 7 to 9).

    With a single task, the two that compare tasks are NaN.

    Args:
        returns: Shape (N + 1, N). Row 0 holds the returns on the N tasks before training, and row
            i + 1 those after training on task i.
        peaks: Each task's largest absolute return at any evaluation, which normalises forgetting
            and transfer. By default, the largest in `returns`.
        averaging: "pairs" weighs every (trained, evaluated) pair alike, as the paper's tables do.
            "tasks" first averages within each trained task, as its Eq. 8 and 9 do.
        order: If tasks return, the column of the task that each row after the first was trained on.
    """
    if averaging not in get_args(Averaging):
        raise ValueError(unknown_name("averaging", averaging, get_args(Averaging)))
    table = np.asarray(returns, np.float64)
    order = range(table.shape[-1]) if order is None else order
    if table.ndim != 2 or table.shape[0] != len(order) + 1:
        raise ValueError(f"returns has shape {table.shape}; N tasks need (N + 1, N), untrained row first")
    scale = np.abs(table).max(0) if peaks is None else np.asarray(peaks, np.float64)
    gains = np.diff(table, axis=0) / np.where(scale == 0, 1.0, scale)
    trained = np.arange(table.shape[1]) == np.array(order)[:, None]
    seen = np.logical_or.accumulate(trained)

    def average(rows: list[np.ndarray]) -> float:
        if not (rows := [row for row in rows if len(row)]):
            return float("nan")
        cells = np.concatenate(rows) if averaging == "pairs" else [row.mean() for row in rows]
        return float(np.mean(cells))

    return {
        "continual_return": float(table[-1].mean()),
        "forgetting": average([-row[earlier] for row, earlier in zip(gains, seen & ~trained, strict=True)]),
        "forward_transfer": average([row[later] for row, later in zip(gains, ~seen, strict=True)]),
    }


def normalised_scores(returns: ArrayLike, random: ArrayLike, reference: ArrayLike) -> np.ndarray:
    """Rescale returns so that `random` is 0 and `reference` is 1. They are NaN unless that is the higher."""
    span = np.subtract(reference, random)
    return np.subtract(returns, random) / np.where(span > 0, span, np.nan)


def peak_forgetting(steps: ArrayLike, curves: ArrayLike, starts: ArrayLike) -> float:
    """Return how far the final scores lie below their peaks, on average. Without any task it is NaN.

    Args:
        steps: The step of each evaluation.
        curves: The scores, by evaluation and task.
        starts: The step after which each task was first trained on. Only later evaluations can be its peak.
    """
    scores, counts = np.asarray(curves, np.float64), np.asarray(steps)[:, None] > np.asarray(starts)
    drops = scores.max(0, where=counts, initial=-np.inf) - scores[-1]
    return float(drops.mean()) if drops.size else float("nan")


def mean_training_return(steps: ArrayLike, returns: ArrayLike) -> float:
    """Return the mean over a task's steps of the return of the episodes that they belong to.

    Args:
        steps: The last step of each stretch of training, counted from the task's start.
        returns: The mean return of the episodes that ended in each. A stretch with none is NaN, and counts
            with the next.
    """
    values = np.asarray(returns, np.float64)
    lengths = np.diff(np.asarray(steps)[known := ~np.isnan(values)], prepend=0)
    return float(np.average(values[known], weights=lengths)) if known.any() else float("nan")


def mean_height(steps: ArrayLike, curve: ArrayLike, length: float) -> float:
    """Return the area under a curve from step 0 to `length`, by the trapezoid rule, divided by `length`."""
    x = np.asarray(steps, np.float64)
    within = np.append(x[x < length], length)
    heights = np.interp(within, x, np.asarray(curve, np.float64))
    return float(np.diff(within) @ (heights[1:] + heights[:-1]) / 2 / length)


def area_transfer(area: ArrayLike, single_task_area: float, reference: float) -> np.ndarray:
    """Return forward transfer as Continual World defines it (Wołczyk et al., 2021).

    It is the share of the gap between learning a task alone and the reference that earlier tasks have closed.

    Args:
        area: The `mean_height` of the task's learning curve within the sequence.
        single_task_area: That of its curve when it is learned alone.
        reference: The return that counts as perfect. If it is no higher than that, the result is NaN.
    """
    gap = reference - single_task_area
    return (np.asarray(area, np.float64) - single_task_area) / (gap if gap > 0 else np.nan)
