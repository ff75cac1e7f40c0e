"""Statistics that assume no distribution, with percentile bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

_RESAMPLES = 5000


class Interval(NamedTuple):
    """A value and its 95% interval. They are NaN with too few seeds: a value needs one, an interval two."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "n/a"
        return f"{self.value:z.3f}" + ("" if np.isnan(self.low) else f" [{self.low:z.3f}, {self.high:z.3f}]")


def centres(values: np.ndarray) -> tuple[Interval, Interval]:
    """Return the mean and the interquartile mean, which leaves out the lowest and the highest quarter."""
    return _interval(np.mean, values), _interval(lambda x, axis: stats.trim_mean(x, 0.25, axis=axis), values)


def probability_of_beating(values: np.ndarray, others: np.ndarray) -> Interval:
    """Return the chance that a seed of `values` scores above a seed of `others`. A tie counts half."""

    def share_of_wins(x: np.ndarray, y: np.ndarray, axis: int) -> np.ndarray:
        ranks = stats.rankdata(np.concatenate([x, y], axis), axis=axis)[..., : len(values)]
        return (ranks.mean(axis) - (len(values) + 1) / 2) / len(others)

    return _interval(share_of_wins, values, others)


def _interval(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> Interval:
    if not all(len(sample) and np.isfinite(sample).all() for sample in samples):
        return Interval()
    value = float(statistic(*samples, axis=-1))
    if min(map(len, samples)) < 2:
        return Interval(value)
    # The fixed seed makes a report repeat its figures.
    found = stats.bootstrap(
        samples, statistic, n_resamples=_RESAMPLES, batch=1000, method="percentile", random_state=0
    )
    return Interval(value, *map(float, found.confidence_interval))
