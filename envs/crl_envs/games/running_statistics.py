"""Reading and setting the running statistics of Gymnasium's wrappers, as one vector.

For each set of statistics, from the outermost wrapper inwards, the vector has its count, means and variances.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def statistics_sizes(env: Any) -> tuple[int, ...]:
    """Return how many numbers each set of running statistics describes."""
    return tuple(np.size(moments.mean) for _, moments in _running_moments(env))


def read_statistics(env: Any) -> np.ndarray:
    """Return the vector of a wrapped environment's statistics."""
    parts = [np.ravel(x) for _, one in _running_moments(env) for x in (one.count, one.mean, one.var)]
    return np.concatenate(parts, dtype=np.float32)


def load_statistics(env: Any, statistics: ArrayLike, training: bool = False) -> None:
    """Give a Gymnasium environment's wrappers the statistics that a policy was trained behind.

    Unless `training`, they stop changing, and `NormalizeReward` lets rewards through as they are. Otherwise
    a return would be in units that differ between runs and between evaluations.
    """
    from gymnasium.wrappers import NormalizeReward

    rest = np.asarray(statistics, np.float64)
    for wrapper, moments in _running_moments(env):
        size, shape = np.size(moments.mean), np.shape(moments.mean)
        count, mean, variance, rest = np.split(rest, [1, 1 + size, 1 + 2 * size])
        if count[0] > 0:
            moments.count, moments.mean, moments.var = count[0], mean.reshape(shape), variance.reshape(shape)
        if training:
            continue
        if isinstance(wrapper, NormalizeReward):
            moments.var = 1 - wrapper.epsilon
        if count[0] > 0 or isinstance(wrapper, NormalizeReward):
            moments.update = lambda *_: None


def _running_moments(env: Any) -> Iterator[tuple[Any, Any]]:
    """Give each attribute that works like Gymnasium's `RunningMeanStd`, with the wrapper that has it."""
    while True:
        for value in vars(env).values():
            if {"mean", "var", "count"} <= getattr(value, "__dict__", {}).keys() and hasattr(value, "update"):
                yield env, value
        if env is env.unwrapped:
            return
        env = env.env
