"""Reading and setting the running statistics of Gymnasium's wrappers, as one vector.

For each set of statistics, from the outermost wrapper inwards, the vector has its count, means and variances.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from crl_envs.games.wrapper_stacks import layers_of


def statistics_sizes(env: Any) -> tuple[int, ...]:
    """Return how many numbers each set of running statistics describes."""
    return tuple(np.size(moments.mean) for moments in _running_moments(env))


def read_statistics(env: Any) -> np.ndarray:
    """Return the vector of a wrapped environment's statistics."""
    parts = [np.ravel(x) for one in _running_moments(env) for x in (one.count, one.mean, one.var)]
    return np.concatenate(parts, dtype=np.float32)


def load_statistics(env: Any, statistics: ArrayLike, training: bool = False) -> None:
    """Give a Gymnasium environment's wrappers the running statistics that a policy was trained with.

    Args:
        env: The environment, with the same wrappers as in training.
        statistics: The vector that the policy stored for it.
        training: Whether the statistics go on being updated.
    """
    rest = np.asarray(statistics, np.float64)
    for moments in _running_moments(env):
        size, shape = np.size(moments.mean), np.shape(moments.mean)
        count, mean, variance, rest = np.split(rest, [1, 1 + size, 1 + 2 * size])
        if count[0] > 0:
            moments.count, moments.mean, moments.var = count[0], mean.reshape(shape), variance.reshape(shape)
            if not training:
                moments.update = lambda *_: None


def _running_moments(env: Any) -> Iterator[Any]:
    """Give each attribute of the environment or its wrappers that works like Gymnasium's `RunningMeanStd`."""
    for value in (value for layer in layers_of(env) for value in vars(layer).values()):
        if {"mean", "var", "count"} <= getattr(value, "__dict__", {}).keys() and hasattr(value, "update"):
            yield value
