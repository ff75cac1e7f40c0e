"""Statistics that assume no distribution, with percentile bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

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
    cut = len(values) // 4
    return (
        _interval(lambda x: x.mean(-1), values),
        _interval(lambda x: np.sort(x)[:, cut : len(values) - cut].mean(-1), values),
    )


def probability_of_beating(values: np.ndarray, others: np.ndarray) -> Interval:
    """Return the chance that a seed of `values` scores above a seed of `others`. A tie counts half."""
    if not _are_sound(values, others):
        return Interval()
    wins = (1 + np.sign(values[:, None] - others)) / 2
    if min(wins.shape) < 2:
        return Interval(float(wins.mean()))
    rows, columns = _shares(*wins.shape)
    return _between_percentiles(wins.mean(), ((rows @ wins) * columns).sum(1))


def _interval(statistic: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> Interval:
    if not _are_sound(values):
        return Interval()
    value = float(statistic(values[None])[0])
    if len(values) < 2:
        return Interval(value)
    return _between_percentiles(value, statistic(values[_resamples(len(values))[0]]))


def _are_sound(*samples: np.ndarray) -> bool:
    return all(len(sample) and np.isfinite(sample).all() for sample in samples)


def _between_percentiles(value: float, resampled: np.ndarray) -> Interval:
    return Interval(float(value), *map(float, np.percentile(resampled, [2.5, 97.5])))


@lru_cache(8)
def _resamples(*sizes: int) -> list[np.ndarray]:
    """Draw the seeds of every resample, for samples of these sizes. A fixed seed makes reports repeat."""
    random = np.random.RandomState(0)
    batches = [[random.randint(0, size, (1000, size)) for size in sizes] for _ in range(_RESAMPLES // 1000)]
    return [np.concatenate(each) for each in zip(*batches, strict=True)]


@lru_cache(8)
def _shares(*sizes: int) -> list[np.ndarray]:
    """Return the share that each seed has in every resample."""
    return [
        np.array([np.bincount(row, minlength=size) for row in drawn]) / size
        for size, drawn in zip(sizes, _resamples(*sizes), strict=True)
    ]
