"""Continual return, forgetting and forward transfer (AACL, Eq. 7 to 9)."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from crl_jax.names import unknown_name

Averaging = Literal["pairs", "tasks"]


def continual_metrics(
    returns: ArrayLike, peaks: ArrayLike | None = None, averaging: Averaging = "pairs"
) -> dict[str, float]:
    """Compute one seed's three metrics. With a single task, the two that compare tasks are NaN.

    Args:
        returns: Shape (N + 1, N). Row 0 holds the returns on the N tasks before training, and row
            i + 1 those after training on task i.
        peaks: Each task's largest absolute return at any evaluation, which normalises forgetting
            and transfer. By default, the largest in `returns`.
        averaging: "pairs" weighs every (trained, evaluated) pair alike, as the paper's tables do.
            "tasks" first averages within each trained task, as its Eq. 8 and 9 do.
    """
    if averaging not in get_args(Averaging):
        raise ValueError(unknown_name("averaging", averaging, get_args(Averaging)))
    table = np.asarray(returns, np.float64)
    if table.ndim != 2 or table.shape[0] != table.shape[1] + 1:
        raise ValueError(f"returns has shape {table.shape}; N tasks need (N + 1, N), untrained row first")
    scale = np.abs(table).max(0) if peaks is None else np.asarray(peaks, np.float64)
    gains = np.diff(table, axis=0) / np.where(scale == 0, 1.0, scale)
    count = len(gains)

    def average(rows: list[np.ndarray]) -> float:
        if not rows:
            return float("nan")
        cells = np.concatenate(rows) if averaging == "pairs" else [row.mean() for row in rows]
        return float(np.mean(cells))

    return {
        "continual_return": float(table[-1].mean()),
        "forgetting": average([-gains[i, :i] for i in range(1, count)]),
        "forward_transfer": average([gains[i, i + 1 :] for i in range(count - 1)]),
    }
